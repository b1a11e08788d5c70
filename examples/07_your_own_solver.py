"""A solver of your own: ADMM, with one of the shipped networks in place of a proximal step."""

import torch

import fpinv
from fpinv import samples


def admm(problem, rounds=12, tie=0.5):  # keywords are settings: --set tie=1
    """A generator: each object that it yields is one step, and the last is the answer."""
    denoiser = fpinv.network("denoiser-colour" if problem.shape[1] == 3 else "denoiser-grey").to(problem.device)
    sigma = (problem.noise + 0.003) / tie**0.5
    rate = 1 / (problem.misfit.curvature().amax() + tie)
    image, clean, dual = problem.guess.clone(), problem.guess, torch.zeros_like(problem.guess)
    for _ in range(rounds):
        for _ in range(5):  # fit the frames, near the clean image
            (gradient,) = torch.autograd.grad(problem.misfit(image.requires_grad_()).sum(), image)
            image = (image - rate * (gradient + tie * (image - clean + dual))).detach()
        clean = denoiser(image + dual, sigma)
        dual = dual + image - clean
        yield clean


if __name__ == "__main__":
    # On the command line: fpinv solve DATA --method 07_your_own_solver.py:admm
    images = {"astronaut": samples.photographs(64)["astronaut"]}
    print(fpinv.compare(images, {"ADMM": admm, "no prior": "none"}, ratios=[], noises=[0.05], output="own_solver"))

"""A sampler of your own: Langevin steps under a smoothness prior. Its mean and deviation reach the files."""

import torch

import fpinv
from fpinv import samples


@fpinv.Sampler
def langevin(problem, count=400, burn_in=50, slope=0.05):
    """Yields samples of the posterior. `slope` is the usual difference between neighbouring pixels."""
    variance, random = problem.noise.view(-1, 1, 1, 1) ** 2, problem.generator()
    rate = 1 / (problem.misfit.curvature().amax() / variance + 8 / slope**2)
    image = problem.guess
    for number in range(burn_in + count):
        image = image.detach().requires_grad_()
        roughness = sum(image.diff(dim=axis).abs().square().sum() for axis in (2, 3)) / (2 * slope**2)
        (gradient,) = torch.autograd.grad((problem.misfit(image) / variance.flatten()).sum() + roughness, image)
        kick = torch.randn(image.shape[1:], generator=random, dtype=image.dtype).to(image.device)
        image = image - rate * gradient + ((4 if image.is_complex() else 2) * rate).sqrt() * kick
        if number >= burn_in:
            yield image


if __name__ == "__main__":
    capture = fpinv.simulate(samples.photographs(64)["cat"], "faces", ratio=0.2, noise=0.05)
    result = fpinv.solve(capture, method=langevin)
    errors = (result.amplitude - capture.truth) / result.maps["amplitude_deviation"]
    print(f"{result.summary['psnr']:.1f} dB; {(abs(errors) < 2).mean():.0%} of the pixels are within two deviations")
    result.save("own_sampler", overwrite=True)  # amplitude-deviation.ome.tif lies beside the amplitude

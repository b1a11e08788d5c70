"""Loss and gradient at 256 x 256, 81 cameras and 2%, against the literal equation under autograd."""

import torch

import fpinv
from benchmarks.measuring import DEVICE, floor, heading, row, seconds
from benchmarks.plain import literal_loss
from fpinv.physics.cameras import camera_misfit

ROUNDS = 5  # the two take turns, as a shared machine's speed drifts


def evaluate(loss, image):
    image = image.detach().requires_grad_()
    value = loss(image).sum()
    return value.detach(), torch.autograd.grad(value, image)[0]


def measure(arguments):
    torch.manual_seed(0)
    capture, image = fpinv.simulate(torch.rand(256, 256), "standard", ratio=0.02), torch.rand(1, 1, 256, 256).to(DEVICE)
    ours = camera_misfit(capture.setup.cameras, torch.from_numpy(capture.frames)[None, None].to(DEVICE))
    written_out = literal_loss(capture)
    pairs = zip(evaluate(ours, image), evaluate(written_out, image.double()), strict=True)
    errors = [float((found - exact).norm() / exact.norm()) for found, exact in pairs]
    times = [
        [seconds(lambda loss=loss: evaluate(loss, image), 15) for loss in (written_out, ours)] for _ in range(ROUNDS)
    ]
    slow, fast = (1e3 * torch.tensor(times).median(0).values).tolist()
    least = 1e3 * floor(lambda: [evaluate(ours, image) for _ in range(20)]) / 20
    heading("Literal ms", "fpinv ms", "Ratio", "Floor ms", "Loss's error", "Gradient's error")
    row(slow, fast, slow / fast, least, *errors)

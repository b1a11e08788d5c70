"""Loss and gradient at 256 x 256, 81 cameras and 2%: against the literal equation under autograd.

python -m benchmarks.misfit [cpu|cuda]
"""

import statistics
import sys
import timeit

import torch

from benchmarks import literal
from fpinv.physics.cameras import camera_misfit
from fpinv.setup import Cameras


def main(device):
    torch.manual_seed(0)
    masks = torch.from_numpy(literal.camera_masks((256, 256), (9, 9), 72.75, 0.72)).to(device)
    image, measured = torch.rand(1, 1, 256, 256, device=device), torch.rand(masks.shape, device=device)
    kept = torch.rand(masks.shape, device=device) < 0.02
    tuned = camera_misfit(
        Cameras(grid=(9, 9), aperture_px=72.75, overlap=0.72), measured.where(kept, torch.nan)[None, None]
    )

    def written_out(image):
        return (kept * (torch.fft.ifft2(masks * torch.fft.fft2(image[0])).abs() - measured) ** 2).sum() / 2

    def evaluate(loss, image):
        image = image.detach().requires_grad_()
        value = loss(image).sum()
        return value.detach(), torch.autograd.grad(value, image)[0]

    def seconds(loss):
        return statistics.median(timeit.repeat(lambda: evaluate(loss, image)[0].item(), number=1, repeat=40))

    errors = [
        (ours - exact).norm() / exact.norm()
        for ours, exact in zip(evaluate(tuned, image), evaluate(written_out, image.double()), strict=True)
    ]
    slow, fast = seconds(written_out), seconds(tuned)
    print(f"literal {1e3 * slow:.2f} ms, fpinv {1e3 * fast:.2f} ms: {slow / fast:.1f}x")
    print(f"against float64: loss {errors[0]:.1e}, gradient {errors[1]:.1e}")


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "cpu")

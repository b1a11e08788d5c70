"""Fields at a few scattered pixels, summed directly. An FFT would pay for all the pixels that nobody measured.

With k counted from a window's middle, and cas = cos + sin, down the columns

    sum_k a(k) exp(i k y) = (1 - i) / 2 * sum_k cas(k y) (a(-k) + i a(k)),

and along the rows, each part of the field is a real sum over k >= 0 of cosines and sines, whose weights are the parts
of a(k) + conj(a(-k)) or of a(k) - conj(a(-k)). So real tables serve: a dense product down the columns, then one short
dot product for each sample.
"""

import warnings

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from fpinv.physics.optics import Optics

# Times, in pixels transformed by FFT: for a frame, a term of the dense product, a sample, and a term of a sample.
FRAME, DENSE_TERM, SAMPLE, SAMPLE_TERM = 2000, 0.02, 1.5, 0.04

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")


def pays(optics: Optics, pixels: Tensor) -> bool:
    """Whether `pixels` (batch, 1, frames, samples) are few enough. On a GPU, the FFTs stay."""
    height, width = optics.pupils.shape[2:]
    cost = DENSE_TERM * optics.frame[0] * height * width + pixels.shape[3] * (SAMPLE + SAMPLE_TERM * width)
    return pixels.is_cpu and FRAME + cost < optics.grid[0] * optics.grid[1]


def _angles(seen: int, bins: int, period: int) -> Tensor:
    """k x: (seen, bins)."""
    return 2 * torch.pi / period * torch.arange(seen).double()[:, None] * (torch.arange(bins) - (bins - 1) / 2)


class SparseTransform:
    """`Optics.propagate` and its adjoint at fixed pixels, but for a phase factor that no camera sees."""

    def __init__(self, optics: Optics, pixels: Tensor) -> None:
        """`pixels` (batch, channel, windows, samples) index the flattened frame, and rise along the last axis."""
        (rows, columns), dtype = optics.frame, optics.pupils.real.dtype
        self.shape, self.window = pixels.shape, optics.pupils.shape[2:]
        down, across = map(_angles, optics.frame, self.window, optics.grid)
        self.down = ((down.cos() + down.sin()) / 2**0.5).to(dtype)
        across = across[:, self.window[1] // 2 :]
        cosines, sines, self.half = across.cos(), across.sin(), across.shape[1]
        cosines[:, : self.window[1] % 2] /= 2  # the middle bin is its own opposite
        parts = torch.stack([torch.stack([cosines, -sines], 2), torch.stack([sines, cosines], 2)])
        self.across = pad(parts.view(2 * columns, -1), (0, -2 * self.half % 16)).to(dtype)  # whole vector registers
        self.conjugating = torch.tensor([1, -1], dtype=dtype).repeat(self.half)
        planes = pixels.flatten(0, 2).repeat_interleave(2, 0)  # a field's real part, then its imaginary one
        numbers = torch.arange(len(planes))[:, None]
        lines = planes // columns + rows * numbers
        self.starts = torch.bincount(lines.flatten() + 1, minlength=len(planes) * rows + 1).cumsum(0).int()
        self.columns = (planes % columns + numbers % 2 * columns).flatten().int()
        zeros, size = torch.zeros_like(self.columns, dtype=dtype), (len(planes) * rows, 2 * columns)
        self.samples = torch.sparse_csr_tensor(self.starts, self.columns, zeros, size, check_invariants=False)
        self.planes = zeros.new_zeros(*self.shape[:3], 2, self.window[0], self.across.shape[1])

    def propagate(self, crops: Tensor) -> Tensor:
        """(batch, channel, windows, height, width) to fields (batch, channel, windows, samples)."""
        folded = crops.flip(3).add_(crops, alpha=1j)
        right, left = (
            torch.view_as_real(each).flatten(4)
            for each in (folded[..., -self.half :], folded[..., : self.half].flip(4))
        )
        for plane, sign in zip(self.planes[..., : 2 * self.half].unbind(3), (1, -1), strict=True):
            torch.addcmul(right, left, self.conjugating, value=sign, out=plane)
        planes = self.planes.flatten(0, 3)
        lines = torch.bmm(self.down.expand(len(planes), -1, -1), planes).flatten(0, 1)
        samples = torch.sparse.sampled_addmm(self.samples, lines, self.across.T, beta=0, out=self.samples).values()
        return torch.complex(*samples.view(*self.shape[:3], 2, -1).unbind(3))

    def backpropagate(self, fields: Tensor) -> Tensor:
        """The adjoint of `propagate`."""
        samples = torch.view_as_real(fields).mT.flatten()
        lines = embedding_bag(
            self.columns, self.across, self.starts, mode="sum", per_sample_weights=samples, include_last_offset=True
        ).unflatten(0, (-1, len(self.down)))
        planes = torch.bmm(self.down.T.expand(len(lines), -1, -1), lines).view_as(self.planes)
        real, imaginary = planes[..., : 2 * self.half].unbind(3)
        right, left = (
            torch.view_as_complex(each.unflatten(4, (-1, 2)))
            for each in (real + imaginary, (real - imaginary).mul_(self.conjugating))
        )
        shared = self.window[1] % 2
        right[..., :shared] += left[..., :shared]
        folded = torch.cat([left[..., shared:].flip(4), right], 4)
        return folded.flip(3).add_(folded, alpha=-1j)

"""Fields at a few scattered pixels, summed directly. An FFT would pay for all the pixels that nobody measured.

With k counted from a window's middle and cas = cos + sin, along either axis

    sum_k a(k) exp(i k x) = sum_k cas(k x) ((1 + i) a(k) + (1 - i) a(-k)) / 2,

so real tables serve: a dense product down the columns, then one short dot product for each sample.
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


def _table(seen: int, bins: int, period: int) -> Tensor:
    """cas(k x): (seen, bins)."""
    places, frequencies = torch.arange(seen).double(), torch.arange(bins) - (bins - 1) / 2
    angles = 2 * torch.pi / period * places[:, None] * frequencies
    return angles.cos() + angles.sin()


def _folded(crops: Tensor, turn: complex) -> Tensor:
    """Twice the fold of (..., height, width) along both axes for `turn` = i, and twice its adjoint for -i."""
    upturned = crops.flip(-2)
    return upturned.add(upturned.flip(-1).sub_(crops), alpha=-turn).add_(crops.flip(-1))


class SparseTransform:
    """`Optics.propagate` and its adjoint at fixed pixels, but for a phase ramp that no camera sees."""

    def __init__(self, optics: Optics, pixels: Tensor) -> None:
        """`pixels` (batch, channel, windows, samples) index the flattened frame, and rise along the last axis."""
        (rows, columns), dtype = optics.frame, optics.pupils.real.dtype
        down, across = map(_table, optics.frame, optics.pupils.shape[2:], optics.grid)
        self.shape, self.width = pixels.shape, across.shape[1]
        self.padding = (0, -self.width % 8)  # to whole vector registers
        self.down, self.across = down.to(dtype) / 2, pad(across.to(dtype), self.padding)
        planes = pixels.flatten(0, 2).repeat_interleave(2, 0)  # a field's real part, then its imaginary one
        lines = planes // columns + rows * torch.arange(len(planes))[:, None]
        self.starts = torch.bincount(lines.flatten() + 1, minlength=len(planes) * rows + 1).cumsum(0).int()
        self.columns = planes.flatten().int() % columns
        zeros, size = torch.zeros_like(self.columns, dtype=dtype), (len(planes) * rows, columns)
        self.pattern = torch.sparse_csr_tensor(self.starts, self.columns, zeros, size, check_invariants=False)

    def propagate(self, crops: Tensor) -> Tensor:
        """(batch, channel, windows, height, width) to fields (batch, channel, windows, samples)."""
        planes = pad(torch.view_as_real(_folded(crops, 1j)).movedim(5, 3), self.padding).contiguous().flatten(0, 3)
        lines = self.down.expand(len(planes), -1, -1) @ planes
        samples = torch.sparse.sampled_addmm(self.pattern, lines.flatten(0, 1), self.across.T, beta=0).values()
        return torch.complex(*samples.view(*self.shape[:3], 2, -1).unbind(3))

    def backpropagate(self, fields: Tensor) -> Tensor:
        """The adjoint of `propagate`."""
        samples = torch.view_as_real(fields).mT.flatten()
        lines = embedding_bag(
            self.columns, self.across, self.starts, mode="sum", per_sample_weights=samples, include_last_offset=True
        ).unflatten(0, (-1, len(self.down)))
        planes = (self.down.T.expand(len(lines), -1, -1) @ lines)[..., : self.width]
        return _folded(torch.complex(*planes.unflatten(0, (*self.shape[:3], 2)).unbind(3)), -1j)

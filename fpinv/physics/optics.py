"""The linear operator from an object to its fields on the camera, and its adjoint."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.fft import fft, fftshift, ifft, ifftshift
from torch.nn.functional import pad

from fpinv.physics.detector import Detector
from fpinv.physics.fourier import fft2, ifft2

Size = tuple[int, int]

CPU_CHUNK = 2**17  # pixels for each thread: a chunk's fields stay in the cache
GPU_CHUNK = 2**26
SLICED_ABOVE = 1000  # bins in a window
PRUNED_BELOW = 1.62  # the share of the columns in a window, plus that of the rows in a frame


def chunk_size(pixels: int, device: torch.device) -> int:
    """How many things of so many `pixels` each are best worked on together."""
    return max(1, (GPU_CHUNK if device.type == "cuda" else CPU_CHUNK * torch.get_num_threads()) // pixels)


def chunks(count: int, pixels: int, device: torch.device) -> Iterator[slice]:
    """Runs of `count` such things."""
    step = chunk_size(pixels, device)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def fast_length(length: int) -> int:
    """The next length that transforms quickly: four times a number whose prime factors are at most 7."""
    return next(4 * quarter for quarter in itertools.count(-(-length // 4)) if 210**16 % quarter == 0)


def to_spectrum(image: Tensor) -> Tensor:
    """(..., rows, columns) to its centred spectrum, whose zero frequency holds the mean."""
    return fftshift(fft2(image, norm="forward"), (-2, -1))


def to_image(spectrum: Tensor) -> Tensor:
    """The inverse of `to_spectrum`."""
    return ifft2(ifftshift(spectrum, (-2, -1)), norm="forward")


def with_band(spectrum: Tensor, shape: Size) -> Tensor:
    """A centred spectrum (..., rows, columns), cut or padded to `shape`."""
    padding = []
    for old, new in zip(spectrum.shape[:-3:-1], shape[::-1], strict=True):
        before = new // 2 - old // 2
        padding += [before, new - old - before]
    return pad(spectrum, padding)


def resample(image: Tensor, shape: Size) -> Tensor:
    """A complex image (..., rows, columns) on another grid over the same field of view."""
    return image if image.shape[-2:] == shape else to_image(with_band(to_spectrum(image), shape))


def extend_into_margin(image: Tensor, grid: Size) -> Tensor:
    """An image (batch, channel, rows, columns) at the origin of a periodic grid, its edges drawn into the margin."""
    down, across = grid[0] - image.shape[2], grid[1] - image.shape[3]
    padded = pad(image, (across // 2, across - across // 2, down // 2, down - down // 2), mode="replicate")
    return padded.roll((-(down // 2), -(across // 2)), (2, 3))


def power(field: Tensor) -> Tensor:
    """|field|^2 for a complex tensor of any shape; several times faster than `abs`."""
    squares = torch.view_as_real(field.resolve_conj()).square()
    return squares[..., 0] + squares[..., 1]


def squared_norm(images: Tensor) -> Tensor:
    """Of each of a batch (batch, ...) of real or complex images: (batch,)."""
    return (torch.view_as_real(images) if images.is_complex() else images).flatten(1).square().sum(1)


def mirror(spectrum: Tensor) -> Tensor:
    """A centred spectrum (..., rows, columns) at the opposite frequencies."""
    return spectrum.flip(-2, -1).roll([1 - length % 2 for length in spectrum.shape[-2:]], (-2, -1))


def frequencies(shape: Size, device: torch.device) -> Tensor:
    """The distance of each bin of an uncentred spectrum from zero: (rows, columns), in cycles a pixel."""
    down, across = (torch.fft.fftfreq(length, device=device) for length in shape)
    return torch.hypot(down[:, None], across)


def blur(image: Tensor, sigma: float | Tensor) -> Tensor:
    """A periodic Gaussian blur of (..., rows, columns); `sigma`, in pixels, broadcasts against the image."""
    shape = (image.shape[-2], image.shape[-1])
    blurred = ifft2(fft2(image) * torch.exp(-2 * (torch.pi * sigma * frequencies(shape, image.device)) ** 2))
    return blurred if image.is_complex() else blurred.real


def _transposed(lines: Tensor) -> Tensor:
    """(..., rows, columns) as (..., columns, rows). Rows that lie a large power of two apart share a few of the
    cache's slots, so they are spaced out first."""
    if lines.is_cpu and lines.stride(-2) % 128 == 0:
        lines = lines.new_empty(*lines.shape[:-1], lines.shape[-1] + 8)[..., :-8].copy_(lines)
    return lines.mT


@dataclass(frozen=True)
class Optics:
    """Where the windows lie and what their pupils are. A leading axis of 1 is shared by the whole batch.

    Fields come back without their carrier, a phase ramp that no camera sees.
    """

    shape: Size  # the object's grid
    grid: Size  # the frames' pixels over the same field of view
    frame: Size  # the part of `grid`, from its origin, that the camera sees
    corners: Tensor  # (batch, windows, 2): each window's first row and column in the centred spectrum
    pupils: Tensor  # (batch, windows, height, width), complex
    detector: Detector = field(default_factory=Detector)
    real: bool = False  # whether the object is real

    @property
    def frames(self) -> int:
        return len(self.detector.spans) or self.corners.shape[1]

    @property
    def periodic(self) -> bool:
        """Whether the frames fill their grid, with no unmeasured margin."""
        return self.grid == self.frame

    @cached_property
    def _sampling(self) -> tuple[Size, Size]:
        """The grid on which fields are found, and the part of it that the detector reads."""
        down, across = self.detector.down, self.detector.across
        if down is None or across is None:
            return self.grid, self.frame
        return (down.shape[2], across.shape[2]), (down.shape[2], across.shape[2])

    @property
    def samples(self) -> Size:
        """A field's rows and columns: the frames', unless their pixels sum a finer grid."""
        return self._sampling[1]

    def radii(self) -> Tensor:
        """How far each bin of an object's uncentred spectrum lies from the middle of each window's pupil, and so how
        steeply its light travels: (batch, windows, *shape), in cycles for each of the frames' pixels."""
        passed, offsets = power(self.pupils.detach()), []
        for axis, length in enumerate(self.shape):
            profile = passed.sum(3 - axis)
            inside = (profile * torch.arange(profile.shape[2], device=passed.device)).sum(2) / profile.sum(2)
            bins = ifftshift(torch.arange(length, device=passed.device))
            offsets.append((bins - (self.corners[..., axis] + inside.nan_to_num(0))[..., None]) / self.grid[axis])
        return torch.hypot(offsets[0][..., None], offsets[1][:, :, None])

    def select(self, frames: Tensor) -> "Optics":
        """The operator of some frames (count,) only, where each is one window."""
        return replace(self, corners=self.corners[:, frames], pupils=self.pupils[:, frames])

    def aberrated(self, factor: Tensor | None) -> "Optics":
        """With every pupil multiplied by `factor` (batch, 1, height, width), if there is one."""
        return self if factor is None else replace(self, pupils=self.pupils * factor)

    def chunks(self, images: int, width: int | None = None) -> Iterator[slice]:
        """Runs of frames that are best transformed together, for `images` = batch x channel, and for fields of
        which `width` columns are held, or all."""
        (rows, columns), device = self._sampling[0], self.pupils.device
        pixels = images * rows * (width or columns)
        return (
            self.detector.runs(chunk_size(pixels, device))
            if self.detector.spans
            else chunks(self.frames, pixels, device)
        )

    @cached_property
    def _places(self) -> list[list[int]] | None:
        """The corners as numbers, where windows are best taken as slices: a CPU copies large ones several times as
        fast as it gathers."""
        large = self.pupils[0, 0].numel() > SLICED_ABOVE
        return self.corners[0].tolist() if large and len(self.corners) == 1 and self.corners.is_cpu else None

    @cached_property
    def _starts(self) -> Tensor:
        return self.corners[..., :1] * self.shape[1] + self.corners[..., 1:]

    @cached_property
    def _offsets(self) -> Tensor:
        down, across = (torch.arange(length, device=self.corners.device) for length in self.pupils.shape[-2:])
        return (down[:, None] * self.shape[1] + across).flatten()

    def _bins(self, spectrum: Tensor, windows: slice) -> Tensor:
        """Where `windows` lie in a flattened spectrum (batch, channel, rows, columns): (batch, channel, bins)."""
        return (self._starts[:, windows] + self._offsets).flatten(1)[:, None].expand(*spectrum.shape[:2], -1)

    def _slices(self, spectrum: Tensor, places: list[list[int]]) -> list[Tensor]:
        height, width = self.pupils.shape[-2:]
        return [spectrum[..., top : top + height, left : left + width] for top, left in places]

    def crop(self, spectrum: Tensor, windows: slice = slice(None)) -> Tensor:
        """(batch, channel, rows, columns) to a copy of its windows (batch, channel, windows, height, width)."""
        if self._places and not (spectrum.requires_grad and torch.is_grad_enabled()):
            return torch.stack(self._slices(spectrum, self._places[windows]), 2)
        return spectrum.flatten(2).gather(2, self._bins(spectrum, windows)).unflatten(2, (-1, *self.pupils.shape[-2:]))

    def add(self, spectrum: Tensor, windows: slice, crops: Tensor) -> None:
        """The adjoint of `crop`, added to `spectrum` in place."""
        if self._places and not crops.requires_grad:
            for window, crop in zip(self._slices(spectrum, self._places[windows]), crops.unbind(2), strict=True):
                window += crop
        else:
            spectrum.view(*spectrum.shape[:2], -1).scatter_add_(2, self._bins(spectrum, windows), crops.flatten(2))

    @cached_property
    def _pruned(self) -> bool:
        """Whether enough lines hold only zeros, or are not seen, to pay for transforming one axis at a time."""
        grid, seen = self._sampling
        return self.pupils.shape[-1] / grid[1] + seen[0] / grid[0] < PRUNED_BELOW

    def propagate(self, crops: Tensor, pixels: Tensor | None = None) -> Tensor:
        """(batch, channel, windows, height, width) to fields (batch, channel, windows, samples).

        `pixels` (batch, 1, windows, samples) indexes the flattened frame; None takes every pixel.
        """
        grid, seen = self._sampling
        if self._pruned:
            columns = _transposed(ifft(crops.mT, grid[0], -1, "forward")[..., : seen[0]])
            fields = ifft(columns, grid[1], -1, "forward")
        else:
            fields = ifft2(crops, grid, norm="forward")
        fields = fields[..., : seen[0], : seen[1]].flatten(-2)
        return fields if pixels is None else fields.gather(3, pixels.expand(*fields.shape[:3], -1))

    def backpropagate(self, fields: Tensor, pixels: Tensor | None = None) -> Tensor:
        """The adjoint of `propagate`."""
        grid, seen = self._sampling
        if pixels is not None:
            blank = fields.new_zeros(*fields.shape[:3], seen[0] * seen[1])
            fields = blank.scatter_add_(3, pixels.expand_as(fields), fields)
        fields, (height, width) = fields.unflatten(3, seen), self.pupils.shape[-2:]
        if self._pruned:
            columns = _transposed(fft(fields, grid[1], -1)[..., :width])
            return fft(columns, grid[0], -1)[..., :height].mT
        return fft2(fields, grid)[..., :height, :width]

    def _fields(self, image: Tensor, pixels: Tensor | None) -> Iterator[tuple[slice, Tensor]]:
        spectrum = to_spectrum(image)
        for frames in self.chunks(image.shape[0] * image.shape[1]):
            windows = self.detector.windows_of(frames)
            crops = self.crop(spectrum, windows) * self.pupils[:, None, windows]
            yield frames, self.propagate(crops, None if pixels is None else pixels[:, :, windows])

    def forward(self, image: Tensor, pixels: Tensor | None = None) -> Tensor:
        """An object (batch, channel, *shape) to complex fields (batch, channel, windows, samples)."""
        return torch.cat([fields for _, fields in replace(self, detector=self._unmixed)._fields(image, pixels)], 2)

    @property
    def _unmixed(self) -> Detector:
        return replace(self.detector, mix=None, spans=())

    def window_runs(self, images: int) -> Iterator[slice]:
        """Like `chunks`, but of windows, whatever frames they light."""
        return replace(self, detector=self._unmixed).chunks(images)

    def adjoint(self, fields: Tensor, pixels: Tensor | None = None) -> Tensor:
        """The adjoint of `forward`."""
        spectrum = fields.new_zeros(*fields.shape[:2], *self.shape)
        for windows in self.window_runs(fields.shape[0] * fields.shape[1]):
            crops = self.backpropagate(fields[:, :, windows], None if pixels is None else pixels[:, :, windows])
            self.add(spectrum, windows, crops * self.pupils[:, None, windows].conj())
        image = to_image(spectrum) / (self.shape[0] * self.shape[1])
        return image.real if self.real else image

    def intensities(self, image: Tensor) -> Tensor:
        """An object (batch, channel, *shape) to its frames (batch, channel, frames, *frame). One that is not thin
        gives each window its own: (batch, channel, windows, *shape)."""
        if image.ndim == 5:
            bins = (self._starts + self._offsets)[:, None].expand(*image.shape[:3], -1)
            crops = to_spectrum(image).flatten(3).gather(3, bins).unflatten(3, self.pupils.shape[2:])
            fields = self.propagate(crops * self.pupils[:, None])
            return self.detector.read(power(fields), slice(0, self.frames))[0].unflatten(3, self.frame)
        return torch.cat([light for _, light in self.intensity_runs(image)], 2).unflatten(3, self.frame)

    def intensity_runs(self, image: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """Of an object (batch, channel, *shape), runs of frames and their light (batch, channel, frames, pixels)."""
        return ((frames, self.detector.read(power(fields), frames)[0]) for frames, fields in self._fields(image, None))

    def coverage(self, weights: Tensor | None = None) -> Tensor:
        """How many pupils lie over each bin of the centred spectrum: (batch, 1, *shape).

        `weights` (batch, frames) counts each frame that many times.
        """
        pupils = self.pupils.detach()
        weights = self.detector.by_window(pupils.real.new_ones(1, self.frames) if weights is None else weights)
        count = weights.new_zeros(max(len(weights), len(pupils), len(self.corners)), 1, *self.shape)
        for windows in self.window_runs(len(count)):
            passed = power(pupils[:, windows]) * weights[:, windows, None, None]
            self.add(count, windows, passed.expand(len(count), -1, -1, -1)[:, None])
        return (count + mirror(count)) / 2 if self.real else count

"""What labs do with a recovered field."""

import numpy as np
from skimage import restoration  # loads its parts on first use


def unwrap(phase: np.ndarray) -> np.ndarray:
    """Radians (rows, columns[, 3]) without jumps of 2 pi, with a median within pi of zero."""
    if phase.ndim == 3:
        return np.stack([unwrap(plane) for plane in np.moveaxis(phase, 2, 0)], 2)
    jumps = any(abs(np.diff(phase, axis=axis)).max(initial=0) > np.pi for axis in (0, 1))
    smooth = restoration.unwrap_phase(phase, rng=0) if jumps else phase
    return (smooth - 2 * np.pi * np.round(np.median(smooth) / (2 * np.pi))).astype(np.float32)


def refocus(field: np.ndarray, distances_um: np.ndarray, pixel_um: float, wavelengths_um: list[float]) -> np.ndarray:
    """Propagate a field (rows, columns[, 3]) by the angular spectrum method: (distances, rows, columns[, 3]).

    The field is mirrored first, so that no light wraps round from the opposite border.
    """
    from scipy import fft  # slow to import, but it uses every core

    if not np.isfinite(distances_um).all():
        raise ValueError("distances must be finite")
    planes = np.atleast_3d(field)
    rows, columns = planes.shape[:2]
    spectrum = fft.fft2(np.pad(planes, [(0, rows), (0, columns), (0, 0)], "symmetric"), axes=(0, 1), workers=-1)
    squared = fft.fftfreq(2 * rows, pixel_um)[:, None] ** 2 + fft.fftfreq(2 * columns, pixel_um) ** 2
    on_axis = 1 / np.array(wavelengths_um)
    lag = (2 * np.pi * (np.sqrt((on_axis**2 - squared[..., None]).clip(0)) - on_axis)).astype(np.float32)
    stack = np.empty((len(distances_um), *planes.shape), np.complex64)
    for plane, distance in zip(stack, distances_um, strict=True):
        plane[...] = fft.ifft2(spectrum * np.exp(1j * float(distance) * lag), axes=(0, 1), workers=-1)[:rows, :columns]
    return stack.reshape(-1, *field.shape)

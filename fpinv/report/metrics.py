"""Scores against a known truth, and resolution without one."""

import numpy as np
from numpy import fft

from fpinv.io.images import LUMA
from fpinv.physics.optics import resample
from fpinv.problem import channels_first

MAX_PSNR = 150.0  # JSON has no infinity


def ssim(image: np.ndarray, truth: np.ndarray) -> float:
    """For images (rows, columns[, 3]) in [0, 1]."""
    from skimage.metrics import structural_similarity  # slow to import

    return float(structural_similarity(image, truth, data_range=1.0, channel_axis=2 if image.ndim == 3 else None))


def decibels(errors: np.ndarray) -> float:
    """The PSNR of errors on a scale from 0 to 1."""
    return float(-10 * np.log10(max(np.mean(errors**2), 10 ** (-MAX_PSNR / 10))))


def scored_truth(truth: np.ndarray, grey: bool) -> np.ndarray:
    """A truth (rows, columns[, 3]) with white at 1. One that is far brighter is in counts, and its peak is white."""
    truth = truth @ LUMA if grey and truth.ndim == 3 else truth
    return truth / peak if (peak := np.abs(truth).max()) > 2 else truth


def like(field: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """A field (rows, columns[, 3]) on its truth's grid, as a microscope's result may be sampled otherwise."""
    if field.shape == truth.shape:
        return field
    return resample(channels_first(field), truth.shape[:2])[0].permute(1, 2, 0).numpy().reshape(truth.shape)


def scores(field: np.ndarray, truth: np.ndarray, unit: float | None = None) -> dict[str, float]:
    """PSNR and SSIM of the amplitude over its `unit`, clipped to [0, 1]. With no unit, it is fitted by least squares.

    With a complex truth, also the phase's, over a range of 2 pi and less the one global phase; and the L1 errors of
    both, each mapped to [-1, 1].
    """
    truth = scored_truth(truth, field.ndim == 2)
    field = like(field, truth)
    amplitude, true_amplitude = np.abs(field).astype(float), np.abs(truth).astype(float)
    if unit is None:
        overlap = np.vdot(amplitude, true_amplitude)
        unit = float(np.vdot(amplitude, amplitude) / overlap) if overlap else 1.0
    amplitude, true_amplitude = (amplitude / unit).clip(0, 1), true_amplitude.clip(0, 1)
    found = {"unit": unit, "psnr": decibels(amplitude - true_amplitude), "ssim": ssim(amplitude, true_amplitude)}
    if np.iscomplexobj(truth):
        crossed = field * truth.conj()
        turns = np.angle(crossed * crossed.sum((0, 1)).conj()) / (2 * np.pi)
        true_turns = (np.angle(truth) + 1e-5) % (2 * np.pi) / (2 * np.pi)
        found |= {
            "amplitude_l1": float(2 * np.abs(amplitude - true_amplitude).mean()),
            "phase_l1": float(2 * np.abs(turns).mean()),
            "phase_psnr": decibels(turns),
            "phase_ssim": ssim(true_turns + turns, true_turns),
        }
    return found


def registered(field: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """A complex field (rows, columns[, 3]) on its truth's grid, less the phase ramp and the shift between them.
    No frame tells those from a moved panel or a tilted pupil."""
    from scipy.ndimage import fourier_shift  # slow to import
    from skimage.registration import phase_cross_correlation

    def offset(spectrum: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        return phase_cross_correlation(wanted, spectrum, upsample_factor=50, space="fourier", normalization=None)[0]

    planes = np.atleast_3d(like(field, truth)).astype(complex)
    for plane, wanted in zip(np.moveaxis(planes, 2, 0), np.moveaxis(np.atleast_3d(truth), 2, 0), strict=True):
        for _ in range(2):
            # A ramp is a shift of the spectrum, so the field takes the place of a spectrum.
            centred = fft.fftshift(plane)
            plane[...] = fft.ifftshift(fourier_shift(centred, offset(centred, fft.fftshift(wanted))))
            spectrum = fft.fft2(plane)
            plane[...] = fft.ifft2(fourier_shift(spectrum, offset(spectrum, fft.fft2(wanted))))
    return planes.reshape(truth.shape).astype(np.complex64)


def ring_correlation(first: np.ndarray, second: np.ndarray, rings: int = 48) -> tuple[np.ndarray, np.ndarray]:
    """Fourier ring correlation of two fields (rows, columns): the rings' frequencies in cycles a pixel, and it."""
    taper = np.outer(*(np.hanning(length) for length in first.shape))
    a, b = (fft.fft2((field - field.mean()) * taper).ravel() for field in (first, second))
    ring = (2 * rings * np.hypot(fft.fftfreq(first.shape[0])[:, None], fft.fftfreq(first.shape[1]))).astype(int).ravel()

    def summed(values: np.ndarray) -> np.ndarray:
        return np.bincount(ring, values, rings)[:rings]

    crossed = a * b.conj()
    correlation = np.hypot(summed(crossed.real), summed(crossed.imag)) / np.sqrt(
        summed(abs(a) ** 2) * summed(abs(b) ** 2) + 1e-300
    )
    return (np.arange(rings) + 0.5) / (2 * rings), correlation

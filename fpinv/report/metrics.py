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


def scores(field: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """PSNR and SSIM of the amplitude, clipped to [0, 1] and not rescaled. With a complex truth, also the L1 errors
    of amplitude and phase, each mapped to [-1, 1], after the one global phase is removed."""
    if field.ndim == 2 and truth.ndim == 3:
        truth = truth @ LUMA
    if field.shape != truth.shape:  # a microscope's result may be sampled otherwise than its truth
        field = resample(channels_first(field), truth.shape[:2])[0].permute(1, 2, 0).numpy().reshape(truth.shape)
    amplitude, true_amplitude = (np.abs(each).clip(0, 1).astype(float) for each in (field, truth))
    error = np.mean((amplitude - true_amplitude) ** 2)
    found = {"psnr": float(-10 * np.log10(max(error, 10 ** (-MAX_PSNR / 10)))), "ssim": ssim(amplitude, true_amplitude)}
    if np.iscomplexobj(truth):
        crossed = field * truth.conj()
        turns = np.angle(crossed * crossed.sum((0, 1)).conj()) / (2 * np.pi)
        true_turns = (np.angle(truth) + 1e-5) % (2 * np.pi) / (2 * np.pi)
        found |= {
            "amplitude_l1": float(2 * np.abs(amplitude - true_amplitude).mean()),
            "phase_l1": float(2 * np.abs(turns).mean()),
            "phase_ssim": ssim(true_turns + turns, true_turns),
        }
    return found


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

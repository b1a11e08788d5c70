"""The camera array."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fpinv.calibration import Calibration
from fpinv.capture import Capture
from fpinv.devices import CPU
from fpinv.errors import InputError
from fpinv.instruments.inspection import Inspection, order_score
from fpinv.instruments.radiometry import SAMPLE_PIXELS, Sensor, as_amplitudes, exposures, read_checked, stated_dark
from fpinv.job import Job
from fpinv.physics.cameras import camera_misfit, camera_noise, camera_optics
from fpinv.physics.misfit import Likelihood
from fpinv.physics.optics import Optics, Size, blur
from fpinv.problem import Effort, Problem, WarmUp, channels_first, channels_last, per_item
from fpinv.report.metrics import scored_truth
from fpinv.result import Result, Verdict
from fpinv.setup import Cameras, Setup
from fpinv.solvers.deviations import scene_deviations

NATURAL_PEAKS = (0.25, 1.3)  # a scene whose peak lies here is taken to be in [0, 1] already
POOR_FIT = 0.3  # a residual beyond what the noise explains
POOR_FIT_NOTE = "the result fits the frames poorly; check the setup with `fpinv inspect`"
HOPELESS = 0.22  # a misfit, noise and all, against a peak of 1
TAIL = (0.01, 0.2)  # the quantiles between which a dark field shows its dark level
EFFORT = Effort(300)
# The smoothing starts strong, which finds the dark field's phases from afar.
WARM_UP = (WarmUp(0.02, 25), WarmUp(0.006, 50), WarmUp(0.002, 75))


class CameraArray:
    complex_object = False

    def calibrate(self, capture: Capture, blank: Capture | None, job: Job) -> Calibration:
        raise InputError(f"{capture.name}: a camera array needs no calibration; solve it as it is")

    def reconstruct(self, captures: Sequence[Capture], job: Job) -> list[Result]:
        options, setup = job.options, captures[0].setup
        if job.calibration and job.calibration.channels:
            raise InputError("the calibration is a microscope's, and a camera array needs none; leave it out")
        if options.upsample not in (None, 1) or options.tile:
            raise InputError(
                "a camera array's image has its frames' size and is solved whole; leave out --upsample and --tile"
            )
        sensors = [_sensor(capture) for capture in captures]
        pairs = zip(sensors, captures, strict=True)
        amplitudes = torch.stack([as_amplitudes(sensor.read(each, job.device), each.setup) for sensor, each in pairs])
        problem, unit = camera_problem(captures, amplitudes, job.likelihood)
        centres = channels_last(problem.guess * per_item(unit))
        if options.noise_level is not None:
            problem = replace(problem, noise=options.noise_level / unit)
        if options.init is not None:
            problem = replace(problem, guess=job.initial_image(problem.shape[1:]).abs() / per_item(unit))
        outcome = job.solve(problem)
        images, unscaled = outcome.estimate.clamp_min(0), outcome.maps
        if options.uncertainty and "amplitude_deviation" not in unscaled and not job.monitor.interrupted:
            unscaled = unscaled | scene_deviations(replace(problem, guess=images), job.monitor)
        (optics,) = self.optics(setup, captures[0].size, None, job.device)
        squares = (optics.intensities(images).sqrt_() - amplitudes).square_()
        error, signal = (each.nanmean((1, 2, 3, 4)) for each in (squares, amplitudes.square()))
        poor = (error - problem.noise**2 > POOR_FIT**2 * signal) | (error > HOPELESS**2)
        by_frame, fields = squares.nanmean((1, 3, 4)).sqrt().cpu().numpy(), channels_last(images * per_item(unit))
        maps = {
            name: channels_last(image if name == "code" else image * per_item(unit))  # a latent code has no unit
            for name, image in unscaled.items()
        }

        def notes(item: int) -> tuple[str, ...]:
            if not _cameras(setup).overlap and setup.frame_count > 1:
                return ("the pupils do not overlap, so detail beyond the central camera's is a guess",)
            if poor[item]:
                return (
                    POOR_FIT_NOTE
                    if job.method.needs.calibrated
                    else f"{job.name} fits the frames poorly; leave out --method",
                )
            return (outcome.notes[item],) if item in outcome.notes else ()

        def verdict(item: int) -> Verdict:
            if POOR_FIT_NOTE in notes(item):
                return Verdict.FAILED
            return Verdict.DOUBTFUL if notes(item) else Verdict.GOOD

        return [
            Result(
                fields[item],
                Calibration(capture.setup),
                centres[item],
                outcome.losses[item].numpy(),
                by_frame[item],
                outcome.reasons[item],
                residual=float((error[item] / signal[item]).sqrt()),
                noise_level=float(problem.noise[item] * unit[item]),
                dark_level=sensors[item].dark + stated_dark(capture),
                maps={name: images[item] for name, images in maps.items()},
                verdict=verdict(item),
                notes=notes(item),
                findings=_unit_of_truth(capture, optics, amplitudes[item], unit[item]),
            )
            for item, capture in enumerate(captures)
        ]

    def optics(self, setup: Setup, size: Size, upsample: int | None, device: torch.device) -> list[Optics]:
        return [camera_optics(_cameras(setup), size, device)]

    def stage(
        self, image: np.ndarray, phase: np.ndarray | None, setup: Setup, upsample: int | None
    ) -> tuple[np.ndarray, Size]:
        if phase is not None or np.iscomplexobj(image):
            raise InputError("a camera array images a real scene; leave out the phase, or use a microscope's setup")
        return image, (image.shape[0], image.shape[1])

    def predict(self, result: Result) -> Tensor:
        scene = channels_first(result.field)
        (optics,) = self.optics(result.setup, (scene.shape[2], scene.shape[3]), None, CPU)
        return optics.intensities(scene)[0] * exposures(result.setup)[:, None, None]

    def inspect(self, capture: Capture) -> Inspection:
        cameras = _cameras(capture.setup)
        amplitudes = as_amplitudes(_sensor(capture).read(capture, CPU), capture.setup)
        centres, frames = cameras.centres()[:, ::-1] / (cameras.aperture_px / 2), amplitudes.square().nanmean(0)
        measured = 1 - amplitudes.isnan().float().mean()
        facts = [f"{measured:.1%} of the pixels were measured, with noise of {camera_noise(cameras, amplitudes):.3g}"]
        in_order = order_score(frames, np.hypot(*centres.T)) > 0.6
        mistakes = [] if in_order else ["the brightest frames are not the central ones; store them row by row"]
        return Inspection(capture, frames.numpy(), centres, facts, mistakes)


def _unit_of_truth(capture: Capture, optics: Optics, amplitudes: Tensor, unit: Tensor) -> dict[str, float]:
    """What the truth's white measures in frames (channel, frames, rows, columns) that were divided by `unit` ().
    No result has a part in this, so no method's wrong scale is forgiven."""
    if capture.truth is None:
        return {}
    truth = channels_first(scored_truth(capture.truth, grey=len(amplitudes) == 1)).to(amplitudes.device)
    brightest = amplitudes.nanmean((0, 2, 3)).nan_to_num(0).topk(min(5, optics.frames)).indices
    measured, expected = amplitudes[:, brightest], optics.select(brightest).intensities(truth.abs())[0].sqrt()
    ratio = measured.nansum(dtype=torch.float64) / expected[~measured.isnan()].sum(dtype=torch.float64)
    return {"unit": float(unit * ratio)} if 0 < ratio < math.inf else {}


def _cameras(setup: Setup) -> Cameras:
    assert setup.cameras
    return setup.cameras


def _sensor(capture: Capture) -> Sensor:
    how, cameras = capture.setup.frames, _cameras(capture.setup)
    stored, peaks = read_checked(capture)
    radii = np.hypot(*cameras.centres().T) / (cameras.aperture_px / 2)
    if not capture.in_counts and not _on_a_pedestal(stored[:, radii >= np.quantile(radii, 0.9)].numpy()):
        return Sensor(saturation=how.saturation_counts or np.inf)

    def dark_level(faintest: np.ndarray, values: Tensor) -> float:
        return _level_under_amplitudes(faintest, camera_noise(cameras, values), float(capture.in_counts))

    return Sensor().estimate(capture, None, stored, peaks, radii, dark_level if how.values == "amplitude" else None)


def _on_a_pedestal(outermost: np.ndarray) -> bool:
    """Whether the lower tail of these frames lies further above zero than it is wide, as light alone never does."""
    sample = outermost[np.isfinite(outermost)]
    low, high = np.quantile(sample[:: len(sample) // SAMPLE_PIXELS + 1], TAIL) if len(sample) else (0, 0)
    return bool(low > high - low)


def _level_under_amplitudes(counts: np.ndarray, noise: float, step: float) -> float:
    """The dark level of faint amplitudes (samples,), rounded to `step`, whose noise has deviation `noise`.

    Unlike an intensity, a dark field's amplitude is hardly ever near zero, and its own tail would pass for noise.
    So the tail is matched to that of a Rayleigh distribution plus the noise, at the scale that fits its width.
    """
    random = np.random.default_rng(0)
    low, high = np.quantile(counts + step * random.uniform(-0.5, 0.5, len(counts)), TAIL)
    signal, scatter = random.rayleigh(size=20_000), random.normal(0, math.hypot(noise, 0.4 * step), 20_000)
    scales = np.linspace(0, 2 * (high - low), 24)[:, None]
    lows, highs = np.quantile(scales * signal + scatter, TAIL, axis=1)
    dark = float(low - np.interp(high - low, np.maximum.accumulate(highs - lows), lows))
    return dark if dark > (high - low) / 2 else 0.0  # a level that cannot be told from none is none


def camera_problem(captures: Sequence[Capture], amplitudes: Tensor, likelihood: Likelihood) -> tuple[Problem, Tensor]:
    """The problem of `amplitudes` (batch, channel, frames, rows, columns), and its unit (batch,), by which they are
    divided in place."""
    cameras, device = _cameras(captures[0].setup), amplitudes.device
    radii = np.hypot(*cameras.centres().T)
    if radii.min() > cameras.aperture_px / 2:
        raise InputError(f"{captures[0].name}: no camera sees the zero frequency; check the grid and the overlap")
    bright = amplitudes[:, :, torch.from_numpy(radii <= cameras.aperture_px / 2)]
    counts = (~bright.isnan()).sum(2).float()
    for capture, count in zip(captures, counts, strict=True):
        if not count.sum((1, 2)).all():
            raise InputError(f"{capture.name}: the central cameras measured nothing; check the order of the frames")
    # A normalised blur fills the gaps between the samples; a far wider one fills what it leaves.
    sigma = per_item((1 / counts.mean((1, 2, 3))).sqrt().clamp_min(1))
    sums = bright.nansum(2)
    mean = sums.sum((2, 3), keepdim=True) / counts.sum((2, 3), keepdim=True)
    guess = (blur(sums, sigma) + 1e-3 / sigma**2 * mean) / (blur(counts, sigma) + 1e-3 / sigma**2)
    peaks = guess.flatten(1).amax(1)
    for capture, peak in zip(captures, peaks.tolist(), strict=True):
        if not 0 < peak < np.inf:
            raise InputError(f"{capture.name}: the central cameras saw no light; check the order of the frames")
    unit = torch.where((peaks > NATURAL_PEAKS[0]) & (peaks < NATURAL_PEAKS[1]), 1, peaks / 0.9)
    amplitudes /= per_item(unit)[..., None]
    noise = torch.tensor([camera_noise(cameras, frames) for frames in amplitudes], device=device)
    # Twins round alike, so they hide the noise that rounding adds.
    rounded = [capture.in_counts and capture.setup.frames.values == "amplitude" for capture in captures]
    noise = noise.maximum(torch.tensor(rounded, device=device) / 12**0.5 / unit)
    misfit = camera_misfit(cameras, amplitudes, likelihood)
    return Problem(misfit, guess / per_item(unit), noise, EFFORT, warm_up=WARM_UP), unit

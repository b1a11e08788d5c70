"""`fpinv.compare`: methods x conditions x images, batched and resumable."""

import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from fpinv.api import solve_each
from fpinv.errors import InputError
from fpinv.files import replacing
from fpinv.instruments import instrument_of
from fpinv.io.images import image_files, read_image
from fpinv.io.setups import PRESETS, SetupLike, read_setup
from fpinv.job import Job
from fpinv.methods import METHODS
from fpinv.options import Options
from fpinv.report.table import Condition, Score, Table
from fpinv.samples import photographs
from fpinv.setup import Setup
from fpinv.simulation import simulate
from fpinv.solvers.driver import Monitor

RATIOS = (0.01, 0.02, 0.03, 0.05, 0.1)
NOISES = (0.01, 0.025, 0.05, 0.075, 0.1)
BUNDLED_SIDE = 64
VERSION = 1  # of the files that hold finished solves
SIMULATED_AT_ONCE = 2**28  # pixels


def compare(
    images: Any = None,
    methods: Sequence[Any] = ("iera", "tv", "glow", "auto"),
    ratios: Sequence[float] = RATIOS,
    noises: Sequence[float] = NOISES,
    noise_ratio: float = 0.2,
    setup: SetupLike | None = None,
    output: str | Path | None = None,
    progress: Callable[[str, float], None] | None = None,
    **options: Any,
) -> Table:
    """Simulate every image under every condition, and solve it with every method.

    `images` are files, folders or arrays, or a dict of them by name; with none, bundled ones are used. `methods`
    are priors or baselines; a name may end in `@key=value` to change a setting. `ratios` have no noise, and
    `noises` keep `noise_ratio` of the pixels. With `output`, the table and figures are written there, and solves
    that finished in an earlier run are not repeated. Other `options` go to `solve`.
    """
    pictures = _pictures(images)
    conditions = list(
        dict.fromkeys([Condition(ratio, 0) for ratio in ratios] + [Condition(noise_ratio, noise) for noise in noises])
    )
    if not conditions or not methods:
        raise InputError("nothing to compare; give at least one method, and one ratio or noise level")
    setups = {name: read_setup(setup) if setup else _papers_setup(image) for name, image in pictures.items()}
    entrants = dict(_entrant(method, options) for method in methods)
    complex_object = instrument_of(next(iter(setups.values()))).complex_object
    jobs = {label: Job.of(chosen, complex_object, Monitor()) for label, chosen in entrants.items()}
    cells = [(name, condition) for name in pictures for condition in conditions]
    folder, scores = Path(output) if output else None, {}
    largest = max(image.size * setups[name].frame_count for name, image in pictures.items())
    count = max(1, SIMULATED_AT_ONCE // largest)

    def file(label: str, name: str, condition: Condition) -> Path | None:
        """Named by all that the solve depends on, so that nothing stale is ever reused."""
        if not folder:
            return None
        recipe = [VERSION, jobs[label].fingerprint(), setups[name].tables(), condition, pictures[name].shape, name]
        checksums = (zlib.crc32(json.dumps(recipe).encode()), zlib.crc32(pictures[name].tobytes()))
        return folder / "solves" / "{:08x}{:08x}.safetensors".format(*checksums)

    for start in range(0, len(cells), count):
        captures: dict[tuple[str, Condition], Any] = {}
        for label, chosen in entrants.items():
            missing = []
            for cell in cells[start : start + count]:
                if (path := file(label, *cell)) and path.exists():
                    scores[label, *cell] = _read_score(path, label, *cell)
                else:
                    missing.append(cell)
            for name, condition in (cell for cell in missing if cell not in captures):
                seed = zlib.crc32(repr((chosen.seed, name, tuple(condition))).encode())
                captures[name, condition] = replace(
                    simulate(pictures[name], setups[name], None, *condition, seed=seed), name=name
                )
            for index, result in solve_each(
                [captures[cell] for cell in missing], chosen, Monitor(propagates_interrupts=True)
            ):
                summary = result.summary
                score = Score(
                    label,
                    *missing[index],
                    summary["psnr"],
                    summary["ssim"],
                    summary["solve_seconds"],
                    summary["steps"],
                    result.amplitude,
                )
                scores[label, *missing[index]] = score
                if path := file(label, *missing[index]):
                    _write_score(score, path)
                if progress:
                    progress(label, len(scores) / (len(cells) * len(entrants)))
    table = Table([scores[label, *cell] for label in entrants for cell in cells], pictures)
    if folder:
        table.save(folder)
    return table


def _pictures(images: Any) -> dict[str, np.ndarray]:
    if images is None or (isinstance(images, list | tuple) and not images):
        return photographs(BUNDLED_SIDE)
    if isinstance(images, Mapping):
        return {str(name): read_image(image) for name, image in images.items()}
    pictures = {}
    for number, entry in enumerate(images if isinstance(images, list | tuple) else [images]):
        for image in image_files(Path(entry)) if isinstance(entry, str | Path) else [entry]:
            name = image.stem if isinstance(image, Path) else f"image {number}"
            pictures[str(image) if name in pictures else name] = read_image(image)
    return pictures


def _papers_setup(image: np.ndarray) -> Setup:
    """The paper's cameras for the nearer of its two sizes, scaled to the image."""
    side = min(image.shape[:2])
    preset, papers_side = ("faces", 64) if side < 128 else ("standard", 256)
    aperture = PRESETS[preset]["cameras"]["aperture_px"] * side / papers_side
    return read_setup(preset).changed(cameras={"aperture_px": aperture})


def _entrant(method: Any, options: dict[str, Any]) -> tuple[str, Options]:
    if not isinstance(method, str):
        return getattr(method, "__name__", type(method).__name__), Options(method, **options)
    name, *pairs = method.split("@")
    settings = {
        **options.get("settings", {}),
        **{key: value for key, _, value in (pair.partition("=") for pair in pairs)},
    }
    own: dict[str, Any] = {"weights": settings.pop("weights")} if "weights" in settings else {}
    own |= {METHODS[name].role if name in METHODS else "prior": name, "settings": settings}
    return method, Options(**options | own)


def _write_score(score: Score, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    numbers = json.dumps([score.psnr, score.ssim, score.seconds, score.steps])
    with replacing(path) as scratch:
        scratch.write_bytes(save({"amplitude": score.amplitude.astype(np.float16)}, {"fpinv": numbers}))


def _read_score(path: Path, method: str, image: str, condition: Condition) -> Score:
    with safe_open(path, "np") as file:
        psnr, ssim, seconds, steps = json.loads(file.metadata()["fpinv"])
        return Score(
            method, image, condition, psnr, ssim, seconds, steps, file.get_tensor("amplitude").astype(np.float32)
        )

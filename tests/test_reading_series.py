"""Times, positions and colours, as microscopes' programs save them; and a first setup for them."""

import json
import tomllib
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from acquisitions import write_linked, write_mm_stack, write_ndtiff, write_ngff, write_plate
from conftest import microscope_setup
from PIL import Image
from scipy.io import savemat
from test_io import LAYOUTS, lit_frames, write_mat73

import fpinv
from fpinv.io.colours import by_colour
from fpinv.io.formats import open_file
from fpinv.io.setups import read_setup

SETUP = read_setup(microscope_setup(4))
COLOUR = SETUP.changed(optics={"wavelength_nm": [630, 530, 470]})
STACKS = np.random.default_rng(0).integers(1, 4096, (2, 5, 16, 10, 12)).astype(np.uint16)  # position, time, LED
TIMES = STACKS[0]
COLOURS = np.stack([TIMES, TIMES // 2, TIMES // 3], 1)  # time, colour, LED
EXPOSURES = [5.0, 20.0] * 8


def everything(data, setup=SETUP):
    """(positions, times[, colours], frames, rows, columns)."""
    positions = fpinv.load_series(data, setup).positions
    read = np.array([[position.read(time).stored() for time in range(position.times)] for position in positions])
    return read if read.shape[2] > 1 else read[:, :, 0]


def with_axes(*names, setup=SETUP):
    return setup.changed(frames={"axes": names})


def without(table, *keys, **more):
    tables = SETUP.tables()
    return tables | {table: {key: value for key, value in tables[table].items() if key not in keys} | more}


def tiff(name, axes, **options):
    """Writes (time, LED) with its axes in the order and under the names of `axes`."""

    def write(folder):
        stack = TIMES.swapaxes(0, 1) if axes[1] == "T" else TIMES
        tifffile.imwrite(folder / name, stack, metadata={"axes": f"{axes}YX"}, **options)

    return write


def each_image(name):
    def write(folder):
        for time, led in np.ndindex(5, 16):
            (path := folder / name.format(time=time, led=led)).parent.mkdir(exist_ok=True)
            Image.fromarray(TIMES[time, led]).save(path)

    return write


def hdf5(folder):
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("run", data=TIMES, chunks=(2, 3, 10, 12), compression="gzip")


def record(time, led, **more):
    return {"Exposure-ms": EXPOSURES[led], "ElapsedTime-ms": 61000 * time + led, "PixelSizeUm": 3.0, **more}


def mm_planes(position, times=range(5)):
    name = {"PositionName": ["left", "../right"][position]}
    places = ((time, led) for time in times for led in range(16))
    return [((0, led, time, position), STACKS[position, time, led], record(time, led, **name)) for time, led in places]


def write_mm(folder):
    summary = {"Frames": 5, "Positions": 2, "Interval_ms": 60000}
    write_mm_stack(folder / "run[1]_MMStack_left.ome.tif", mm_planes(0)[:40], summary)
    write_mm_stack(folder / "run[1]_MMStack_left_1.ome.tif", mm_planes(0)[40:], summary, spare=9)
    write_mm_stack(folder / "run[1]_MMStack_right.ome.tif", mm_planes(1), summary)


def nd_planes():
    return [
        ({"led": 3 * led - 9, "position": f"P{9 - p}", "time": time}, STACKS[p, time, led], record(time, led))
        for time, p, led in np.ndindex(5, 2, 16)
    ]


def ome_images(folder):
    with tifffile.TiffWriter(folder / "a.ome.tif") as file:
        for stack in STACKS:
            file.write(stack, metadata={"axes": "TZYX"})


def collection(folder):
    group = zarr.create_group(folder / "a.zarr")
    group.create_group("OME")
    for number, stack in enumerate(STACKS):
        write_ngff(group.create_group(str(number)), stack[:, None])


TIME_LAPSES = {
    "npy": lambda folder: np.save(folder / "a.npy", TIMES),
    "npy, Fortran's order": lambda folder: np.save(folder / "a.npy", np.asfortranarray(TIMES)),
    "npy, on a grid": lambda folder: np.save(folder / "a.npy", TIMES.reshape(5, 4, 4, 10, 12)),
    "npy for each time": lambda folder: [np.save(folder / f"t{n + 8}.npy", each) for n, each in enumerate(TIMES)],
    "npz": lambda folder: np.savez(folder / "a.npz", TIMES),
    "HDF5": hdf5,
    "mat": lambda folder: savemat(folder / "a.mat", {"a": TIMES.transpose(2, 3, 1, 0)}),
    "mat 7.3": lambda folder: write_mat73(folder / "a.mat", {"a": TIMES.transpose(2, 3, 1, 0)}),
    "tiff": lambda folder: tifffile.imwrite(folder / "a.tif", TIMES),
    "OME": tiff("a.ome.tif", "TZ"),
    "OME, LEDs as channels, packed": tiff("a.ome.tif", "TC", compression="zlib"),
    "OME, LEDs first": tiff("a.ome.tif", "ZT"),
    "OME, LEDs as angles": tiff("a.ome.tif", "TA"),
    "OME, as tifffile names them": tiff("a.ome.tif", "ZC"),
    "OME for each time": lambda f: [tifffile.imwrite(f / f"run_T{n}.ome.tif", each) for n, each in enumerate(TIMES)],
    "ImageJ": tiff("a.tif", "TZ", imagej=True),
    "ImageJ, one header": tiff("a.tif", "TC", imagej=True, truncate=True, byteorder=">"),
    "a file for each image": each_image("led{led}_t{time}.png"),
    "a folder for each time": each_image("time {time}/{led}.png"),
    "OME-Zarr 0.4": lambda folder: write_ngff(zarr.create_group(folder / "a.ome.zarr", zarr_format=2), TIMES[:, None]),
    "OME-Zarr 0.5": lambda folder: write_ngff(zarr.create_group(folder / "a.zarr"), TIMES[:, :, None]),
    "Zarr": lambda folder: zarr.save_array(folder / "a.zarr", TIMES),
}
POSITIONS = {
    "Micro-Manager": (write_mm, ["left", "right"]),
    "NDTiff": (lambda folder: write_ndtiff(folder, nd_planes()), ["P9", "P8"]),
    "NDTiff 2": (lambda folder: write_ndtiff(folder / "Full resolution", nd_planes()), ["P9", "P8"]),
    "OME": (ome_images, ["Image0", "Image1"]),
    "OME, linked": (lambda folder: write_linked(folder, STACKS), ["well_0", "well_1"]),
    "OME, with a companion": (lambda folder: write_linked(folder, STACKS, companion=True), ["well_0", "well_1"]),
    "OME for each position": (
        lambda folder: [
            tifffile.imwrite(folder / f"a_MMStack_Pos{n}.ome.tif", each, metadata={"axes": "TZYX"})
            for n, each in enumerate(STACKS)
        ],
        ["pos0", "pos1"],
    ),
    "a plate": (lambda folder: write_plate(folder / "a.ome.zarr", STACKS), ["B7-0", "B7-1"]),
    "a collection": (collection, ["0", "1"]),
}


@pytest.mark.parametrize("form", TIME_LAPSES)
def test_a_time_lapse_comes_back_as_it_was_written(tmp_path, form):
    TIME_LAPSES[form](tmp_path)
    assert np.array_equal(everything(tmp_path), [TIMES])


@pytest.mark.parametrize("form", POSITIONS)
def test_positions_come_back_with_their_names(tmp_path, form):
    write, names = POSITIONS[form]
    write(tmp_path)
    assert np.array_equal(everything(tmp_path), STACKS)
    assert [position.name for position in fpinv.load_series(tmp_path, SETUP).positions] == names
    for file in [] if "for each" in form else sorted(tmp_path.glob("*.[toz][ima][fer]*"))[-2:]:
        assert len(fpinv.load_series(file, SETUP)) == 10


def test_real_ndtiff_folders(data):
    for name, axes in (
        ("ndtiffv2.0_test", "TCYX"),
        ("12_bit_pycromanager_mda", "TCYX"),
        ("labeled_positions_1", "RYX"),
    ):
        source = open_file(data / "formats" / name)
        assert (source.axes, source.metadata.timing_of(np.arange(2))[:, 0].tolist()) == (axes, [10, 10])
        assert np.array_equal(source.read(), tifffile.imread(source.files[1]))
    series = fpinv.load_series(data / "formats/ndtiffv3.0_test", without("optics", "pixel_um") | two_leds())
    assert (series.extent, series.capture(4).frames.shape) == ("5 times", (2, 32, 32))
    assert "as when it was never set" in series.capture().notes[0]


def two_leds():
    return {"leds": {"sines": [[0, 0], [0.01, 0]]}}


def test_a_series_is_no_capture_and_says_what_it_is():
    with pytest.raises(fpinv.InputError, match=r"holds 5 times.*load_series"):
        fpinv.load(TIMES, SETUP)
    with pytest.raises(fpinv.InputError, match="no time 5"):
        fpinv.load_series(TIMES, SETUP).capture(5)
    assert repr(fpinv.load_series(TIMES, SETUP)) == "<Series frames: 5 times, of 16 frames each>"


def test_as_many_times_as_leds_and_as_few_leds_as_a_pixel_has_samples(tmp_path):
    square = np.resize(STACKS, (16, 16, 10, 12))
    assert np.array_equal(everything(square), [square])
    assert np.array_equal(everything(square, with_axes("led", "time")), [square.swapaxes(0, 1)])
    four = read_setup(microscope_setup(2))
    assert np.array_equal(everything(TIMES[:4, :4], four), [TIMES[:4, :4]])
    tifffile.imwrite(tmp_path / "a.tif", TIMES[:, :4], photometric="rgb", planarconfig="separate")
    assert np.array_equal(everything(tmp_path, four), [TIMES[:, :4]])


def test_what_the_lengths_do_not_tell_is_asked_for_and_can_be_stated(tmp_path):
    flat = TIMES.reshape(80, 10, 12)
    for stored in (flat, STACKS):
        with pytest.raises(fpinv.InputError, match=r"frames\.axes"):
            fpinv.load_series(stored, SETUP)
    assert np.array_equal(everything(flat, with_axes("time", "led")), [TIMES])
    assert np.array_equal(everything(flat, with_axes("position", "led")), TIMES[:, None])
    assert np.array_equal(everything(STACKS, with_axes("position", "time", "led")), STACKS)
    assert np.array_equal(everything(TIMES[0], with_axes("position", "time", "led")), [TIMES[:1]])
    interleaved = COLOURS.swapaxes(1, 2).reshape(-1, 10, 12)
    assert np.array_equal(everything(interleaved, with_axes("time", "led", "colour", setup=COLOUR)), [COLOURS])
    for stored, names in ((flat, ("position", "time", "led")), (TIMES, ("led", "time")), (flat[1:], ("time", "led"))):
        with pytest.raises(fpinv.InputError, match="name each of its axes"):
            fpinv.load_series(stored, with_axes(*names))

    for number, stack in enumerate(TIMES):
        np.save(tmp_path / f"scan{number}.npy", stack)
    with pytest.raises(fpinv.InputError, match=r"two sets of frames.*frames\.axes"):
        fpinv.load_series(tmp_path, SETUP)
    assert np.array_equal(everything(tmp_path, with_axes("time", "led")), [TIMES])


def test_leds_in_a_disc_may_have_axes_of_their_own(tmp_path):
    disc = [led for led in range(16) if led not in (0, 3, 12, 15)]
    planes = [
        ({"time": time, "y": led // 4, "x": led % 4, "channel": name}, COLOURS[time, colour, led], {})
        for time in range(2)
        for led in disc
        for name, colour in (("blue", 2), ("red", 0), ("green", 1))
    ]
    write_ndtiff(tmp_path, planes)
    assert np.array_equal(everything(tmp_path, COLOUR.with_sines([[0, 0]] * 12)), [COLOURS[:2, :, disc]])


def described_ome(folder):
    planes = {"ExposureTime": [each / 1e3 for each in EXPOSURES] * 5, "DeltaT": np.repeat(range(5), 16).tolist()}
    sizes = {"PhysicalSizeX": 3000, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 3, "TimeIncrement": 60}
    metadata = {"axes": "TZYX", "Plane": planes | {"DeltaTUnit": ["min"] * 80}, **sizes}
    tifffile.imwrite(folder / "a.ome.tif", TIMES, metadata=metadata)


def separate_files(folder):
    (folder / "Pos0").mkdir()
    for time, led in np.ndindex(5, 16):
        metadata = {"unit": "um", "Info": json.dumps(record(time, led) | {"ElapsedTime-ms": 60000 * time})}
        path = folder / f"Pos0/img_channel000_position000_time{time:09d}_z{led:03d}.tif"
        tifffile.imwrite(path, TIMES[time, led], imagej=True, resolution=(1 / 3, 1 / 3), metadata=metadata)


def described_imagej(folder):
    metadata = {"axes": "TZYX", "unit": "micron", "finterval": 1, "tunit": "min"}
    tifffile.imwrite(folder / "a.tif", TIMES, imagej=True, resolution=(1 / 3, 1 / 3), metadata=metadata)


@pytest.mark.parametrize(
    ("write", "step_s", "exposures"),
    [
        (described_ome, 60, EXPOSURES),
        (write_mm, 60, EXPOSURES),
        (lambda folder: write_ndtiff(folder, nd_planes()), 61, EXPOSURES),
        (separate_files, 60, EXPOSURES),
        (described_imagej, 60, None),
        (lambda folder: write_ngff(zarr.create_group(folder), TIMES[:, None], scale=(1, 1, 1, 3e3, 3e3)), 60, None),
    ],
)
def test_metadata_speaks_where_the_setup_is_silent(tmp_path, write, step_s, exposures):
    write(tmp_path)
    for silent in (["pixel_um"], ["magnification"], ["pixel_um", "magnification"]):
        series = fpinv.load_series(tmp_path, without("optics", *silent))
        assert series.setup.optics.sample_pixel_um == pytest.approx(3)
    capture = series.capture(3)
    assert (series.positions[0].step_s, capture.setup.frames.exposures_ms, capture.notes) == (step_s, exposures, ())

    stated = fpinv.load_series(tmp_path, SETUP.changed(frames={"exposures_ms": [1] * 16, "time_step_s": 7}))
    capture = stated.capture()
    assert (capture.setup.optics, capture.setup.frames.exposures_ms) == (SETUP.optics, [1] * 16)
    assert stated.positions[0].step_s == 7
    assert "is 3 um, but the setup's 3.25 um was used" in capture.notes[0]


def test_a_plain_tiff_s_resolution_means_nothing(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", TIMES, resolution=(72, 72))
    with pytest.raises(fpinv.InputError, match="pixel_um is missing"):
        fpinv.load_series(tmp_path, without("optics", "pixel_um"))


def test_an_acquisition_that_was_stopped_keeps_its_whole_times(tmp_path):
    write_mm(tmp_path)
    right = tmp_path / "run[1]_MMStack_right.ome.tif"
    write_mm_stack(right, mm_planes(1)[:-3], {})
    series = fpinv.load_series(tmp_path, SETUP)
    assert [position.times for position in series.positions] == [5, 4]
    assert "time 4 of right was not captured whole, and is left out" in series.capture().notes

    write_mm_stack(right, mm_planes(1)[:20] + mm_planes(1)[23:], {})
    with pytest.raises(fpinv.InputError, match="time 1 of right lacks 3 of its images"):
        fpinv.load_series(tmp_path, SETUP)
    right.unlink()
    assert "hold 1 of the 2 positions that were planned" in fpinv.load_series(tmp_path, SETUP).capture().notes[0]


@pytest.mark.parametrize("form", ["Micro-Manager", "NDTiff", "OME, linked", "OME, with a companion"])
def test_a_file_that_was_cut_off_is_named(tmp_path, form):
    POSITIONS[form][0](tmp_path)
    last = sorted(tmp_path.glob("*.tif"))[-1]
    last.write_bytes(last.read_bytes()[: last.stat().st_size // 2])
    with pytest.raises(fpinv.InputError) as error:
        everything(tmp_path)
    assert last.name in str(error.value)


def test_a_zarr_is_never_unpickled_nor_taken_at_its_word(tmp_path):
    array = zarr.create_array(
        path := tmp_path / "a.zarr", shape=TIMES.shape, dtype="u2", chunks=(1, 16, 10, 12), zarr_format=2
    )
    array[:4] = TIMES[:4]
    assert "lacks 1 of its 5 chunks" in fpinv.load_series(path, SETUP).capture().notes[0]
    header = json.loads((path / ".zarray").read_text())
    for change, message in (({"filters": [{"id": "pickle"}]}, "pickle"), ({"shape": [5, 16, 10**4, 10**4]}, "claims")):
        (path / ".zarray").write_text(json.dumps(header | change))
        with pytest.raises(fpinv.InputError, match=message):
            fpinv.load_series(path, SETUP)


@pytest.mark.parametrize("name", ["a.npy", "a.ome.tif", "packed.ome.tif", "a.zarr"])
def test_reading_a_time_takes_no_more_memory_than_that_time(tmp_path, name):
    stack, path = np.ones((20, 16, 128, 128), np.uint16), tmp_path / name
    if name.endswith(".tif"):
        tifffile.imwrite(path, stack, metadata={"axes": "TZYX"}, compression="zstd" if "packed" in name else None)
    else:
        np.save(path, stack) if name == "a.npy" else zarr.create_array(path, data=stack, chunks=(1, 8, 128, 128))
    tracemalloc.start()
    fpinv.load_series(path, SETUP).capture(17)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < stack.nbytes / 4


@pytest.mark.parametrize(
    "names",
    [
        ("red", "green", "blue"),
        ("slide_R", "slide_G", "slide_B"),
        ("slideRed", "slideGreen", "slideBlue"),
        ("b_625nm", "b_520nm", "b_470nm"),
        ("ch1", "ch2", "ch3"),
    ],
    ids=lambda names: names[0],
)
def test_three_files_are_three_colours(tmp_path, names):
    for colour, name in enumerate(names):
        tifffile.imwrite(tmp_path / f"{name}.tif", COLOURS[:, colour])
    Image.new("RGB", (9, 9)).save(tmp_path / "preview red.png")
    paths = [tmp_path / f"{name}.tif" for name in names]
    assert np.array_equal(everything(tmp_path, COLOUR), [COLOURS])
    assert np.array_equal(everything(tmp_path, COLOUR.changed(frames={"files": "*.tif"})), [COLOURS])
    assert np.array_equal(everything(paths if names[0] == "ch1" else paths[::-1], COLOUR), [COLOURS])


@pytest.mark.parametrize("name", ["{colour}/{led}.png", "r{row}_c{column}_{colour[0]}.png", "{nm}_{led}.png"])
def test_three_runs_of_images_are_three_colours(tmp_path, name):
    for frames, colour, nm in zip(COLOURS[0], ("red", "green", "blue"), (630, 530, 470), strict=True):
        for led, frame in enumerate(frames):
            path = tmp_path / name.format(colour=colour, nm=nm, led=led, row=led // 4, column=led % 4)
            path.parent.mkdir(exist_ok=True)
            Image.fromarray(frame).save(path)
    assert np.array_equal(fpinv.load(tmp_path, COLOUR).stored(), COLOURS[0])
    path.unlink()
    with pytest.raises(fpinv.InputError, match="save all colours alike"):
        fpinv.load(tmp_path, COLOUR)


def test_names_that_tell_no_colour_are_not_guessed_at(tmp_path):
    assert not any(by_colour(names) for names in (["a", "b", "c"], ["s_401", "s_402", "s_403"], ["r1", "r2", "r3"]))
    for colour, name in enumerate(["rot", "gruen", "blau"]):
        np.save(tmp_path / f"{name}.npy", COLOURS[0, colour])
    with pytest.raises(fpinv.InputError, match=r"frames\.files"):
        fpinv.load(tmp_path, COLOUR)


def test_a_colour_camera_s_three_files_each_give_their_own_colour(tmp_path):
    for colour, name in enumerate("rgb"):
        np.save(tmp_path / f"{name}.npy", COLOURS[0, colour, ..., None] * np.eye(3, dtype="u2")[colour])
    assert np.array_equal(fpinv.load(tmp_path, COLOUR).stored(), COLOURS[0])


def test_a_lab_s_three_files_need_no_setup(tmp_path):
    for colour, letter in enumerate("rgb"):
        savemat(
            tmp_path / f"cells_{letter}.mat", LAYOUTS["inr_g.mat"] | {"I_low": COLOURS[0, colour].transpose(1, 2, 0)}
        )
    capture = fpinv.load(tmp_path)
    assert capture.setup.optics.wavelength_nm == (632, 512.6, 471)
    assert np.array_equal(capture.stored(), COLOURS[0])


@pytest.mark.parametrize("channel", [{"Name": ["Blue", "LED-R", "green"]}, {"EmissionWavelength": [470, 630, 530]}])
def test_channels_are_ordered_by_their_names_and_keep_their_exposures(tmp_path, channel):
    def write(exposures):
        metadata = {"axes": "CZYX", "Channel": channel, "Plane": {"ExposureTime": np.ravel(exposures).tolist()}}
        tifffile.imwrite(tmp_path / "a.ome.tif", COLOURS[0, [2, 0, 1]], photometric="minisblack", metadata=metadata)

    write(np.outer([3e-3, 2e-3, 1e-3], EXPOSURES))
    capture = fpinv.load(tmp_path, COLOUR)
    assert np.array_equal(capture.stored(), COLOURS[0])
    assert capture.setup.frames.exposures_ms == pytest.approx(EXPOSURES)
    write([EXPOSURES, EXPOSURES[::-1], EXPOSURES])
    with pytest.raises(fpinv.InputError, match="exposures do not change alike"):
        fpinv.load(tmp_path, COLOUR)
    red = fpinv.load(tmp_path, SETUP.changed(optics={"wavelength_nm": 630}))
    assert (red.setup.frames.exposures_ms[:2], red.stored()[0].tolist()) == ([2e4, 5e3], COLOURS[0, 0].tolist())


def test_runs_without_names_follow_the_setup_s_wavelengths():
    setup = SETUP.changed(optics={"wavelength_nm": [470, 850, 630]})
    assert np.array_equal(fpinv.load(np.concatenate(COLOURS[0]), setup).stored(), COLOURS[0])


@pytest.mark.parametrize(
    ("name", "first", "grid"),
    [
        ("r{row}_c{column}.png", 0, None),
        ("Col{column:02d}Row{row:02d}.png", 1, [5, 5]),
        ("led_x{column}_y{row}.png", -2, None),
        ("img_{row}_{column}.png", 14, None),
    ],
)
@pytest.mark.parametrize("reach", [9, 2.3], ids=["square", "disc"])
def test_frames_named_by_row_and_column_give_their_leds_places(tmp_path, name, first, grid, reach):
    for row, column in np.ndindex(5, 5):
        if np.hypot(row - 2, column - 2) < reach:
            frame = np.full((9, 9), 10 * row + column, np.uint8)
            Image.fromarray(frame).save(tmp_path / name.format(row=row + first, column=column + first))
    capture = fpinv.load(tmp_path, without("leds", "grid", **({"grid": grid} if grid else {})))
    rows, columns = np.divmod(capture.frames[:, 0, 0].astype(int), 10)
    assert len(rows) == (25 if reach > 3 else 21)
    assert np.allclose(capture.setup.leds.directions() * 200 / 6, np.stack([columns, rows], 1) - 2, atol=0.01)
    assert bool(capture.notes) == ("img" in name or bool(grid and reach < 3))


def test_a_stated_order_overrides_the_names(tmp_path):
    for led, frame in enumerate(TIMES[0]):
        Image.fromarray(frame).save(tmp_path / f"x{led // 4}_y{led % 4}.png")
    assert fpinv.load(tmp_path, without("leds", order="rows")).setup.leds == SETUP.leds


def filled_in(path, **values):
    text = path.read_text("utf-8")
    for key, value in values.items():
        assert f'{key} = "FILL IN"' in text
        text = text.replace(f'{key} = "FILL IN"', f"{key} = {value}")
    path.write_text(text, "utf-8")
    return tomllib.loads(text)


@pytest.mark.parametrize("order", ["rows", "spiral"])
@pytest.mark.parametrize("form", ["OME", "flat", "frames last"])
def test_a_first_setup_has_what_the_files_reveal(run, tmp_path, order, form):
    setup = read_setup(microscope_setup(7, order=order))
    frames = lit_frames(setup, (60, 12))
    (folder := tmp_path / 'a "new" run').mkdir()
    known = {"wavelength_nm": 530, "magnification": 2, "pixel_um": 6.5}
    if form == "OME":
        metadata = {"axes": "TZYX", "PhysicalSizeX": 3.25, "Channel": {"EmissionWavelength": 530}}
        tifffile.imwrite(folder / "a\n[b].ome.tif", np.stack([frames] * 64), metadata=metadata)
        known = {}
    else:
        np.save(folder / "a.npy", np.concatenate([frames] * 4) if form == "flat" else np.moveaxis(frames, 0, 2))
    assert "optics.na, " in run("init", folder)
    assert "exists already" in run("init", folder, fails=True)
    with pytest.raises(fpinv.InputError, match=r"replace \"FILL IN\" with the value of .*leds\.pitch_mm"):
        fpinv.load_series(folder)
    filled_in(folder / "setup.toml", na=0.055, height_mm=200, pitch_mm=6, **known)
    series = fpinv.load_series(folder)
    assert (series.setup.leds, series.setup.optics.sample_pixel_um) == (setup.leds, 3.25)
    assert len(series) == {"OME": 64, "flat": 4}.get(form, 1)
    assert np.array_equal(series.capture().frames, frames)


def test_a_first_setup_of_bright_frames_follows_the_custom(run, tmp_path):
    np.save("a.npy", np.linspace(0.3, 1, 12) * np.ones((5, 4, 10, 1)))
    run("init", "a.npy")
    assert all(text in Path("setup.toml").read_text() for text in ("series of 5 times", "for the 4 frames"))


def test_a_first_setup_leaves_to_the_files_what_they_carry(run, tmp_path):
    savemat("cells_g.mat", LAYOUTS["inr_g.mat"])
    assert "FILL IN" not in run("init", "cells_g.mat")
    assert fpinv.load("cells_g.mat").setup.optics.wavelength_nm == 512.6
    np.save("one.npy", TIMES[0, 0])
    assert "1 frame" in run("init", "one.npy", "-o", "other.toml", fails=True)
    assert not Path("other.toml").exists()


@pytest.mark.parametrize(("name", "grid", "order"), [("zuo_usaf", [11, 11], "rows"), ("elfpie_usaf", [8, 8], "spiral")])
def test_a_first_setup_of_real_frames(run, data, name, grid, order):
    run("init", data / "captures" / name, "-o", "first.toml")
    leds = tomllib.loads(Path("first.toml").read_text())["leds"]
    assert (leds["grid"], leds["order"]) == (grid, order)

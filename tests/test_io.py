"""Files as labs and people really save them."""

import json
import time
from pathlib import Path

import h5py
import imagecodecs
import numpy as np
import pytest
import tifffile
import tomli_w
import torch
from conftest import SMALL_CAMERAS, microscope_setup, psnr
from PIL import Image, ImageOps
from scipy.io import savemat

import fpinv
from benchmarks import literal
from fpinv import samples
from fpinv.io import stacks
from fpinv.io.formats import open_file
from fpinv.io.images import read_image, read_photograph
from fpinv.io.names import natural_order
from fpinv.io.setups import read_setup

SETUP = microscope_setup(4)
FRAMES = np.random.default_rng(0).integers(0, 4096, (16, 12, 18)).astype(np.uint16)
SINES = literal.Microscope(grid=4).sines()


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "my [data] é $x"
    path.mkdir()
    (path / "setup.toml").write_text(tomli_w.dumps(SETUP))
    return path


def write_frames(folder, name="img ({}).tif", frames=FRAMES):
    for number, frame in enumerate(frames, 1):
        Image.fromarray(frame).save(folder / name.format(number))
    return folder


def write_mat73(path, variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            stored = np.atleast_2d(value).T
            if stored.dtype == object:
                cells = [file.create_dataset(f"#refs#/{name}{n}", data=cell.T) for n, cell in enumerate(stored.flat)]
                stored = np.array([cell.ref for cell in cells], h5py.ref_dtype).reshape(stored.shape)
            file[name] = stored


def write_linked_ome(folder, frames):
    """One file for each frame, named against their order."""
    names = [f"plane{len(frames) - number}.ome.tif" for number in range(len(frames))]
    samples = 3 if frames.ndim == 4 else 1
    planes = "".join(
        f'<TiffData FirstT="{n}" IFD="0" PlaneCount="1"><UUID FileName="{name}">urn:uuid:{n}</UUID></TiffData>'
        for n, name in enumerate(names)
    )
    for number, (name, frame) in enumerate(zip(names, frames, strict=True)):
        xml = (
            f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{number}"><Image>'
            f'<Pixels DimensionOrder="XYCZT" Type="uint16" SizeX="{frame.shape[1]}" SizeY="{len(frame)}" SizeZ="1" '
            f'SizeC="{samples}" SizeT="{len(frames)}"><Channel SamplesPerPixel="{samples}"/>{planes}'
            "</Pixels></Image></OME>"
        )
        tifffile.imwrite(folder / name, frame, description=xml, metadata=None, ome=False)
    return names


def lit_frames(setup, shape):
    """Noise that is bright where the setup's frames are."""
    setup = read_setup(setup)
    frames = np.random.default_rng(0).random((setup.frame_count, *shape), np.float32)
    return frames * np.where(setup.bright_field(), 1, 0.1).astype(np.float32)[:, None, None]


@pytest.mark.parametrize("name", ["img ({}).tif", "225.000_{}.TIF", "LED{}.png", "{}.tiff"])
def test_a_folder_is_read_in_natural_order_past_its_strays(folder, name):
    write_frames(folder, name)
    Image.new("RGB", (5, 5)).save(folder / "preview.png")
    Image.fromarray(FRAMES[0]).save(folder / "background.tif")
    (folder / "notes.txt").write_text("hello")
    (folder / f"._{name.format(1)}").write_bytes(b"from a Mac")
    assert np.array_equal(fpinv.load(folder).frames, FRAMES)


def test_letter_case_does_not_change_the_order(folder):
    write_frames(folder, "img{}.tif")
    (folder / "img7.tif").rename(folder / "IMG7.TIF")
    assert np.array_equal(fpinv.load(folder).frames, FRAMES)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.npy", np.save),
        ("a.npy", lambda path, frames: np.save(path, frames.astype(">f4"))),
        ("a.npy", lambda path, frames: np.save(path, np.moveaxis(frames, 0, 2))),
        ("a.npy", lambda path, frames: np.save(path, np.asfortranarray(frames))),
        ("a.npy", lambda path, frames: np.save(path, frames.reshape(4, 4, 12, 18))),
        ("a.tif", tifffile.imwrite),
        ("a.tif", lambda path, frames: tifffile.imwrite(path, frames, imagej=True, truncate=True)),
        ("a.tif", lambda path, frames: [tifffile.imwrite(path, frame, append=True) for frame in frames]),
        ("a.ome.tif", lambda path, frames: tifffile.imwrite(path, frames[None, :, None], metadata={"axes": "TZCYX"})),
        ("a.mat", lambda path, frames: savemat(path, {"anything": np.moveaxis(frames, 0, 2)})),
        ("a.mat", lambda path, frames: savemat(path, {"frames_first": frames})),
        ("a.mat", lambda path, frames: write_mat73(path, {"frames_first": frames})),
        ("a.mat", lambda path, frames: write_mat73(path, {"anything": np.moveaxis(frames, 0, 2)})),
    ],
)
@pytest.mark.parametrize("in_memory", [2**28, 100], ids=["small", "large"])
def test_stacks(folder, monkeypatch, name, write, in_memory):
    monkeypatch.setattr(stacks, "IN_MEMORY_BYTES", in_memory)
    monkeypatch.setattr(stacks, "MAPPED_BYTES", 100)
    write(folder / name, FRAMES)
    for path in (folder / name, folder):
        capture = fpinv.load(path)
        assert np.array_equal(capture.stored()[0], FRAMES)
        assert np.array_equal(capture.stored((slice(2, 9), slice(3, 5)))[0], FRAMES[:, 2:9, 3:5])


LAYOUTS = {
    "apic.mat": {
        "I_low": np.moveaxis(FRAMES, 0, 2),
        "na_calib": -SINES,
        "na_cal": 0.055,
        "na_rp_cal": 0.055 * 12 * 3.25 / 0.53,
        "lambda": 0.53,
    },
    "inr_g.mat": {"I_low": np.moveaxis(FRAMES, 0, 2), "na_calib": -SINES, "na_cal": 0.055, "mag": 2, "dpix_c": 6.5},
    "waller.mat": {
        "data": np.moveaxis(FRAMES, 0, 2),
        "metadata/objective/na": 0.055,
        "metadata/objective/mag": 4,
        "metadata/objective/system_mag": 0.5,
        "metadata/camera/pixel_size_um": 6.5,
        "metadata/illumination/wavelength_um": 0.53,
        "metadata/source_list/na_design": SINES,
    },
}


def write_mat5(path, variables):
    nested = {}
    for name, value in variables.items():
        *parents, leaf = name.split("/")
        table = nested
        for parent in parents:
            table = table.setdefault(parent, {})
        table[leaf] = value
    savemat(path, nested)


@pytest.mark.parametrize("write", [write_mat5, write_mat73])
@pytest.mark.parametrize("name", LAYOUTS)
def test_lab_layouts_carry_their_geometry(tmp_path, name, write):
    write(tmp_path / name, LAYOUTS[name])
    capture = fpinv.load(tmp_path / name)
    lens, leds = capture.setup.microscope
    assert np.array_equal(capture.stored()[0], FRAMES)
    assert np.allclose(leds.directions(), SINES)
    assert (lens.na, lens.sample_pixel_um, lens.wavelength_nm) == pytest.approx(
        (0.055, 3.25, 512.6 if "inr" in name else 530)
    )
    assert fpinv.load(tmp_path / name, {"optics": {"na": 0.05}}).setup.optics.na == 0.05


@pytest.mark.parametrize("orientation", range(8))
def test_ptylab(tmp_path, orientation):
    places = 0.2 * SINES / np.sqrt(1 - (SINES**2).sum(1, keepdims=True))
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file.update(
            ptychogram=FRAMES, encoder=places[:, ::-1], wavelength=[530e-9], zled=[[0.2]], magnification=2, dxd=6.5e-6
        )
        file.update(NA=0.055, orientation=orientation)
    capture = fpinv.load(tmp_path / "a.hdf5")
    expected = FRAMES.swapaxes(1, 2) if orientation & 4 else FRAMES
    expected = expected[:, :: -1 if orientation & 2 else 1, :: -1 if orientation & 1 else 1]
    assert np.array_equal(capture.stored()[0], expected)
    assert np.array_equal(capture.stored((slice(1, 4), slice(2, 9)))[0], expected[:, 1:4, 2:9])
    assert np.allclose(capture.setup.leds.directions(), SINES)


def test_zhengs_file_alone_says_what_its_setup_says(data, tmp_path):
    (tmp_path / "blood.mat").symlink_to(data / "captures/zheng_blood/bloodsmear_green.mat")
    alone, stated = fpinv.load(tmp_path / "blood.mat"), read_setup(data / "captures/zheng_blood/setup.toml")
    assert np.allclose(alone.setup.leds.directions(), stated.leds.directions())
    assert (alone.setup.optics.wavelength_nm, alone.setup.optics.defocus_um) == pytest.approx((532, 10))


@pytest.mark.parametrize(
    ("grid", "order", "expected"),
    [
        ([2, 3], "rows", [(0, 0), (1, 0), (2, 0), (0, 1), (1, 1), (2, 1)]),
        ([2, 3], "columns", [(0, 0), (0, 1), (1, 0), (1, 1), (2, 0), (2, 1)]),
        ([2, 3], "snake", [(0, 0), (1, 0), (2, 0), (2, 1), (1, 1), (0, 1)]),
        ([3, 3], "Spiral", [(1, 1), (2, 1), (2, 2), (1, 2), (0, 2), (0, 1), (0, 0), (1, 0), (2, 0)]),
        ([2, 2], "spiral", [(0, 0), (1, 0), (1, 1), (0, 1)]),
    ],
)
def test_led_orders(grid, order, expected):
    leds = read_setup(SETUP).changed(leds={"grid": grid, "order": order, "pitch_mm": 1}).leds
    assert np.allclose(leds.directions() * 200 + (np.array(grid[::-1]) - 1) / 2, expected, atol=1e-3)


def test_a_setup_saved_on_windows(folder):
    text = (folder / "setup.toml").read_text()
    (folder / "setup.toml").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert read_setup(folder / "setup.toml") == read_setup(SETUP)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("pitch_mm", "pitch", "unknown key leds.pitch; use one of .*pitch_mm"),
        ("na = 0.055", "na = 5.5", "optics.na = 5.5 is impossible"),
        ("na = 0.055", "na = nan", "optics.na = nan is impossible"),
        ("na = 0.055", "na = 0,055", "not valid TOML"),
        ("na = 0.055", "", "optics.na is missing"),
        ("530.0", "0.53", "wavelength_nm = 0.53 is impossible"),
        ("height_mm = 200", "", "height_mm is missing"),
        ("[frames]", "version = 2\n[frames]", "newer fpinv"),
        ("    4,\n]", "    5,\n]", "holds 16 frames, but the setup describes 20"),
    ],
)
def test_a_wrong_setup_gets_one_line(folder, old, new, message):
    write_frames(folder)
    (folder / "setup.toml").write_text((folder / "setup.toml").read_text().replace(old, new))
    with pytest.raises(fpinv.InputError, match=message) as error:
        fpinv.load(folder)
    assert str(folder) in str(error.value)
    assert "\n" not in str(error.value)


def test_a_frame_of_another_size_is_named(folder):
    Image.fromarray(FRAMES[0, 1:]).save(write_frames(folder) / "img (5).tif")
    with pytest.raises(fpinv.InputError, match=r"img \(5\).tif.*size"):
        fpinv.load(folder)


def test_a_stray_never_stands_in_for_a_missing_frame(folder):
    (write_frames(folder) / "img (5).tif").rename(folder / "overview.tif")
    with pytest.raises(fpinv.InputError, match="holds 15 frames"):
        fpinv.load(folder)


@pytest.mark.parametrize("name", ["a.npy", "a.tif", "a.mat", "img (3).png"])
def test_a_cut_off_file_is_named(folder, name):
    path = folder / name
    {".npy": np.save, ".tif": tifffile.imwrite, ".mat": lambda path, frames: savemat(path, {"a": frames})}.get(
        path.suffix, lambda *_: write_frames(folder, "img ({}).png")
    )(path, FRAMES)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(fpinv.InputError) as error:
        fpinv.load(folder)
    assert name in str(error.value)


def test_absurd_headers_and_pickles_are_refused(folder):
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("frames", (16, 10**6, 10**6), "f4", chunks=(1, 64, 64))
    np.save(folder / "b.npy", np.array([{}]), allow_pickle=True)
    with (folder / "c.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (16, 10**6, 10**6)}
        )
    for name in ("a.h5", "b.npy", "c.npy"):
        with pytest.raises(fpinv.InputError, match=name):
            fpinv.load(folder / name)


def test_a_single_picture_s_absurd_header_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", FRAMES[0], metadata=None, compression="zlib")
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            tiff.pages[0].tags[tag].overwrite(60_000)
    (tmp_path / "a.pgm").write_bytes(b"P5 12000 12000 255 ")
    for name in ("a.tif", "a.pgm"):
        with pytest.raises(fpinv.InputError, match="claims an array"):
            fpinv.simulate(tmp_path / name, "faces")


def test_tensors_are_welcome():
    assert np.array_equal(fpinv.load(torch.tensor(FRAMES / 1.0, requires_grad=True), SETUP).frames, FRAMES)


def with_frames(**keys):
    return SETUP | {"frames": {"values": "intensity", **keys}}


@pytest.mark.parametrize(
    "names",
    [
        ["t9", "t9.75", "t10", "t10.05", "t10.25", "t10.5"],
        ["led_-10", "led_-3", "led_0", "led_+1", "led_2"],
        ["ky-2_kx-1", "ky-2_kx1", "ky-1_kx-1", "ky0_kx0", "ky1_kx-2", "ky1_kx-1"],
        ["img-1", "img-2", "img-10"],
        ["img--2", "img--1", "img-0", "img-1"],
        ["2024-03-05_1-2", "2024-03-05_1-10", "2024-03-05_2-1"],
        ["r1.1", "r1.2", "r1.10", "r2.1"],
        ["12.9.59", "12.10.00", "12.10.01"],
        ["(-1.5,-2)", "(-1.5,2)", "(-0.5,-2)", "(0.5,0)"],
        ["a", "A2", "a10", "b1"],
    ],
    ids=lambda names: names[0],
)
def test_numbers_are_sorted_by_their_values(names):
    files = [Path(f"{name}.tif") for name in names]
    assert natural_order(files[::-1]) == files


def test_signed_and_decimal_names_are_one_series(folder):
    for frame, (y, x) in zip(FRAMES, np.ndindex(4, 4), strict=True):
        Image.fromarray(frame).save(folder / f"ky{y - 2}_kx{(x - 1) / 4:g}.tif")
    assert np.array_equal(fpinv.load(folder).frames, FRAMES)


def test_grey_frames_saved_as_deep_colour_keep_their_counts(folder):
    for number, frame in enumerate(FRAMES):
        (folder / f"{number}.png").write_bytes(imagecodecs.png_encode(np.dstack([frame] * 3)))
    assert np.array_equal(fpinv.load(folder).frames, FRAMES)


def test_a_jpeg_tiff(folder):
    frames = np.broadcast_to(np.arange(0, 256, 16, np.uint8)[:, None, None], (16, 16, 24))
    tifffile.imwrite(folder / "a.tif", frames, compression="jpeg")
    assert np.allclose(fpinv.load(folder).frames, frames, atol=1)


@pytest.mark.parametrize(
    ("name", "white", "dtype"),
    [
        ("a.tif", 255, "f4"),
        ("a.tif", 1, "f4"),
        ("a.png", 4095, "u2"),
        ("a.png", 65535, "u2"),
        ("a.png", 255, "u2"),
        ("a.pgm", 65535, ">u2"),
        ("a.pgm", 1000, ">u2"),
        ("a.npy", 255, "i8"),
    ],
)
def test_a_photograph_s_white_does_not_depend_on_its_type(tmp_path, name, white, dtype):
    picture, path = samples.photographs(32)["cat"], tmp_path / name
    pixels = (picture if white == 1 else np.round(white * picture)).astype(dtype)
    {
        ".tif": tifffile.imwrite,
        ".npy": np.save,
        ".png": lambda *_: Image.fromarray(pixels).save(path),
        ".pgm": lambda *_: path.write_bytes(b"P5 32 32 %d\n" % white + pixels.tobytes()),
    }[path.suffix](path, pixels)
    assert np.allclose(read_photograph(path), picture, atol=1e-3)
    assert np.allclose(fpinv.simulate(path, SMALL_CAMERAS).truth, picture, atol=1e-3)


def test_compare_takes_counts_for_what_they_are():
    picture = samples.photographs(32)["cat"]
    table = fpinv.compare({"unit": picture, "counts": 255 * picture}, ["iera"], ratios=[1], noises=[])
    assert np.allclose(table.truths["counts"], picture)


def test_values_with_a_unit_are_not_brightened(tmp_path):
    Image.fromarray(FRAMES[0]).save(tmp_path / "phase.png")
    tifffile.imwrite(tmp_path / "start.tif", FRAMES[0].astype("f4"))
    assert np.allclose(read_image(tmp_path / "phase.png"), FRAMES[0] / 65535)
    assert np.array_equal(read_image(tmp_path / "start.tif"), FRAMES[0])


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_a_photograph_stands_upright_and_a_frame_stays_as_stored(tmp_path, suffix):
    stored, path, exif = Image.fromarray((FRAMES[0] // 16).astype("u1")), tmp_path / f"a.{suffix}", Image.Exif()
    for exif[0x0112] in range(1, 9):
        stored.save(path, exif=exif)
        with path.open("rb") as file, Image.open(file) as image:
            assert np.allclose(255 * read_photograph(path), ImageOps.exif_transpose(image), atol=1e-3)
        assert open_file(path).shape == FRAMES[0].shape


@pytest.mark.parametrize("setup", [microscope_setup(7), SMALL_CAMERAS], ids=["microscope", "cameras"])
def test_a_cube_s_brightness_tells_its_axes(setup):
    frames = lit_frames(setup, (read_setup(setup).frame_count,) * 2)
    frames[:, ::2] *= 0.2  # a specimen of stripes
    frames[np.random.default_rng(1).random(frames.shape) < 0.9] = np.nan
    for stored in (frames, np.moveaxis(frames, 0, 2)):
        assert np.array_equal(fpinv.load(stored, setup).frames, frames, equal_nan=True)


def test_a_cube_that_does_not_tell_is_asked_about(folder):
    cube = np.random.default_rng(0).random((16, 16, 16), np.float32)
    with pytest.raises(fpinv.InputError, match=r"frames\.frame_axis"):
        fpinv.load(cube, SETUP)
    assert np.array_equal(fpinv.load(cube, with_frames(frame_axis="first")).frames, cube)
    assert np.array_equal(fpinv.load(cube, with_frames(frame_axis="last")).frames, np.moveaxis(cube, 2, 0))
    tifffile.imwrite(folder / "a.tif", cube, imagej=True)
    assert np.array_equal(fpinv.load(folder).frames, cube)


def test_a_short_stack_is_not_turned_to_fit():
    with pytest.raises(fpinv.InputError, match="if none is missing"):
        fpinv.load(lit_frames(microscope_setup(7), (49, 49))[:40], microscope_setup(7))


def test_a_grid_s_axes_are_known_by_their_lengths():
    setup, frames = read_setup(SETUP).changed(leds={"grid": [3, 5]}), FRAMES[:15]
    as_matlab_reshapes = np.moveaxis(frames, 0, 2).reshape(12, 18, 5, 3, order="F")
    assert np.array_equal(fpinv.load(as_matlab_reshapes, setup).frames, frames)


@pytest.mark.parametrize("axes", ["ZCYX", "CZYX", "runs", "files"])
def test_three_colours_in_any_order(folder, axes):
    colours = np.stack([FRAMES, FRAMES // 2, FRAMES // 3])
    setup = read_setup(SETUP).changed(optics={"wavelength_nm": [630, 530, 470]})
    if axes == "files":
        for name, run in zip("rgb", colours, strict=True):
            np.save(folder / f"{name}.npy", run)
        setup = setup.changed(frames={"files": ["r.npy", "g.npy", "b.npy"]})
    elif axes == "runs":
        tifffile.imwrite(folder / "a.tif", np.concatenate(colours))
    else:
        stored = colours if axes == "CZYX" else colours.swapaxes(0, 1)
        tifffile.imwrite(folder / "a.ome.tif", stored, photometric="minisblack", metadata={"axes": axes})
    assert np.array_equal(fpinv.load(folder, setup).stored(), colours)


def test_times_are_not_taken_for_colours(folder):
    times = np.stack([FRAMES] * 3, 1)
    tifffile.imwrite(folder / "a.ome.tif", times, photometric="minisblack", metadata={"axes": "ZTYX"})
    assert open_file(folder / "a.ome.tif").axes == "ZTYX"
    with pytest.raises(fpinv.InputError, match="holds 3 times"):
        fpinv.load(folder)


def test_micro_manager_s_axes_are_reachable(data):
    source = open_file(data / "formats/ndtiffv3.0_test/ndtiffv3.0_test_NDTiffStack.tif")
    assert set(source.axes) >= set("TYX")
    assert source.read().shape == source.shape


@pytest.mark.parametrize("values", ["amplitude", "intensity"])
def test_a_camera_s_offset_is_found_whatever_type_holds_the_counts(values):
    setup = SMALL_CAMERAS | {"frames": {"values": values}}
    exact = fpinv.simulate(samples.photographs(32)["cat"], setup)
    counts = 4000 * exact.frames + np.random.default_rng(0).normal(100, 1, exact.frames.shape)
    integers, floats, averaged = (
        fpinv.solve(fpinv.load(each, setup), "tv", steps=30)
        for each in (counts.round().astype("u2"), counts.round().astype("f4"), counts)
    )
    assert np.array_equal(floats.field, integers.field)
    assert averaged.dark_level == pytest.approx(100, abs=1.5)
    assert psnr(averaged.amplitude / 4000 ** (1 if values == "amplitude" else 0.5), exact.truth) > 35
    assert fpinv.solve(exact, "tv", steps=1).dark_level == 0


def test_a_missing_part_is_never_filled_with_zeros(folder):
    names = write_linked_ome(folder, FRAMES)
    (folder / names[5]).unlink()
    for path in (folder, folder / names[0]):
        with pytest.raises(fpinv.InputError, match="1 of its 16 images are missing"):
            fpinv.load(path)
    for fill in (0, np.nan):
        with h5py.File(folder / f"{fill}.h5", "w") as file:
            file.create_dataset("a", FRAMES.shape, "f4", chunks=(1, 12, 18), fillvalue=fill)[:15] = FRAMES[:15]
    with pytest.raises(fpinv.InputError, match="never written"):
        fpinv.load(folder / "0.h5")
    assert np.isnan(fpinv.load(folder / "nan.h5").frames[15]).all()


@pytest.mark.parametrize("name", ["scan.tif", "darkfield_scan.tif", "result.tif", "phase.npy", "darkfield_{}.tif"])
def test_the_frames_are_found_by_their_count_and_not_their_name(folder, name):
    if "{}" in name:
        write_frames(folder, name)
    else:
        (np.save if name.endswith(".npy") else tifffile.imwrite)(folder / name, FRAMES)
    tifffile.imwrite(folder / "preview.tif", FRAMES[0])
    tifffile.imwrite(folder / "flats.tif", FRAMES[:5])
    np.save(folder / "positions.npy", SINES)
    savemat(folder / "notes.mat", {"text": "hello"})
    capture = fpinv.load(folder)
    assert np.array_equal(capture.frames, FRAMES)
    assert not capture.notes


def test_frames_that_are_named_unalike_are_taken_together(folder):
    for letter, frame in zip("abcdefghijklmnop", FRAMES, strict=True):
        Image.fromarray(frame).save(folder / f"{letter}.png")
    assert np.array_equal(fpinv.load(folder).frames, FRAMES)


def test_a_preview_never_completes_a_short_stack(folder):
    tifffile.imwrite(folder / "a.tif", FRAMES[:15])
    tifffile.imwrite(folder / "preview.tif", FRAMES[15])
    with pytest.raises(fpinv.InputError, match=r"a\.tif: holds 15 frames"):
        fpinv.load(folder)


def test_a_larger_series_that_is_passed_over_is_named(folder):
    write_frames(folder, "full{}.tif", FRAMES[:15].astype("f4"))
    write_frames(folder, "small{}.png", FRAMES[:, :8, :8])
    assert "full1.tif was passed over" in fpinv.load(folder).notes[0]


def test_the_setup_can_say_which_files_are_frames(folder):
    write_frames(folder, "[a] {}.tif")
    write_frames(folder, "bright{}.png", FRAMES[12:])
    write_frames(folder, "blank{}.png", FRAMES[:12])
    np.save(folder / "[b].npy", FRAMES // 2)
    with pytest.raises(fpinv.InputError, match=r"two sets of frames.*frames\.files"):
        fpinv.load(folder)
    assert np.array_equal(fpinv.load(folder, with_frames(files="*.tif")).frames, FRAMES)
    assert np.array_equal(fpinv.load(folder, with_frames(files="[b].npy")).frames, FRAMES // 2)
    in_turn = fpinv.load(folder, with_frames(files=["bright*", "blank*"]))
    assert np.array_equal(in_turn.frames, np.roll(FRAMES, 4, 0))
    assert np.allclose(fpinv.load(folder, with_frames(dark_file=str(folder / "[b].npy"))).dark, (FRAMES // 2).mean(0))
    with pytest.raises(fpinv.InputError, match=r"no frames named '\*\.bmp'"):
        fpinv.load(folder, with_frames(files="*.bmp"))


@pytest.mark.parametrize("name", ["dark.mat", "dark.tif", "darks", "darks/1.png"])
def test_dark_frames(tmp_path, name):
    (tmp_path / "darks").mkdir()
    write_frames(tmp_path / "darks", "{}.png", FRAMES[:3])
    savemat(tmp_path / "dark.mat", {"dark": np.moveaxis(FRAMES[:3], 0, 2)})
    tifffile.imwrite(tmp_path / "dark.tif", FRAMES[:3], photometric="minisblack")
    dark = fpinv.load(FRAMES, with_frames(dark_file=str(tmp_path / name))).dark
    assert np.allclose(dark, FRAMES[: 1 if name.endswith("png") else 3].mean(0))


def test_a_setup_beside_a_linked_folder(folder, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (folder / "link").symlink_to(write_frames(tmp_path / "elsewhere"))
    assert np.array_equal(fpinv.load(folder / "link").frames, FRAMES)


def test_the_thyroid_files_of_fpm_inr(tmp_path):
    frames = np.random.default_rng(0).integers(0, 255, (12, 18, 225), np.uint8)
    for name in ("Thyroid_g_1024.mat", "other_g.mat"):
        savemat(tmp_path / name, {"I": frames})
    capture = fpinv.load(tmp_path / "Thyroid_g_1024.mat")
    lens, leds = capture.setup.microscope
    assert (lens.wavelength_nm, lens.na, lens.sample_pixel_um) == pytest.approx((522.6, 0.4, 0.275))
    assert np.allclose(leds.directions()[113], [4 / np.hypot(4, 66), 0])
    assert np.array_equal(capture.frames, np.moveaxis(frames, 2, 0))
    with pytest.raises(fpinv.InputError, match=r"no setup\.toml"):
        fpinv.load(tmp_path / "other_g.mat")


def write_waller(folder, lit, key="sequence"):
    """`lit` has each frame's LEDs, as (index, colour, level)."""
    metadata = {
        "objective": {"na": 0.055, "mag": 4},
        "system": {"mag": 0.5},
        "camera": {"pixel_size_um": 6.5},
        "illumination": {
            "spectrum": {"center_r_um": 0.63, "center_g_um": 0.53, "center_b_um": 0.47},
            "state_list": {"design": SINES.tolist(), "calibrated": None},
        },
    }
    states = [
        {
            "illumination": {
                key: [[{"index": led, "value": {"r": 0, "g": 0, "b": 0, hue: level}}] for led, hue, level in leds]
            }
        }
        for leds in lit
    ]
    (folder / "fpm.json").write_text(json.dumps({"metadata": metadata, "frame_state_list": states}))
    tifffile.imwrite(folder / "fpm.tif", np.resize(FRAMES, (len(lit), 12, 18)))
    for name in ("background.tif", "dark_current.tif"):
        tifffile.imwrite(folder / name, FRAMES[:1] // 100)


def test_the_waller_lab_s_tiff_with_json(tmp_path):
    write_waller(tmp_path, [[(15 - led, "r", 255)] for led in range(16)])
    capture = fpinv.load(tmp_path)
    lens, leds = capture.setup.microscope
    assert (lens.wavelength_nm, lens.na, lens.sample_pixel_um) == pytest.approx((630, 0.055, 3.25))
    assert (leds.patterns, leds.brightness) == (None, None)
    assert np.allclose(leds.directions(), SINES[::-1])
    assert np.array_equal(capture.frames, FRAMES)
    assert np.array_equal(capture.dark, FRAMES[0] // 100)
    assert fpinv.load(tmp_path, {"frames": {"dark_counts": 5}}).dark is None


def test_the_waller_lab_s_multiplexed_and_colour_sets(tmp_path):
    write_waller(tmp_path, [[(led, "g", 200), (led + 8, "g", 100)] for led in range(8)] + [[]], "states")
    setup = fpinv.load(tmp_path / "fpm.tif").setup
    assert np.allclose(setup.leds.directions()[setup.leds.patterns[3]], SINES[[3, 11]])
    assert (setup.leds.brightness[:2], setup.frames.skip) == ([1, 0.5], [8])
    write_waller(tmp_path, [[(led, colour, 255)] for colour in "rgb" for led in range(16)])
    capture = fpinv.load(tmp_path)
    assert (capture.setup.optics.wavelength_nm, capture.frames.shape) == ((630, 530, 470), (16, 12, 18, 3))
    write_waller(tmp_path, [[(led, colour, 255)] for led in range(16) for colour in "rgb"])
    with pytest.raises(fpinv.InputError, match="mixes colours"):
        fpinv.load(tmp_path)


def test_a_header_of_endless_frames_is_refused_at_once(folder):
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("frames", (10**8, 1, 2), "u1", chunks=(1, 1, 2))
    started = time.process_time()
    for data, setup in ((folder / "a.h5", SETUP), (FRAMES, with_frames(dark_file=str(folder / "a.h5")))):
        with pytest.raises(fpinv.InputError, match="100000000"):
            fpinv.load(data, setup)
    assert time.process_time() - started < 1


def test_imagej_s_large_stacks_stay_in_their_file(folder, monkeypatch):
    monkeypatch.setattr(stacks, "IN_MEMORY_BYTES", 100)
    tifffile.imwrite(folder / "a.tif", FRAMES, imagej=True, truncate=True, byteorder=">")
    assert fpinv.load(folder).frames.file == folder / "a.tif"


@pytest.mark.parametrize("options", [{"compression": "lzw"}, {"imagej": True, "truncate": True}, {"ome": True}])
def test_a_tiff_that_lost_its_later_pages_is_said_to_be_cut_off(folder, options):
    tifffile.imwrite(path := folder / "a.tif", FRAMES, **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(fpinv.InputError, match=r"a\.tif.*cut off"):
        fpinv.load(folder)


def test_an_empty_setup_is_not_said_to_be_absent(folder):
    (write_frames(folder) / "setup.toml").write_text("")
    with pytest.raises(fpinv.InputError, match="frames is missing"):
        fpinv.load(folder)

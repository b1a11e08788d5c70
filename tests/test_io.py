"""Files as labs and people really save them."""

import h5py
import numpy as np
import pytest
import tifffile
import tomli_w
import torch
from conftest import microscope_setup
from PIL import Image
from scipy.io import savemat

import fpinv
from benchmarks import literal
from fpinv.io import stacks
from fpinv.io.ome import write_ome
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
        file.update({name: np.atleast_2d(value).T for name, value in variables.items()})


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


def test_a_large_image_becomes_a_tiled_pyramid(tmp_path):
    field = np.random.default_rng(0).random((2101, 1300), np.float32)
    write_ome(tmp_path / "a.ome.tif", field, np.abs, 0.25)
    with tifffile.TiffFile(tmp_path / "a.ome.tif") as tiff:
        levels = [level.asarray() for level in tiff.series[0].levels]
        assert tiff.pages[0].is_tiled
        assert 'PhysicalSizeX="0.25"' in tiff.ome_metadata
    assert np.array_equal(levels[0], field)
    assert np.allclose(levels[2], field[:2100].reshape(525, 4, 325, 4).mean((1, 3)), atol=1e-6)

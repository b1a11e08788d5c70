"""Results that open right: their images, their metadata and their pictures."""

import io
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from conftest import summary
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text
from PIL import Image

import fpinv
from fpinv import api
from fpinv.io import ome
from fpinv.io.zarr_writer import write_ome_zarr
from fpinv.report.figure import report_figure

STORED = Path(__file__).parent / "stored/v1"
WAVELENGTHS = [630, 530, 470]


@pytest.fixture(scope="module")
def mono():
    return fpinv.load_result(STORED / "calibrated.h5")


@pytest.fixture(scope="module")
def colour(mono):
    """Glass under an uneven white, with a red stain in one corner."""
    rows, columns = mono.field.shape
    amplitude = np.tile(np.float32([30, 50, 20]), (rows, columns, 1))
    amplitude[:10, :10, 1:] /= 2
    phase = np.linspace(0, [5, 6, 7], rows, dtype=np.float32)[:, None].repeat(columns, 1)
    stated = mono.setup.changed(optics={"wavelength_nm": WAVELENGTHS})
    return replace(
        mono,
        stored_field=amplitude * np.exp(1j * phase),
        calibration=replace(mono.calibration, stated=stated, channels=mono.calibration.channels * 3),
        fits=mono.fits * 3,
        maps={"phase": phase, "phase_deviation": phase / 100},
    )


def described(path):
    with tifffile.TiffFile(path) as tiff:
        return tiff.series[0].axes, tiff.pages[0].photometric, tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]


def overlapping_labels(figure):
    """Pairs of texts that meet, and texts that leave the figure or lie on a colour bar or a plot of another panel."""
    drawn, draw = {}, Text.draw
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", lambda text, renderer: drawn.update({text: renderer}) or draw(text, renderer))
        FigureCanvasAgg(figure).draw()
    texts = [text for text in drawn if text.get_visible() and text.get_text().strip()]
    boxes = [(text.get_text(), text.get_window_extent(drawn[text])) for text in texts]
    assert len(boxes) > 10
    found = [(a, b) for (a, one), (b, other) in combinations(boxes, 2) if one.overlaps(other)]
    found += [text for text, box in boxes if figure.bbox.count_contains(box.corners()) < 4]
    for axes in figure.axes:
        own = set(axes.findobj(Text))
        found += [
            name for text, (name, box) in zip(texts, boxes, strict=True) if text not in own and box.overlaps(axes.bbox)
        ]
    return found


def test_a_colour_result_s_files(colour, tmp_path, plain_report):
    colour.save(tmp_path, optical_path=True, refocus_um=[0, 5])
    phase = np.moveaxis(colour.maps["phase"], 2, 0)
    assert np.array_equal(tifffile.imread(tmp_path / "amplitude.ome.tif"), colour.amplitude)
    assert np.array_equal(tifffile.imread(tmp_path / "phase.ome.tif"), phase)
    assert np.array_equal(tifffile.imread(tmp_path / "phase-deviation.ome.tif"), phase / 100)
    path = tifffile.imread(tmp_path / "optical-path.ome.tif")
    assert np.allclose(path[:, -1, 0], np.multiply([5, 6, 7], WAVELENGTHS) / (2 * np.pi))

    axes, photometric, image = described(tmp_path / "phase.ome.tif")
    assert (axes, photometric, image["Description"]) == (
        "CYX",
        tifffile.PHOTOMETRIC.MINISBLACK,
        "phase; the unit is rad",
    )
    channels = [(channel["Name"], channel["EmissionWavelength"]) for channel in image["Pixels"]["Channel"]]
    assert channels == [(f"phase (rad) at {length} nm", length) for length in WAVELENGTHS]
    assert described(tmp_path / "z-stack.ome.tif")[:2] == ("ZCYX", tifffile.PHOTOMETRIC.MINISBLACK)
    assert np.allclose(tifffile.imread(tmp_path / "z-stack.ome.tif")[0, 4], np.angle(colour.field[..., 1]), atol=1e-3)


@pytest.mark.parametrize("order", [1, -1], ids=["red first", "blue first"])
def test_a_slide_s_picture_has_white_glass(colour, tmp_path, plain_report, order):
    stated = colour.setup.changed(optics={"wavelength_nm": WAVELENGTHS[::order]})
    calibration = replace(colour.calibration, stated=stated)
    replace(colour, stored_field=colour.field[..., ::order], calibration=calibration).save(tmp_path)
    picture = np.asarray(Image.open(tmp_path / "colour.png"))
    assert np.array_equal(tifffile.imread(tmp_path / "colour.ome.tif"), picture)
    assert (picture.dtype, picture[-1, -1].tolist(), picture[0, 0].tolist()) == ("u1", [250] * 3, [250, 134, 134])


def test_zarr_takes_the_place_of_tiff_and_is_replaced_like_any_file(colour, mono, tmp_path, plain_report):
    colour.save(tmp_path)
    for _ in range(2):
        colour.save(tmp_path, overwrite=True, zarr=True)
    assert not list(tmp_path.glob("*.tif"))
    phase = zarr.open_group(tmp_path / "phase.ome.zarr", mode="r")
    assert np.array_equal(phase["0"], np.moveaxis(colour.maps["phase"], 2, 0))
    assert np.array_equal(zarr.open_array(tmp_path / "amplitude.ome.zarr/0"), np.moveaxis(colour.amplitude, 2, 0))
    scale = phase.attrs["multiscales"][0]["datasets"][0]["coordinateTransformations"][0]["scale"]
    assert scale == [1, colour.pixel_um, colour.pixel_um]
    assert [channel["window"]["max"] for channel in phase.attrs["omero"]["channels"]] == [5, 6, 7]

    (tmp_path / "phase.ome.zarr/my labels").write_text("mine")
    with pytest.raises(fpinv.InputError, match=r"phase\.ome\.zarr: has changed"):
        mono.save(tmp_path, overwrite=True, zarr=True)
    mono.save(tmp_path, overwrite=True)
    assert [path.name for path in tmp_path.glob("*.zarr")] == ["phase.ome.zarr"]


def test_a_large_image_becomes_a_tiled_pyramid(tmp_path):
    fields = np.random.default_rng(0).random((2, 2101, 520), np.float32)
    lengths = {"T": 2, "Y": 2101, "X": 520}
    image = ome.Image("a", "rad", lengths, lambda: map(ome.Plane, fields), [ome.Channel("a")], 0.25)
    ome.write_ome_tiff(tmp_path / "a.ome.tif", image)
    write_ome_zarr(tmp_path / "a.ome.zarr", image)
    with tifffile.TiffFile(tmp_path / "a.ome.tif") as tiff:
        levels = [level.asarray() for level in tiff.series[0].levels]
        assert tiff.pages[0].is_tiled
        assert 'PhysicalSizeX="0.25"' in tiff.ome_metadata
    assert np.array_equal(levels[0], fields)
    assert np.allclose(levels[2], fields[:, :2100].reshape(2, 525, 4, 130, 4).mean((2, 4)), atol=1e-6)
    for number, level in enumerate(levels):
        assert np.array_equal(zarr.open_array(tmp_path / f"a.ome.zarr/{number}")[:, 0], level)


def test_no_label_of_a_report_overlaps_another(mono, colour):
    cameras, notes = fpinv.load_result(STORED / "cameras.h5"), ("a $long$ NOTE, " * 25, *"abcdefgh")
    tiny = {"amplitude_deviation": 1.2345e-5 * mono.amplitude[:, :24], "phase_deviation": mono.phase[:, :24]}
    awkward = [
        replace(cameras, losses=1.234e-7 * cameras.losses, run=replace(cameras.run, name="WIDE/" * 30)),
        replace(mono, stored_field=1e4 * mono.field[:, :24], maps=tiny, findings={"verdict": "failed"}, notes=notes),
        replace(colour, losses=-1e-7 * mono.losses),
    ]
    figures = [report_figure(result) for result in awkward]
    assert [overlapping_labels(figure) for figure in figures] == [[]] * 3
    assert figures[1].texts[0].get_text() == "verdict: failed"
    assert {"amplitude's deviation", "phase's deviation (rad)"} < {axes.get_title() for axes in figures[1].axes}


def test_a_notebook_gets_a_line_and_a_picture(mono, slide, grey):
    assert repr(slide) == "<Capture frames: 49 frames of 32 x 32, float32>"
    assert repr(mono).startswith("<Result of ") and len(repr(mono)) < 100
    assert all(np.ptp(Image.open(io.BytesIO(each._repr_png_()))) == 255 for each in (mono, slide, grey))


def test_a_failed_verdict_comes_first_and_fails_the_command(run, saved, monkeypatch, plain_report):
    finish = api._finish
    monkeypatch.setattr(api, "_finish", lambda *given: replace(finish(*given), findings={"verdict": verdict}))
    quick, verdict = ("--prior", "none", "--steps", 1, "--no-calibrate"), "doubtful"
    assert run("solve", "grey", *quick, "-o", "doubtful").startswith("verdict     doubtful\n")
    verdict = "failed"
    for _ in range(2):  # the second keeps what the first saved
        assert 'and 1 more: the verdict is "failed"' in run("solve", "grey", "slide", *quick, "-o", "out", fails=True)
    assert summary(saved / "out/grey")["verdict"] == "failed"

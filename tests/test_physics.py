"""The tuned physics against the literal equations, and against itself."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import microscope_setup
from hypothesis import given, settings
from hypothesis import strategies as st

import fpinv
from benchmarks import literal
from fpinv.physics import fourier, pupil
from fpinv.physics.cameras import camera_misfit, camera_noise, camera_optics
from fpinv.physics.detector import Detector, pixel_apertures
from fpinv.physics.leds import Edge, Grids, MicroscopeModel
from fpinv.physics.misfit import Measurements, Misfit, amplitude, cosines, poisson
from fpinv.physics.optics import resample, to_image, to_spectrum
from fpinv.physics.pupil import MODES, pupils
from fpinv.physics.specimen import Specimen, transmission
from fpinv.priors.coupled import CoupledVariation, variation
from fpinv.priors.tv import RoundedVariation
from fpinv.setup import Cameras, Setup

CPU = torch.device("cpu")
quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)


def relative(found, expected):
    return float(torch.linalg.norm(torch.as_tensor(found - expected)) / torch.linalg.norm(torch.as_tensor(expected)))


def microscope(**leds):
    setup = Setup.of(microscope_setup(3, **leds)).changed(optics={"defocus_um": 80, "aberration_rad": [0.2, 0, -0.3]})
    return MicroscopeModel.of(setup, CPU)


@pytest.fixture(params=[False, True], ids=["by FFT", "by sums"])
def either_transform(request, monkeypatch):
    monkeypatch.setattr("fpinv.physics.misfit.pays", lambda *_: request.param)


@pytest.mark.usefixtures("either_transform")
@quick
@given(
    shape=st.tuples(st.integers(9, 40), st.integers(9, 40)),
    grid=st.tuples(st.integers(1, 5), st.integers(1, 5)),
    aperture=st.floats(4, 30),
    ratio=st.sampled_from([0.05, 0.3, 1.0]),
    channels=st.sampled_from([1, 3]),
)
def test_camera_loss_and_gradient_equal_the_literal_equation(shape, grid, aperture, ratio, channels):
    torch.manual_seed(0)
    masks = torch.from_numpy(literal.camera_masks(shape, grid, aperture, 0.7))
    image = torch.rand(2, channels, *shape, dtype=torch.float64, requires_grad=True)
    measured = torch.rand(2, channels, *masks.shape)
    kept = torch.rand(2, 1, *masks.shape) < ratio
    fields = torch.fft.ifft2(masks * torch.fft.fft2(image)[:, :, None])
    expected = (kept * (fields.abs() - measured) ** 2).sum((1, 2, 3, 4)) / 2

    single = image.detach().float().requires_grad_()
    loss = camera_misfit(Cameras(grid=grid, aperture_px=aperture, overlap=0.7), measured.where(kept, torch.nan))(single)
    assert relative(loss.detach(), expected.detach()) < 1e-5
    assert relative(torch.autograd.grad(loss.sum(), single)[0], torch.autograd.grad(expected.sum(), image)[0]) < 1e-3


@pytest.mark.parametrize("size", [(32, 32), (25, 38)])
@pytest.mark.parametrize("edge", [Edge.SHARP, Edge.SHARP_ON_WHOLE_BINS])
def test_microscope_frames_equal_the_literal_equation(size, edge):
    random = np.random.default_rng(0)
    field = random.normal(size=(3 * size[0], 3 * size[1], 2)) @ [1, 1j]
    flaws = {"offset_mm": (0.7, -1.1), "rotation_deg": 4}
    expected = literal.Microscope(
        grid=5, upsample=3, defocus_um=200, astigmatism=0.9, whole_bins=edge != Edge.SHARP, **flaws
    ).frames(field)
    turned = np.exp(-1j * np.radians(4)) * complex(*flaws["offset_mm"])  # ours offsets first, and then turns
    setup = Setup.of(microscope_setup(5, offset_mm=[turned.real, turned.imag], rotation_deg=4))
    setup = setup.changed(optics={"defocus_um": 200, "aberration_rad": [0, 0, 0.9 / 6**0.5]})
    ours = replace(MicroscopeModel.of(setup, CPU), edge=edge)
    frames = ours.optics(Grids(size, size, field.shape)).intensities(torch.from_numpy(field).cfloat()[None, None])
    assert relative(frames[0, 0].numpy(), expected) < 1e-4


def test_a_plane_wave_is_seen_only_through_the_led_that_matches_it():
    grids = Grids((32, 32), (32, 32), (128, 128))
    ours = MicroscopeModel.of(Setup.of(microscope_setup(3, pitch_mm=25)), CPU)
    cycles = round(float(ours.sines[0, 5, 0]) * ours.cycles_per_sine * 32)
    wave = torch.exp(2j * torch.pi * cycles * torch.arange(128) / 128).expand(1, 1, 128, 128)
    assert ours.optics(grids).intensities(wave).mean((3, 4)).flatten().tolist() == pytest.approx(
        [0] * 5 + [1] + [0] * 3, abs=1e-5
    )


OPERATORS = {
    "cameras": lambda: camera_optics(Cameras(grid=(3, 4), aperture_px=13, overlap=0.5), (21, 30), CPU),
    "microscope": lambda: microscope().optics(Grids((16, 21), (16, 21), (48, 63))),
    "large windows": lambda: microscope().optics(Grids((60, 52), (128, 128), (256, 256))),
    "with a margin": lambda: microscope().optics(Grids((16, 21), (24, 30), (48, 60))),
    "multiplexed": lambda: microscope(patterns=[[0, 4], [1], [2, 5, 8]]).optics(Grids((16, 16), (20, 20), (60, 60))),
}


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize("name", OPERATORS)
def test_adjoint(name, sampled):
    optics = OPERATORS[name]()
    pixels = torch.randint(optics.frame[0] * optics.frame[1], (2, 1, optics.pupils.shape[1], 40)) if sampled else None
    image = torch.randn(2, 1, *optics.shape, dtype=torch.float32 if optics.real else torch.complex64)
    fields = optics.forward(image, pixels)
    other = torch.randn_like(fields) + fields / fields.std()
    left, right = (fields * other.conj()).sum().real, (image * optics.adjoint(other, pixels).conj()).sum().real
    assert float(left) == pytest.approx(float(right), rel=1e-4)


@pytest.mark.usefixtures("either_transform")
@pytest.mark.parametrize("likelihood", [amplitude, poisson])
@pytest.mark.parametrize("ratio", [0.2, 1.0])
@pytest.mark.parametrize("name", list(OPERATORS)[1:])
def test_hand_written_gradients_equal_autograd(name, ratio, likelihood):
    optics = OPERATORS[name]()
    image = (1 + 2 * torch.randn(2, 1, *optics.shape, dtype=torch.complex64)).requires_grad_()
    optics = replace(optics, pupils=optics.pupils.requires_grad_())
    background = torch.rand(2, optics.frames, 1, requires_grad=True)
    measured = torch.rand(2, 1, optics.frames, *optics.frame) + 0.1
    kept = torch.rand_like(measured) < ratio
    intensity = optics.intensities(image) + background[:, None, :, None]
    if likelihood is amplitude:
        terms = (intensity.sqrt() - measured) ** 2 / 2
    else:
        terms = (intensity - measured**2 - measured**2 * (intensity / measured**2).log()) / 4
    loss = Misfit(
        optics,
        Measurements.of(measured.where(kept, torch.nan), gather=optics.detector.mix is None),
        background,
        likelihood,
    )(image)
    weights, leaves = torch.tensor([1.0, 3.0]), (image, optics.pupils, background)
    expected = torch.autograd.grad((terms * kept).sum((1, 2, 3, 4)) @ weights, leaves)
    for found, truth in zip(torch.autograd.grad(loss @ weights, leaves), expected, strict=True):
        assert relative(found, truth) < 1e-4


@pytest.mark.parametrize("binned", [3, 6], ids=["summed", "aliased"])
def test_pixels_sum_the_light_over_their_area(binned):
    field = np.random.default_rng(0).normal(size=(72, 72, 2)) @ [1, 1j]
    fine = literal.Microscope(grid=3, upsample=1, pixel_um=3.25 / 3, whole_bins=False).frames(field)
    cycles = np.sinc(np.fft.fftfreq(72) * binned)
    expected = np.fft.ifft2(np.fft.fft2(fine) * cycles[:, None] * cycles).real[:, ::binned, ::binned]
    setup = Setup.of(microscope_setup(3)).changed(optics={"pixel_um": 6.5 * binned / 3, "pixel_fill": 1})
    assert relative(fpinv.simulate(field, setup, upsample=binned).frames, expected) < 1e-3


@pytest.mark.parametrize(("pixels", "period", "samples"), [(292, 320, 320), (250, 250, 360), (280, 336, 252)])
def test_a_wide_frame_s_pixels_read_only_the_samples_near_them(pixels, period, samples):
    fill, cycles = torch.tensor([0.9, 0.6]), np.fft.fftfreq(samples, 1 / samples)
    matrix, band = pixel_apertures(fill, pixels, period, samples)
    detector = Detector(None, (), matrix, matrix, (band, band))
    spectrum = np.fft.fft2(np.random.default_rng(0).normal(size=(2, 3, samples, samples)))
    spectrum *= np.hypot(cycles[:, None], cycles) < 0.4 * samples
    waves = np.exp(2j * np.pi * np.arange(pixels)[:, None] * cycles / period) / samples
    waves = (np.sinc(fill.numpy()[:, None, None] * cycles / period) * waves)[:, None]
    light = torch.from_numpy(1 + np.fft.ifft2(spectrum).real).float().view(2, 1, 3, -1)
    frames, steps = detector.read(light, slice(0, 3))
    assert len(band) > 4
    assert relative(frames.view(2, 3, pixels, pixels).numpy(), 1 + (waves @ spectrum @ waves.mT).real) < 1e-3
    slopes = torch.rand_like(frames)
    assert relative((detector.spread(slopes, slice(0, 3), steps) * light).sum(), (slopes * frames).sum()) < 1e-5


def test_the_detector_s_and_the_stray_light_s_gradients_equal_autograd():
    model = replace(microscope(patterns=[[0, 4], [1], [2, 4, 8]]), fill=torch.tensor([0.8]))
    optics = model.optics(model.grids((10, 12), (16, 16), (48, 48)))
    leaves = [
        each.detach().requires_grad_() for each in (optics.detector.mix, optics.detector.down, optics.detector.across)
    ]
    optics = replace(optics, detector=replace(optics.detector, mix=leaves[0], down=leaves[1], across=leaves[2]))
    image = (3 + torch.randn(1, 1, 48, 48, dtype=torch.complex64)).requires_grad_()
    stray, measured = torch.tensor([[[1.0, 0.1, 0.2, 0.1]] * 3], requires_grad=True), torch.rand(1, 1, 3, 10, 12)
    intensities = optics.intensities(image).flatten(3) + stray @ torch.kron(cosines(10, 2, CPU), cosines(12, 2, CPU))
    expected = torch.autograd.grad(((intensities.sqrt() - measured.flatten(3)) ** 2).sum() / 2, [image, stray, *leaves])
    found = torch.autograd.grad(Misfit(optics, Measurements.of(measured), stray)(image).sum(), [image, stray, *leaves])
    assert max(map(relative, found, expected)) < 1e-4


def test_the_coupled_prior_s_gradient_equals_finite_differences():
    planes, information = torch.rand(1, 2, 6, 8).double(), torch.rand(1, 3, 6, 5).double() + 1
    information[:, 2] /= 4
    prior = CoupledVariation(
        Specimen(planes, torch.rand(1, 2, 2).double(), torch.ones(1).double(), (3, 4), None, information)
    )

    def objective(modes):
        moved = planes + prior.change(modes)
        return variation(prior.specimen, moved), transmission(moved)

    assert torch.autograd.gradcheck(objective, [torch.randn_like(prior.modes).requires_grad_()], fast_mode=True)


def test_the_gradient_is_finite_where_the_field_is_zero():
    image = torch.zeros(1, 1, 16, 16, requires_grad=True)
    camera_misfit(Cameras(grid=(3, 3), aperture_px=6, overlap=0.5), torch.ones(1, 1, 9, 16, 16))(image).backward()
    assert image.grad.isfinite().all()


def test_the_spectral_gradient_is_the_gradient_s_spectrum():
    misfit = camera_misfit(Cameras(grid=(3, 3), aperture_px=9, overlap=0.5), torch.rand(1, 1, 9, 20, 23))
    image = torch.rand(1, 1, 20, 23, requires_grad=True)
    misfit(image).backward()
    assert relative(to_image(misfit.gradient(to_spectrum(image.detach()))[1]), image.grad) < 1e-4


def test_zernike_modes_are_orthonormal():
    line = torch.linspace(-1, 1, 601).expand(len(MODES), 1, -1)
    eye, inside = torch.eye(len(MODES)), line[0].T ** 2 + line[0] ** 2 < 0.9999
    modes = 10 * pupils(eye / 10, 0 * eye, torch.ones(len(MODES), 1), line, line, None).angle()[:, 0, inside]
    assert torch.allclose(modes @ modes.T / modes.shape[1], torch.eye(len(MODES)), atol=0.01)


def test_the_pupils_gradient_equals_finite_differences(monkeypatch):
    monkeypatch.setattr(pupil, "_monomials", lambda device, single=pupil._monomials: single(device).double())
    series = [size * torch.randn(2, len(MODES)) for size in (0.05, 0.002)]  # a larger apodisation meets its cap
    places = [2.2 * torch.rand(2, 3, length) - 1.1 for length in (4, 5)]
    arguments = [*series, 1 + torch.rand(2, 3), *places, torch.full((2, 1, 1), 3.0)]
    assert torch.autograd.gradcheck(pupils, [each.double().requires_grad_() for each in arguments], fast_mode=True)


def test_the_variation_s_gradient_equals_finite_differences():
    planes = torch.rand(2, 2, 3, 5, 6, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    assert torch.autograd.gradcheck(lambda each: RoundedVariation.apply(each, 0.1), [planes.requires_grad_()])


@quick
@given(shape=st.tuples(st.integers(4, 12), st.integers(4, 12)), more=st.tuples(st.integers(0, 9), st.integers(0, 9)))
def test_resampling_up_and_down_changes_nothing(shape, more):
    image = torch.randn(shape, dtype=torch.complex64)
    assert relative(resample(resample(image, (shape[0] + more[0], shape[1] + more[1])), shape), image) < 1e-5


@pytest.mark.parametrize("aperture", [14, 24], ids=["with twins", "cut off at the edge"])
@pytest.mark.parametrize("noise", [0.02, 0.1])
def test_noise_is_estimated_from_the_frames(pictures, aperture, noise):
    cameras = Cameras(grid=(9, 9), aperture_px=aperture, overlap=0.7)
    setup = {"frames": {"values": "amplitude"}, "cameras": cameras.model_dump()}
    capture = fpinv.simulate(pictures[1][:64, :64], setup, ratio=0.2, noise=noise)
    assert camera_noise(cameras, torch.from_numpy(capture.frames)[None]) == pytest.approx(noise, rel=0.08)


def test_simulation_follows_the_protocol(face):
    kept = ~np.isnan(face.frames)
    assert kept[..., 0].sum() == np.ceil(0.03 * 81 * 64**2)
    assert (kept == kept[..., :1]).all()
    expected = literal.camera_frames(face.truth[..., 1], literal.camera_masks((64, 64), (9, 9), 18.8, 0.702))
    assert np.nanmax(abs(face.frames[..., 1] - expected)) < 1e-5


@pytest.mark.parametrize("setup", ["faces", microscope_setup(3)], ids=["cameras", "microscope"])
def test_deepinv_physics(setup):
    physics = fpinv.to_deepinv(setup, (64, 64))
    image = torch.rand(1, 1, *physics.B.optics.shape).cfloat()
    assert abs(physics.B.adjointness_test(image)) < 1e-4 * physics.B.A(image).norm() * 64
    frames = fpinv.simulate(image[0, 0].real, setup).frames
    assert relative(physics(image)[0, 0].numpy(), frames**2 if setup == "faces" else frames) < 1e-4


def test_the_poisson_likelihood_takes_opposite_cameras_apart():
    masks = torch.from_numpy(literal.camera_masks((20, 20), (3, 3), 7, 0.7))
    image = torch.rand(1, 1, 20, 20, requires_grad=True)
    intensities = torch.fft.ifft2(masks * torch.fft.fft2(image)[:, :, None]).abs().square()
    counts = torch.poisson(20 * intensities.detach()) / 20
    expected = (intensities - counts * intensities.log()).sum() / 4
    loss = camera_misfit(Cameras(grid=(3, 3), aperture_px=7, overlap=0.7), counts.sqrt(), poisson)(image)
    assert relative(torch.autograd.grad(loss, image)[0], torch.autograd.grad(expected, image)[0]) < 1e-3


@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
@pytest.mark.parametrize("name", ["fft2", "ifft2"])
def test_a_transform_of_2048_on_two_threads_is_scaled_once(name, norm, two_threads):
    image = np.random.default_rng(0).random((2048, 2048), np.float32).astype(np.complex64)
    found = getattr(fourier, name)(torch.from_numpy(image), norm=norm)
    assert np.allclose(found[:2, :2], getattr(np.fft, name)(image, norm=norm)[:2, :2], rtol=1e-2, atol=0)

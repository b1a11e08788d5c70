"""The instruments' equations, written literally in float64. Nothing here is shared with the product."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import fft, ndimage, optimize


def camera_masks(shape, grid, aperture, overlap):
    """Each camera's disc over the whole uncentred spectrum: (frames, rows, columns)."""
    down, across = (fft.fftfreq(length, 1 / length) for length in shape)
    rows, columns = (np.round((np.arange(count) - (count - 1) / 2) * aperture * (1 - overlap)) for count in grid)
    return np.array(
        [(down[:, None] - y) ** 2 + (across - x) ** 2 <= (aperture / 2) ** 2 for y in rows for x in columns]
    )


def camera_frames(image, masks):
    """Amplitudes (frames, rows, columns) of a grey image."""
    return np.abs(fft.ifft2(masks * fft.fft2(image)))


@dataclass(frozen=True)
class Microscope:
    """The thesis's microscope, with a lab's flaws where they are set."""

    grid: int = 15
    pitch_mm: float = 6
    height_mm: float = 200
    wavelength_um: float = 0.53
    na: float = 0.055
    pixel_um: float = 3.25
    upsample: int = 4
    offset_mm: tuple = (0, 0)
    rotation_deg: float = 0
    defocus_um: float = 0
    astigmatism: float = 0
    whole_bins: bool = True

    def setup(self):
        """What its owner believes of it."""
        return {
            "frames": {"values": "intensity"},
            "optics": {
                "wavelength_nm": 1000 * self.wavelength_um,
                "na": self.na,
                "magnification": 2,
                "pixel_um": 2 * self.pixel_um,
            },
            "leds": {"height_mm": self.height_mm, "grid": [self.grid] * 2, "pitch_mm": self.pitch_mm},
        }

    def sines(self):
        """(LEDs, 2) as (x, y), row by row."""
        y, x = (np.indices((self.grid, self.grid)).reshape(2, -1) - (self.grid - 1) / 2) * self.pitch_mm
        place = (x + 1j * y) * np.exp(1j * np.radians(self.rotation_deg)) + complex(*self.offset_mm)
        return np.stack([place.real, place.imag], 1) / np.hypot(abs(place), self.height_mm)[:, None]

    def frames(self, field):
        """Intensities (LEDs, rows, columns) of a periodic field."""
        spectrum = fft.fft2(field, norm="forward")
        size = np.array(field.shape) // self.upsample
        per_sine = size * self.pixel_um / self.wavelength_um
        down, across = (np.round(fft.fftfreq(length, 1 / length)).astype(int) for length in size)
        frames = []
        for centre in self.sines()[:, ::-1] * per_sine:
            whole = np.round(centre).astype(int)
            rest = np.zeros(2) if self.whole_bins else centre - whole
            y, x = (down[:, None] - rest[0]) / per_sine[0], (across - rest[1]) / per_sine[1]
            pupil = x**2 + y**2 <= self.na**2
            if self.defocus_um or self.astigmatism:
                phase = 2 * np.pi * self.defocus_um / self.wavelength_um * np.sqrt(1 - pupil * (x**2 + y**2))
                pupil = pupil * np.exp(1j * (phase + self.astigmatism * (x**2 - y**2) / self.na**2))
            frames.append(
                abs(fft.ifft2(pupil * spectrum[np.ix_(down + whole[0], across + whole[1])], norm="forward")) ** 2
            )
        return np.array(frames)

    def passes(self, frames):
        """The field after each pass of sequential projections over square, periodic `frames`, from the axis out."""
        side, amplitudes = frames.shape[1], np.sqrt(frames, dtype=float)
        per_sine, first = side * self.pixel_um / self.wavelength_um, side * self.upsample // 2 - side // 2
        disc = np.hypot(*np.indices((side, side)) - side // 2) <= self.na * per_sine
        centres = np.round(self.sines() * per_sine).astype(int)
        order = np.argsort(np.hypot(*centres.T), kind="stable")
        spectrum = np.zeros((side * self.upsample,) * 2, complex)
        spectrum[first:, first:][:side, :side] = fft.fftshift(fft.fft2(amplitudes[order[0]], norm="forward"))
        while True:
            for index in order:
                window = spectrum[first + centres[index, 1] :, first + centres[index, 0] :][:side, :side]
                field = amplitudes[index] * np.exp(1j * np.angle(fft.ifft2(fft.ifftshift(window * disc))))
                window[disc] = fft.fftshift(fft.fft2(field, norm="forward"))[disc]
            yield fft.ifft2(fft.ifftshift(spectrum), norm="forward")


THESIS = Microscope().setup()


def peer_field(amplitude, phase, side):
    """The peers' test object from two images in [0, 1]."""
    a, b = (
        np.asarray(Image.fromarray(np.float32(image)).resize((side, side), Image.Resampling.LANCZOS)).clip(0, 1)
        for image in (amplitude, phase)
    )
    return (0.3 + 0.7 * a) * np.exp(1.5j * b.astype(float))


def cells(side, depth, random):
    """Clear, grainy domes of up to 40 pixels in radius and `depth` radians."""
    y, x = np.indices((side, side))
    thickness = np.zeros((side, side))
    for _ in range(side**2 // 9000):
        (row, column), radius = random.uniform(0, side, 2), random.uniform(12, 40)
        thickness = np.maximum(thickness, np.sqrt((radius**2 - (y - row) ** 2 - (x - column) ** 2).clip(0)) / 40)
    grain = ndimage.gaussian_filter(random.normal(size=(side, side)), 1.5) * (thickness > 0)
    return (1 - 0.1 * thickness) * np.exp(1j * (depth * ndimage.gaussian_filter(thickness, 1.2) + 0.53 * grain))


def counts(intensities, photons, random, stray=0.0, dark=0, read_noise=0.0):
    noisy = random.poisson(photons * intensities + stray) + dark + random.normal(0, read_noise, intensities.shape)
    return noisy.round().clip(0, 65535).astype(np.uint16)


def flawed(amplitude, phase, seed, side=128, photons=20_000, grid=15):
    """Counts and their true field: the middle of a wider scene, through a microscope as a lab has it.

    Seed 0 has every flaw positive; other seeds draw the signs.
    """
    random = np.random.default_rng(seed)
    sign = random.choice([-1, 1], 6) if seed else np.ones(6)
    microscope = Microscope(
        grid=grid,
        offset_mm=(1.2 * sign[0], 0.8 * sign[1]),
        rotation_deg=2.5 * sign[2],
        height_mm=200 * (1 + 0.03 * sign[3]),
        defocus_um=150 * sign[4],
        astigmatism=0.8 * sign[5],
        whole_bins=seed % 2 == 0,
    )
    field = peer_field(amplitude, phase, 8 * side)
    middle = slice(side // 2, side // 2 + side)
    intensities = microscope.frames(field)[:, middle, middle] * random.normal(1, 0.1, (grid**2, 1, 1))
    return counts(intensities, photons, random, 5, 100, 2), field[2 * side : 6 * side, 2 * side : 6 * side]


def wide_frames(field, microscope, photons=20_000, margin=96, workers=2):
    """Counts (LEDs, rows, columns) of a wide field, each lit by its LED's spherical wave.

    The path is exact along both axes. Its term in xy is left out, which turns no angle by more than 0.001.
    """
    up, size = microscope.upsample, np.array(field.shape) // microscope.upsample
    padded, lengths = np.pad(field, margin * up, "reflect").astype(np.complex64), size + 2 * margin
    down, across = (fft.fftfreq(length, microscope.pixel_um) * microscope.wavelength_um for length in lengths)
    pupil = down[:, None] ** 2 + across**2 <= microscope.na**2
    frames = np.empty((microscope.grid**2, *size), np.uint16)

    def expose(led):
        sines, spectrum = microscope.sines()[led], padded
        distance = 1e3 * microscope.height_mm / np.sqrt(1 - sines @ sines)
        for sine, length in zip(sines, lengths[::-1], strict=True):  # along x, and then along y
            place = (np.arange(length * up) - length * up / 2) * microscope.pixel_um / up
            path = np.sqrt(distance**2 - 2 * distance * sine * place + place**2)
            wave = np.exp(2j * np.pi * path / microscope.wavelength_um).astype(np.complex64)
            kept = np.round(fft.fftfreq(length, 1 / length)).astype(int)
            spectrum = fft.fft(spectrum * wave, norm="forward", overwrite_x=True)[:, kept].T
        intensity = abs(fft.ifft2(pupil * spectrum, norm="forward")[margin:-margin, margin:-margin]) ** 2
        frames[led] = counts(intensity, photons, np.random.default_rng(led))

    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(expose, range(len(frames))))
    return frames


def align(field, truth, border=16):
    """`field` and `truth` less their borders, after fitting a shift, a phase ramp and one complex factor."""
    inner = np.s_[border : truth.shape[0] - border, border : truth.shape[1] - border]
    down, across = fft.fftfreq(truth.shape[0])[:, None], fft.fftfreq(truth.shape[1])
    y, x = np.arange(truth.shape[0])[:, None] / truth.shape[0], np.arange(truth.shape[1]) / truth.shape[1]
    spectrum, target = fft.fft2(field), truth[inner]

    def fitted(moves):
        shifted = fft.ifft2(spectrum * np.exp(2j * np.pi * down * moves[0]) * np.exp(2j * np.pi * across * moves[1]))
        moved = (shifted * np.exp(2j * np.pi * y * moves[2]) * np.exp(2j * np.pi * x * moves[3]))[inner]
        return moved * np.vdot(moved, target) / np.vdot(moved, moved)

    def peak(array):
        place = np.array(np.unravel_index(abs(array).argmax(), array.shape))
        return (place + np.array(array.shape) // 2) % array.shape - np.array(array.shape) // 2

    shift = peak(fft.ifft2(fft.fft2(abs(field) - abs(field).mean()) * fft.fft2(abs(truth)).conj()))
    start = [*shift, *peak(fft.fft2(truth * field.conj()))]
    best = optimize.minimize(lambda moves: np.mean(abs(fitted(moves) - target) ** 2), start, options={"gtol": 1e-5})
    return fitted(best.x), target


def field_error(field, truth, border=16):
    """The relative L2 error after `align`."""
    fitted, target = align(field, truth, border)
    return float(np.linalg.norm(fitted - target) / np.linalg.norm(target))


def amplitude_psnr(field, truth, border=16):
    """In dB, with a peak of 1, after fitting a shift and a scale to the amplitude alone."""
    fitted, target = align(abs(field), abs(truth), border)
    return float(-10 * np.log10(np.mean((abs(fitted) - abs(target)) ** 2)))

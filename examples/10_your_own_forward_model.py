"""A forward model of your own: a thick specimen as two slices, with free space between them."""

import torch
from torch.fft import fft2, ifft2

import fpinv
from fpinv import samples


def through_slices(front, back, optics, gap_um=1500, wavelength_um=0.53, pixel_um=3.25):
    """The frames, in focus on `back`. Each LED's light crosses the gap at its own angle."""
    crossing = torch.exp(-1j * torch.pi * wavelength_um * gap_um * (optics.radii() / pixel_um) ** 2)
    return optics.intensities(ifft2(fft2(front)[:, :, None] * crossing[:, None]) * back[:, :, None])


class TwoSlices(fpinv.ForwardModel):  # fpinv solve DATA --method 10_your_own_forward_model.py:TwoSlices
    steps, optimiser = 120, "lbfgs"

    def __init__(self, problem):
        super().__init__()
        self.optics = problem.optics
        self.front, self.back = (torch.nn.Parameter(torch.ones_like(problem.guess)) for _ in range(2))

    def forward(self):  # the result's field: both slices in focus
        return self.front * self.back

    def intensities(self):
        return through_slices(self.front, self.back, self.optics)

    def penalty(self):
        slices = torch.cat([self.front, self.back], 1)
        return 0.01 * sum(slices.diff(dim=axis).abs().square().sum((1, 2, 3)) for axis in (2, 3))

    def maps(self):
        return {"front": self.front.abs(), "back": self.back.abs()}


if __name__ == "__main__":
    front, back = (0.5 + torch.from_numpy(each)[None, None] / 2 for each in list(samples.photographs(64).values())[:2])
    lens = {"wavelength_nm": 530, "na": 0.055, "magnification": 2, "pixel_um": 6.5}
    leds = {"height_mm": 200, "grid": [5, 5], "pitch_mm": 6}
    setup = {"frames": {"values": "intensity"}, "optics": lens, "leds": leds}
    frames = through_slices(front, back, fpinv.optics(setup, (32, 32), upsample=2))[0, 0]
    capture = fpinv.load(frames, setup, truth=front * back)
    thin, thick = fpinv.solve(capture, calibrate=False), fpinv.solve(capture, method=TwoSlices)
    print(f"as one slice: {thin.summary['psnr']:.1f} dB; as two: {thick.summary['psnr']:.1f} dB")
    thick.save("own_model", overwrite=True)  # front.ome.tif and back.ome.tif lie beside the amplitude

"""The papers' methods written plainly, raced to the paper's own PSNR with 5% of the pixels.

Each runs Adam on the literal equation under autograd, at the best of a few rates.
"""

import math

import torch
from torch import nn
from torch.nn.functional import interpolate

import fpinv
from benchmarks import literal
from benchmarks.measuring import DEVICE, Race, heading, psnr, row, seconds
from fpinv.io.images import image_files
from fpinv.networks.glow import Glow
from fpinv.networks.weights import shipped
from fpinv.problem import channels_first
from fpinv.tools.comparison import NOISES, RATIOS

PATIENCE = 40  # a plain method is given up after this many times fpinv's time


def literal_loss(capture):
    """Of an image (1, channel, rows, columns), with a mask over the whole spectrum for every camera."""
    cameras, frames = capture.setup.cameras, torch.from_numpy(capture.frames).to(DEVICE)
    masks = literal.camera_masks(capture.size, cameras.grid, cameras.aperture_px, cameras.overlap)
    masks, frames = torch.from_numpy(masks).to(DEVICE), frames.view(*frames.shape[:3], -1).movedim(3, 0).contiguous()
    kept, measured = ~frames.isnan(), frames.nan_to_num()
    return lambda image: (
        (kept * (torch.fft.ifft2(masks * torch.fft.fft2(image[0, :, None])).abs() - measured) ** 2).sum() / 2
    )


def truth_of(capture):
    return channels_first(capture.truth).to(DEVICE)


def adam(capture, generate, parameters, rate, race, limit_s=math.inf, steps=10**6):
    """Until the race is won, or the time or the steps are spent."""
    loss, optimiser = literal_loss(capture), torch.optim.Adam(parameters, rate)
    race.restart()
    for _ in range(steps):
        optimiser.zero_grad()
        image = generate()
        loss(image).backward()
        optimiser.step()
        if race.look(image) or race.elapsed() > limit_s:
            break


class FullSkipNetwork(nn.Module):
    """Ulyanov's default: five scales of 128 channels, with skips of four."""

    def __init__(self, inputs=32, scales=5):
        super().__init__()

        def layer(before, after, kernel, stride=1):
            convolution = nn.Conv2d(before, after, kernel, stride, kernel // 2, padding_mode="reflect")
            return nn.Sequential(convolution, nn.BatchNorm2d(after), nn.LeakyReLU(0.2))

        self.skip, self.down = layer(inputs, 4, 1), nn.Sequential(layer(inputs, 128, 3, 2), layer(128, 128, 3))
        self.deeper = FullSkipNetwork(128, scales - 1) if scales > 1 else nn.Identity()
        self.up = nn.Sequential(nn.BatchNorm2d(132), layer(132, 128, 3), layer(128, 128, 1))

    def forward(self, image):
        coarse = interpolate(self.deeper(self.down(image)), image.shape[2:], mode="bilinear")
        return self.up(torch.cat([self.skip(image), coarse], 1))


def plain_dip(capture):
    """A function that gives the image, and its parameters."""
    network = nn.Sequential(FullSkipNetwork(), nn.Conv2d(128, 1, 1), nn.Sigmoid()).to(DEVICE)
    noise = 0.1 * torch.rand(1, 32, *capture.size, device=DEVICE)
    return lambda: network(noise), list(network.parameters())


def plain_glow(capture):
    """The shipped flow as the library runs it, which is far smaller than the paper's, from a code of zeros."""
    glow = Glow.load(shipped("glow-faces")).to(DEVICE)
    codes = [torch.zeros_like(code).requires_grad_() for code in glow.encode(truth_of(capture))[0]]
    return lambda: glow.decode(codes)[0], codes


def measure(arguments):
    faces = image_files(arguments.data / "images/faces")
    races = [
        ("glow", plain_glow, (0.1, 0.03), 29.23, faces[0], "faces"),
        ("glow", plain_glow, (0.1, 0.03), 29.23, faces[1], "faces"),
        ("dip", plain_dip, (0.01,), 30.01, arguments.data / "images/standard/boat.png", "standard"),
    ]
    heading("Prior", "Image", "Goal, dB", "fpinv s", "Plain s", "Plain's best, dB", "Ratio")
    for prior, build, rates, goal, image, preset in races:
        torch.manual_seed(0)
        capture = fpinv.simulate(image, preset, ratio=0.05)
        truth = truth_of(capture)
        fpinv.solve(capture, prior, steps=12)  # loads the libraries and the kernels
        ours, plain = Race(lambda image, truth=truth: psnr(image, truth), goal), []
        ours.solve(capture, prior=prior)
        limit_s = max(20, PATIENCE * ours.reached)
        for rate in rates:
            plain.append(Race(ours.score, goal))
            adam(capture, *build(capture), rate, plain[-1], limit_s)
        best = min(plain, key=lambda race: (race.reached, -race.best))
        ratio = best.reached / ours.reached if best.reached < math.inf else f"over {limit_s / ours.reached:.0f}"
        row(prior, image.stem, goal, ours.reached, best.reached, best.best, ratio)
    if DEVICE.type == "cuda":
        conditions = [(ratio, 0) for ratio in RATIOS] + [(0.2, noise) for noise in NOISES]
        table = [fpinv.simulate(file, "faces", None, *condition) for file in faces for condition in conditions]
        heading("Whole solves", "Seconds")
        row("glow, the faces' table of 150", seconds(lambda: fpinv.solve(table, "glow")))

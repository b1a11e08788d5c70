"""The references of the camera array: its equation written literally, and Adam on it under autograd."""

import torch

from benchmarks import literal
from benchmarks.measuring import DEVICE
from fpinv.problem import channels_first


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


def adam(capture, rate, steps):
    """The image after each step, from an even grey."""
    image = torch.full_like(truth_of(capture), 0.5, requires_grad=True)
    loss, optimiser = literal_loss(capture), torch.optim.Adam([image], rate)
    for _ in range(steps):
        optimiser.zero_grad()
        loss(image).backward()
        optimiser.step()
        yield image

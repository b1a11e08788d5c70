"""The one training loop: budget, mixed precision, validation, samples, checkpoints and several processes."""

import json
import math
import time
import zlib
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from safetensors.torch import save
from torch import Tensor, nn
from torchvision.utils import save_image

from fpinv.devices import Replay, process_group, rank_and_world
from fpinv.errors import InputError, reading
from fpinv.files import check_writable, claimed, written_together
from fpinv.files.record import checksum
from fpinv.networks.weights import FILE_NAME, Network, read_safetensors, weights_file
from fpinv.training.images import augment, draw_patches, split

CHECKPOINT_FILE, SAMPLES_FILE, LOG_FILE = "checkpoint.safetensors", "samples.png", "log.json"
CHECKPOINT_VERSION = 1
CHECKPOINT_SECONDS = 60  # sooner at first
VALIDATION_BATCHES = 2
GPU_STEPS_PER_LOOK = 10  # reading the loss waits for the GPU


class Recipe(nn.Module):
    """What differs between networks. Every `images` is (batch, channel, size, size) in [0, 1]."""

    network: Network
    size: int
    batch: int
    rate: float
    warmup = 200
    betas = (0.9, 0.99)
    upright = False  # whether up and down matter, as for faces
    capturable = True

    def draw(self, tiles: Tensor) -> Tensor:
        """A training batch from uint8 tiles (count, channel, side, side)."""
        return augment(draw_patches(tiles, self.batch, self.size), self.upright)

    def refresh(self, tiles: Tensor, step: int) -> None:
        """Work before a step that cannot be part of a CUDA graph."""

    def prepare(self, images: Tensor) -> None:
        """Start from the first batch, where the network needs that."""

    def rate_factor(self, step: int, progress: float) -> float:
        """The share of `rate` to use when `progress`, from 0 to 1, of the budget is spent."""
        return min(1, (step + 1) / self.warmup) * min(1, 1.4 * (1 - progress))

    def forward(self, images: Tensor) -> Tensor:
        """The loss."""
        raise NotImplementedError

    def validate(self, images: Tensor) -> tuple[dict[str, float], Tensor]:
        """Scores on images that were not trained on, and sample pictures (count, channel, rows, columns)."""
        raise NotImplementedError


@dataclass(frozen=True)
class Budget:
    """Training ends when either is spent. Both count what was spent before a resume."""

    steps: int | None = None
    minutes: float | None = None

    def progress(self, step: int, seconds: float) -> float:
        return max(step / (self.steps or math.inf), seconds / 60 / (self.minutes or math.inf))


class _Trainer:
    def __init__(self, recipe: Recipe, tiles: Tensor, folder: Path, device: torch.device, start: Path | None) -> None:
        if start:
            recipe.network.start_from(start)
        self.recipe, self.folder, self.on_gpu = recipe.to(device), folder, device.type == "cuda"
        self.training_tiles, self.validation_tiles = (part.to(device) for part in split(tiles))
        self.rate, self.loss = torch.zeros((), device=device), torch.zeros((), device=device)
        self.optimiser = torch.optim.AdamW(
            recipe.parameters(), self.rate, recipe.betas, weight_decay=0.01, fused=True, capturable=self.on_gpu
        )
        self.scaler = torch.GradScaler(device.type, 1024.0, growth_interval=500, enabled=self.on_gpu)
        self.model: nn.Module = recipe
        self.step, self.seconds = 0, 0.0
        self.log: list[dict[str, float]] = []
        self.checkpoint = folder / CHECKPOINT_FILE
        self.checksums = {
            "images": zlib.crc32(tiles.cpu().contiguous().numpy().data),
            "start": checksum(weights_file(start)) if start else None,
        }

    def update(self) -> None:
        self.optimiser.zero_grad()
        images = self.recipe.draw(self.training_tiles)
        with torch.autocast("cuda", torch.float16, enabled=self.on_gpu, cache_enabled=False):
            loss = self.model(images)
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimiser)
        nn.utils.clip_grad_norm_(self.recipe.parameters(), 1.0)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.loss.copy_(loss.detach())

    def validate(self) -> Tensor:
        """Add to the log, and return sample pictures."""
        self.recipe.eval()
        with torch.random.fork_rng([self.rate.device] if self.on_gpu else []):
            torch.manual_seed(0)
            images = draw_patches(self.validation_tiles, VALIDATION_BATCHES * self.recipe.batch, self.recipe.size)
            with torch.no_grad():
                scores, samples = self.recipe.validate(images)
        self.recipe.train()
        self.log.append({"step": self.step, "seconds": round(self.seconds, 1), "loss": self.loss.item(), **scores})
        return samples

    def save(self) -> None:
        if not all(parameter.isfinite().all() for parameter in self.recipe.parameters()):
            raise InputError(f"training diverged by step {self.step}; lower --rate")
        samples = self.validate()
        tensors = {f"recipe.{name}": value for name, value in self.recipe.state_dict().items()}
        for index, state in self.optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser.{index}.{name}": value for name, value in state.items()}
        header = {"version": CHECKPOINT_VERSION, "network": self.identity(), "log": self.log, **self.checksums}
        with written_together(self.folder) as scratch:
            stored = {name: value.cpu().contiguous() for name, value in tensors.items()}
            (scratch / CHECKPOINT_FILE).write_bytes(save(stored, {"fpinv": json.dumps(header)}))
            self.recipe.network.save(scratch / FILE_NAME)
            save_image(samples.float().nan_to_num(), scratch / SAMPLES_FILE)
            (scratch / LOG_FILE).write_text(json.dumps(self.log, indent=1))

    def resume(self, budget: Budget) -> None:
        with reading(self.checkpoint, "a checkpoint"):
            header, tensors = read_safetensors(self.checkpoint)
            if header["version"] > CHECKPOINT_VERSION:
                raise InputError(f"{self.checkpoint}: written by a newer fpinv; upgrade fpinv")
            self.log = header["log"]
            self.step, self.seconds = int(self.log[-1]["step"]), self.log[-1]["seconds"]
            if other := self.other_training(header, budget):
                raise InputError(f"{self.folder}: holds {other}; choose another folder")
            self.checksums["start"] = header.get("start", self.checksums["start"])
            self.recipe.load_state_dict({name: tensors[f"recipe.{name}"] for name in self.recipe.state_dict()})
            for index, parameter in enumerate(self.recipe.parameters()):
                prefix = f"optimiser.{index}."
                # The fused optimiser needs its moments in their parameter's memory layout.
                self.optimiser.state[parameter] = {
                    "step": tensors[prefix + "step"].to(parameter.device),
                    "exp_avg": torch.empty_like(parameter).copy_(tensors[prefix + "exp_avg"]),
                    "exp_avg_sq": torch.empty_like(parameter).copy_(tensors[prefix + "exp_avg_sq"]),
                }

    def other_training(self, header: dict[str, Any], budget: Budget) -> str | None:
        """What a checkpoint holds, unless it is this training."""
        if header["network"] != self.identity():
            return f"the training of {header['network']}"
        if "images" not in header:  # version 0.2 did not note them
            return "a finished training on unknown images" if budget.progress(self.step, self.seconds) >= 1 else None
        if header["images"] != self.checksums["images"]:
            return "a training on other images"
        if self.checksums["start"] not in (None, header["start"]):
            return "a training that did not start from these weights"
        return None

    def identity(self) -> dict[str, Any]:
        return {"kind": self.recipe.network.kind, **self.recipe.network.config}


def train(
    recipe: Recipe,
    tiles: Tensor,
    folder: Path,
    budget: Budget,
    device: torch.device,
    seed: int = 0,
    callback: Callable[[float, float], None] | None = None,
    start: Path | None = None,
) -> list[dict[str, float]]:
    """Train on uint8 tiles (count, channel, side, side), from scratch or from the weights in `start`. If `folder`
    holds a checkpoint, it must be this training's, which then goes on from it.

    `callback` gets the share of the budget spent, and the loss. Returns the log of validations.
    """
    with (
        process_group(device),
        nullcontext() if rank_and_world()[0] else claimed(folder),
        torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=True),
    ):
        rank, world = rank_and_world()
        trainer = _Trainer(recipe, tiles, folder, device, start)
        if trainer.checkpoint.exists():
            trainer.resume(budget)
        elif (folder / FILE_NAME).exists():
            raise InputError(f"{folder}: holds weights but no checkpoint to go on from; choose another folder")
        inputs = [weights_file(start)] if start else []
        check_writable(folder, (CHECKPOINT_FILE, FILE_NAME, SAMPLES_FILE, LOG_FILE), inputs)
        torch.manual_seed(hash((seed, rank, trainer.step)))
        if not trainer.step:
            recipe.refresh(trainer.training_tiles, 0)
            recipe.prepare(recipe.draw(trainer.training_tiles))
        if world > 1:
            trainer.model = nn.parallel.DistributedDataParallel(recipe, broadcast_buffers=False)
        update = Replay(trainer.update, capture=trainer.on_gpu and recipe.capturable and world == 1)
        started, saved = time.monotonic() - trainer.seconds, trainer.seconds
        while (progress := budget.progress(trainer.step, trainer.seconds)) < 1:
            trainer.rate.fill_(recipe.rate * recipe.rate_factor(trainer.step, progress))
            recipe.refresh(trainer.training_tiles, trainer.step + 1)
            update()
            trainer.step += 1
            if trainer.on_gpu and trainer.step % GPU_STEPS_PER_LOOK:
                continue
            loss, clock = trainer.loss.item(), torch.tensor(time.monotonic() - started)
            if world > 1:
                dist.broadcast(clock, 0)
            trainer.seconds = clock.item()
            if rank == 0 and callback:
                callback(progress, loss)
            if rank == 0 and trainer.seconds - saved > min(CHECKPOINT_SECONDS, max(5, saved)):
                trainer.save()
                saved = trainer.seconds
        if rank == 0 and (not trainer.log or trainer.log[-1]["step"] < trainer.step):
            trainer.save()
        return trainer.log

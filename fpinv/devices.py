"""Choosing a device, batching, joining `torchrun`'s processes, and replaying a step as a CUDA graph."""

import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass, replace
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from fpinv.errors import InputError

CPU = torch.device("cpu")
EAGER_CALLS = 3  # cuDNN and cuFFT choose their plans, and optimisers allocate, before anything is captured
PATIENCE = timedelta(days=20)  # with a slower process; one that has died is noticed at once

Value = TypeVar("Value")


def choose_device(name: str | torch.device) -> torch.device:
    """`auto` is the GPU where there is one; under `torchrun`, this process's own."""
    name = str(name)
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device(name)
    kind, _, number = name.partition(":")
    if kind != "cuda" or not (number or "0").isdigit():
        raise InputError(f"unknown device {name!r}; choose auto, cpu or cuda")
    index = int(number or os.environ.get("LOCAL_RANK", "0"))
    if index >= torch.cuda.device_count():
        raise InputError(f"device {name} was asked for, but PyTorch finds no such GPU; use --device cpu")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def alike(kinds: Iterable[Hashable]) -> list[list[int]]:
    """The indices of equal kinds, which can share a batch."""
    groups: dict[Hashable, list[int]] = {}
    for index, kind in enumerate(kinds):
        groups.setdefault(kind, []).append(index)
    return list(groups.values())


def mapped(function: Callable[..., Tensor], first: Value, *others: Value) -> Value:
    """A record with `function` applied to each tensor in it, and to the same tensor of each of `others`. It goes
    into dataclasses and dicts."""
    if isinstance(first, Tensor):
        return cast(Value, function(first, *others))
    if isinstance(first, dict):
        return cast(Value, {key: mapped(function, *(each[key] for each in (first, *others))) for key in first})  # type: ignore[index]
    if not is_dataclass(first) or isinstance(first, type):
        return first
    parts = {each.name: [getattr(record, each.name) for record in (first, *others)] for each in fields(first)}
    return replace(first, **{name: mapped(function, *values) for name, values in parts.items()})


def batched(records: Sequence[Value]) -> Value:
    """Records whose tensors all have the batch as their first axis, as one."""
    return mapped(lambda *tensors: torch.cat(tensors), *records) if len(records) > 1 else records[0]


def repeated(record: Value, count: int) -> Value:
    """A batch of one, as `count` items that share its memory."""
    return mapped(lambda tensor: tensor.expand(count, *tensor.shape[1:]), record)


def item_of(record: Value, index: int) -> Value:
    """A batch of one."""
    return mapped(lambda tensor: tensor[index : index + 1], record)


def rank_and_world() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Join the other processes that `torchrun` started, if there are any."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or dist.is_initialized():
        yield
        return
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)
    try:
        yield
    finally:
        dist.destroy_process_group()


def gathered(value: Value) -> list[Value]:
    """Every process's value, once all have come here."""
    values = [value] * rank_and_world()[1]
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def from_first_process(work: Callable[[], Value]) -> Value:
    """Only the first process does `work`. All get its answer, or its refusal."""
    try:
        answer: Any = None if rank_and_world()[0] else work()
    except InputError as error:
        answer = error
    if isinstance(answer := gathered(answer)[0], InputError):
        raise answer
    return answer


@contextmanager
def threads_shared_by(workers: int) -> Iterator[None]:
    """Within it, this thread and those that it starts each get their share of PyTorch's CPU threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, threads // workers))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class Replay:
    """Calls `step`, which must keep all its state in tensors that it changes in place.

    With `capture`, the first calls run eagerly and the rest replay one CUDA graph.
    """

    def __init__(self, step: Callable[[], None], capture: bool) -> None:
        self.step = step
        self.stream = torch.cuda.Stream() if capture else None
        self.graph: torch.cuda.CUDAGraph | None = None
        self.calls = 0

    def __call__(self) -> None:
        self.calls += 1
        if self.stream is None:
            self.step()
        elif self.calls <= EAGER_CALLS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                self.step()
            torch.cuda.current_stream().wait_stream(self.stream)
        else:
            if self.graph is None:
                self.graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
                    self.step()
            self.graph.replay()

"""The one loop: progress, history, stopping, divergence, Ctrl-C and CUDA-graph replay."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor

from fpinv.devices import Replay
from fpinv.problem import per_item
from fpinv.result import StopReason

GPU_STEPS_PER_LOOK = 10  # looking at the state waits for the GPU


class Step:
    """One solver's iteration. It changes its tensors in place and never reads a GPU's on the host."""

    capturable = True
    aberration: Tensor | None = None  # (batch, 1, height, width): a factor on every pupil, if the step recovers one

    def __init__(self, start: Tensor, steps: int) -> None:
        """`start` is the first object (batch, channel, rows, columns); `steps` is the most that will be taken."""
        self.steps = steps
        self.estimate = start.detach().clone()  # the answer, were the solve to stop now
        self.maps: dict[str, Tensor] = {}  # real images of the same shape, which are saved beside it by name
        self.loss = torch.zeros(len(start), device=start.device)
        self.done = torch.zeros(len(start), dtype=torch.bool, device=start.device)
        self.count = torch.zeros(1, dtype=torch.long, device=start.device)  # steps taken; the driver advances it

    def __call__(self) -> None:
        raise NotImplementedError

    def now(self, schedule: Tensor) -> Tensor:
        """This step's entry of `schedule` (steps, ...)."""
        return schedule.index_select(0, self.count)[0]


@dataclass(frozen=True)
class Progress:
    """What a callback is given. It may return True to stop the solve."""

    stage: str
    step: int
    steps: int
    share: float  # of the stage, or of all the tiles, that is done
    loss: Tensor  # (batch,)
    estimate: Tensor  # (batch, channel, rows, columns), in the problem's unit; clone it to keep it


Callback = Callable[[Progress], object]


@dataclass
class Monitor:
    """Follows one solve through all its stages; once interrupted, later stages take no steps."""

    callback: Callback | None = None
    interrupted: bool = False
    propagates_interrupts: bool = False  # for callers that have no use for an unfinished image
    part: tuple[int, int] = (0, 1)  # which batch of tiles is being solved, and of how many
    thread: int = field(default_factory=threading.get_ident)  # the only one that calls back
    steps: int = 0  # taken so far, in all stages

    def report(self, stage: str, number: int, step: Step, estimate: Tensor) -> None:
        share = self.part[0] / self.part[1] if self.part[1] > 1 else number / step.steps
        if self.callback and threading.get_ident() == self.thread:
            stop = self.callback(Progress(stage, number, step.steps, share, step.loss, estimate)) is True
            self.interrupted = self.interrupted or stop

    @contextmanager
    def catching_interrupts(self) -> Iterator[None]:
        """The first Ctrl-C ends the solve at its next step; a second one raises as usual."""
        previous = signal.getsignal(signal.SIGINT)
        if threading.current_thread() is not threading.main_thread() or previous is not signal.default_int_handler:
            yield
            return

        def interrupt(*_: object) -> None:
            self.interrupted = True
            signal.signal(signal.SIGINT, previous)

        signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous)


@dataclass(frozen=True)
class Outcome:
    estimate: Tensor  # (batch, channel, rows, columns)
    losses: list[Tensor]  # for each item, (the steps that it took,)
    reasons: list[StopReason]
    aberration: Tensor | None = None
    maps: dict[str, Tensor] = field(default_factory=dict)  # each of the estimate's shape
    notes: dict[int, str] = field(default_factory=dict)  # what the method has to say of some items


def drive(step: Step, monitor: Monitor, stage: str = "solving") -> Outcome:
    """Run `step` until every item has stopped. An item's answer and maps are frozen when it does."""
    on_gpu = step.estimate.is_cuda
    answer, maps = step.estimate.clone(), {name: image.clone() for name, image in step.maps.items()}
    history = step.loss.new_zeros(step.steps, len(answer))
    active, diverged = torch.ones_like(step.done), torch.zeros_like(step.done)
    taken = torch.zeros_like(step.done, dtype=torch.long)

    def advance() -> None:
        step()
        diverged.logical_or_(active & ~(step.loss.isfinite() & step.estimate.sum((1, 2, 3)).isfinite()))
        active.logical_and_(~diverged)
        torch.where(per_item(active), step.estimate, answer, out=answer)
        for name, image in maps.items():
            torch.where(per_item(active), step.maps[name], image, out=image)
        history.index_copy_(0, step.count, step.loss[None])
        taken.add_(active)
        active.logical_and_(~step.done)
        step.count.add_(1)

    replay = Replay(advance, capture=on_gpu and step.capturable and step.steps > GPU_STEPS_PER_LOOK)
    try:
        for number in range(1, step.steps + 1):
            if monitor.interrupted:
                break
            replay()
            monitor.steps += 1
            if on_gpu and number % GPU_STEPS_PER_LOOK and number < step.steps:
                continue
            monitor.report(stage, number, step, answer)
            if not active.any():
                break
    except KeyboardInterrupt:
        if monitor.propagates_interrupts:
            raise
        monitor.interrupted = True
    unfinished = StopReason.INTERRUPTED if monitor.interrupted else StopReason.MAX_STEPS
    reasons = [
        StopReason.DIVERGED if failed else unfinished if running else StopReason.CONVERGED
        for failed, running in zip(diverged.tolist(), active.tolist(), strict=True)
    ]
    losses = [each[:count] for each, count in zip(history.T.cpu(), taken.tolist(), strict=True)]
    return Outcome(answer, losses, reasons, step.aberration, step.maps | maps)

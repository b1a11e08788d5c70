"""A series: the captures of several times, of several positions, or of both, which are read one at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fpinv.capture import Capture
from fpinv.errors import InputError
from fpinv.setup import Setup


@dataclass(frozen=True)
class Position:
    """One field of view, and its times."""

    name: str  # fit to be a folder's; empty if the series has no positions
    times: int
    read: Callable[[int], Capture]
    step_s: float | None = None
    seconds: tuple[float, ...] = ()  # of each time since the first, if the files recorded that


@dataclass(frozen=True)
class Series:
    """Make one with `fpinv.load_series`."""

    name: str
    setup: Setup  # without the exposures that each capture's own metadata gives
    positions: tuple[Position, ...]
    inputs: tuple[Path, ...] = ()  # the files that it is read from, which nothing may write over

    def __len__(self) -> int:
        """Its captures."""
        return sum(position.times for position in self.positions)

    def capture(self, time: int = 0, position: int = 0) -> Capture:
        if not (0 <= position < len(self.positions) and 0 <= time < self.positions[position].times):
            raise InputError(f"{self.name}: has no time {time} at position {position}; it holds {self.extent}")
        return self.positions[position].read(time)

    @property
    def extent(self) -> str:
        return extent(max(position.times for position in self.positions), len(self.positions))

    def __repr__(self) -> str:
        return f"<Series {self.name}: {self.extent}, of {self.setup.frame_count} frames each>"


def extent(times: int, positions: int) -> str:
    """In words."""
    counts = {"times": times, "positions": positions}
    return " at ".join(f"{count} {noun}" for noun, count in counts.items() if count > 1) or "one capture"

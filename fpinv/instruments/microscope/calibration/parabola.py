"""Where a value that was tried at even steps is least."""


def vertex(before: float, middle: float, after: float) -> float:
    """Of the parabola through three values: in steps from the middle one, and at most one."""
    return min(1.0, max(-1.0, (before - after) / max(2 * (before - 2 * middle + after), 1e-9)))

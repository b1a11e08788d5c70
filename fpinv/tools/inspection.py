"""`fpinv.inspect`: in seconds, whether a capture agrees with its setup, and if not, the line that mends it."""

from dataclasses import replace

from fpinv.capture import Capture
from fpinv.instruments import instrument_of
from fpinv.instruments.inspection import Inspection


def inspect(capture: Capture) -> Inspection:
    """Print the result for the verdict, and `save` it for the picture."""
    found, (rows, columns) = instrument_of(capture.setup).inspect(capture), capture.size
    stored = f"{capture.setup.frame_count} frames of {rows} x {columns}, {capture.frames.dtype.name}"
    return replace(found, facts=[stored, *capture.notes, *found.facts])

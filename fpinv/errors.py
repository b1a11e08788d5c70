"""The one exception that a user can mend."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

NO_ROOM = {
    errno.ENOSPC: "the disk is full",
    errno.EDQUOT: "the disk quota is used up",
    errno.EFBIG: "a file outgrew the largest size that this system allows",
}


class InputError(ValueError):
    """Bad input. The message is one line that names the cause and the remedy."""


def first_line(error: object) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


@contextmanager
def reading(path: Path, expected: str) -> Iterator[None]:
    """Turn whatever a format library raises on a damaged file into one line that names the file."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder; check the path")
    try:
        yield
    except (InputError, MemoryError):
        raise
    except PermissionError as error:
        raise InputError(f"{error.filename or path}: may not be read by this user; check its permissions") from error
    except Exception as error:
        if getattr(error, "errno", None) in (*NO_ROOM, errno.ENOMEM):  # for a temporary copy; the file is sound
            raise
        raise InputError(
            f"{path}: cannot be read as {expected} ({first_line(error)}); if it is cut off or damaged, copy it again"
        ) from error

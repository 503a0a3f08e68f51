"""Locks that the processes of one installation share through its data folder. Each ends with its process."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def file_lock(path: Path, *, alone: bool, wait: bool) -> Iterator[bool]:
    """Whether it was had. Any number can hold it at once, unless one wants it alone."""
    with path.open("a+") as file:
        try:
            fcntl.flock(file, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | (0 if wait else fcntl.LOCK_NB))
            is_had = True
        except BlockingIOError:
            is_had = False
        yield is_had

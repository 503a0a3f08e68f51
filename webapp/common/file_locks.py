"""Locks that the processes of one installation share through its data folder. Each ends with its process."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def file_lock(path: Path, *, exclusive: bool, wait: bool) -> Iterator[bool]:
    """Yields whether the lock was acquired. Any number of processes can hold it unless one holds it exclusively."""
    flags = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
    if not wait:
        flags |= fcntl.LOCK_NB
    with path.open("a+") as file:
        try:
            fcntl.flock(file, flags)
            is_acquired = True
        except BlockingIOError:
            is_acquired = False
        yield is_acquired

"""Keeping the memory of a process that keeps starting threads level, under glibc's malloc."""

import ctypes
import platform

_M_ARENA_MAX = -8


def use_one_arena() -> None:
    """Threads get arenas of their own, up to eight for each core, and every arena keeps the most that it ever held.

    So the process would grow with use, and under the GIL they gain it nothing.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)

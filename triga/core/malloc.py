"""Configures glibc's malloc, so that a process which keeps starting threads does not grow."""

import ctypes
import platform

_M_ARENA_MAX = -8


def use_one_arena() -> None:
    """By default threads get arenas of their own, up to eight for each core, and each keeps its peak size.

    Under the GIL, more arenas make nothing faster.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)

"""Keeping the web server's memory level under glibc's malloc."""

import ctypes
import platform

_M_ARENA_MAX = -8


def use_one_arena() -> None:
    """Django gives each request a thread, and glibc gives threads arenas, up to eight for each core.

    Every arena keeps the most that it ever held, so the process would grow with use. Under the GIL they gain nothing.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)

"""Restores what training changes in its process, which for `triga.train` belongs to the user."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from triga.workers.backends.pytorch import initial_thread_count
from triga.workers.envs import global_rngs

# Discovering devices sets the variables that begin so, which select and configure OpenCL's drivers.
_DRIVER_VARIABLES = ("OCL_ICD_VENDORS", "POCL_DEVICES", "POCL_CPU_MAX_CU_COUNT", "CL_CONFIG_")
_LOCK = threading.RLock()


@contextlib.contextmanager
def take_turn(on_wait: Callable[[], None]) -> Iterator[None]:
    """Calls from several threads train one at a time, since each seeds the generators that all of them share."""
    if not _LOCK.acquire(blocking=False):
        on_wait()
        _LOCK.acquire()
    try:
        yield
    finally:
        _LOCK.release()


@contextlib.contextmanager
def preserve(may_use_gpu: bool) -> Iterator[None]:
    with contextlib.ExitStack() as restore:
        if may_use_gpu:
            _preserve_cuda_settings(restore)
        torch = sys.modules.get("torch")
        restore.callback(_restore_torch, torch.get_num_threads() if torch else None)
        restore.enter_context(global_rngs.preserve_state())
        restore.callback(_restore_driver_variables, _driver_variables())
        stack_size = threading.stack_size()  # Asking for it also resets it.
        threading.stack_size(stack_size)
        restore.callback(threading.stack_size, stack_size)
        restore.callback(_return_to, Path.cwd())
        yield


@contextlib.contextmanager
def on_interrupt(interrupt: Callable[[], None]) -> Iterator[None]:
    """The first Ctrl-C calls the function, and a second raises KeyboardInterrupt. Only the main thread gets either."""
    earlier = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or earlier in (signal.SIG_IGN, None):
        yield
        return

    def handle(number: int, frame: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        interrupt()

    signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, earlier)


def _preserve_cuda_settings(restore: contextlib.ExitStack) -> None:
    import torch

    if torch.cuda.is_available():
        restore.callback(torch.cuda.set_device, torch.cuda.current_device())
        for library in (torch.backends.cuda.matmul, torch.backends.cudnn):
            restore.callback(setattr, library, "allow_tf32", library.allow_tf32)


def _restore_torch(threads: int | None) -> None:
    """`threads` is None if torch had not been loaded. If the run loaded it, it is left as an import leaves it."""
    torch = sys.modules.get("torch")
    if not torch:
        return
    torch.set_num_threads(threads or initial_thread_count())
    if threads is None:
        torch.seed()
    elif not torch.cuda.is_initialized():  # CUDA would otherwise start from the run's seed.
        torch.cuda.manual_seed_all(torch.initial_seed())


def _driver_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith(_DRIVER_VARIABLES)}


def _restore_driver_variables(before: dict[str, str]) -> None:
    for name in _driver_variables().keys() - before.keys():
        del os.environ[name]
    os.environ.update(before)


def _return_to(folder: Path) -> None:
    """Some simulators change the working folder."""
    with contextlib.suppress(FileNotFoundError):
        os.chdir(folder)

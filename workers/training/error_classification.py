"""From an exception to how a run ended, in a user's words."""

import traceback
from typing import Any

from triga.core import files
from triga.core.error_text import EnvError, describe_exception
from triga.core.errors import BadInput, Diverged, PeerLost
from triga.core.protocol import Cause, DeviceInfo
from triga.core.units import format_size
from triga.kernels.fpga.errors import BoardError
from triga.workers.training.transport.interfaces import LinkError

# How drivers and their libraries say it, where it is no class of its own.
_SIGNS_OF_A_FULL_GPU = ("out of memory", "_ALLOC_FAILED", "MEM_OBJECT_ALLOCATION_FAILURE")
_OF_A_BOARD = {"bitstream": "was not programmed", "board_busy": "is busy", "board_hung": "hangs, and has been let go"}


class StoppedAtStartup(Exception):
    """A stop came before there was anything to save."""


class RemoteRoleFailed(Exception):
    """Another role has failed, and has said why."""

    def __init__(self, cause: Cause, reason: str) -> None:
        super().__init__(reason)
        self.cause = cause


def classify_error(error: Exception, device: DeviceInfo) -> dict[str, Any]:
    """Fields of Ended."""
    if isinstance(error, StoppedAtStartup):
        return {"state": "stopped"}
    if isinstance(error, PeerLost):
        return {"state": "lost", "cause": "peer", "reason": str(error)}
    cause, reason = _cause(error, device)
    return {
        "state": "failed",
        "cause": cause,
        "reason": reason,
        "traceback": "".join(traceback.format_exception(error)),
    }


def _cause(error: Exception, device: DeviceInfo) -> tuple[Cause, str]:
    if isinstance(error, RemoteRoleFailed):
        return error.cause, str(error)
    if isinstance(error, BadInput):
        return "refused", str(error)
    if isinstance(error, EnvError):
        return "refused" if error.at_startup else "environment", str(error)
    if isinstance(error, Diverged):
        return ("diverged", f"Training diverged: {error}. Lower learning_rate, or scale rewards and observations down.")
    if isinstance(error, BoardError):
        return error.cause, f"{device.name} {_OF_A_BOARD[error.cause]}. {error}"
    if isinstance(error, LinkError):
        return "peer", f"A link could not be made. {error}"
    if files.is_disk_full(error):
        return "disk_full", f"Its host's disk is full: {error}"
    is_own_class = type(error).__name__ == "OutOfMemoryError"
    if device.kind == "gpu" and (is_own_class or any(sign in str(error) for sign in _SIGNS_OF_A_FULL_GPU)):
        return "gpu_memory", (
            f"{device.name} ran out of memory. It has {format_size(device.memory)}, which other runs may share. Lower "
            f"batch_size or buffer_size, or reserve more with resources.gpu_memory. {describe_exception(error)}"
        )
    if type(error).__name__ == "RunBatchTooLarge":
        return "refused", f"together: {error}"
    # torch and PyOpenCL each have a class of their own, and neither may be loaded.
    if isinstance(error, MemoryError) or type(error).__name__.endswith("MemoryError"):
        return "out_of_memory", f"The run ran out of memory: {describe_exception(error)}"
    return "error", describe_exception(error)

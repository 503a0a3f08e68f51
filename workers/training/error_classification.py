"""Turns an exception into a run's final state, its cause and a message for the user."""

import traceback
from typing import Literal, NotRequired, TypedDict

from triga.core import files
from triga.core.error_text import describe_exception
from triga.core.errors import BadInput, Diverged, PeerLost
from triga.core.protocol import Cause, DeviceInfo
from triga.core.units import format_size
from triga.kernels.fpga.errors import BoardError
from triga.workers.envs.errors import EnvError
from triga.workers.training.transport.interfaces import LinkError

# Drivers and libraries that have no exception class for a full GPU put one of these in their message.
_GPU_MEMORY_MESSAGES = ("out of memory", "_ALLOC_FAILED", "MEM_OBJECT_ALLOCATION_FAILURE")
_BOARD_STATES = {"bitstream": "was not programmed", "board_busy": "is busy", "board_hung": "hangs, and was released"}


class StoppedAtStartup(Exception):
    """A stop was requested before there was anything to save."""


class RemoteRoleFailed(Exception):
    """A remote role has failed, and has reported the cause."""

    def __init__(self, cause: Cause, reason: str) -> None:
        super().__init__(reason)
        self.cause = cause


class EndingFields(TypedDict):
    """The fields of an Ended event that say how the run ended."""

    state: Literal["finished", "stopped", "failed", "lost"]
    cause: NotRequired[Cause]
    reason: NotRequired[str]
    traceback: NotRequired[str]


def classify_error(error: Exception, device: DeviceInfo) -> EndingFields:
    if isinstance(error, StoppedAtStartup):
        return {"state": "stopped"}
    if isinstance(error, PeerLost):
        return {"state": "lost", "cause": "peer", "reason": str(error)}
    cause, reason = _cause_and_reason(error, device)
    stack = "".join(traceback.format_exception(error))
    return {"state": "failed", "cause": cause, "reason": reason, "traceback": stack}


def _cause_and_reason(error: Exception, device: DeviceInfo) -> tuple[Cause, str]:
    if isinstance(error, RemoteRoleFailed):
        return error.cause, str(error)
    if isinstance(error, BadInput):
        return "refused", str(error)
    if isinstance(error, EnvError):
        return "refused" if error.at_startup else "environment", str(error)
    if isinstance(error, Diverged):
        return "diverged", f"Training diverged: {error}. Lower learning_rate, or scale rewards and observations down."
    if isinstance(error, BoardError):
        return error.cause, f"{device.name} {_BOARD_STATES[error.cause]}. {error}"
    if isinstance(error, LinkError):
        return "peer", f"A link could not be made. {error}"
    if files.is_disk_full(error):
        return "disk_full", f"Its host's disk is full: {error}"
    # The remaining classes are matched by name, since importing them would load torch or PyOpenCL.
    class_name = type(error).__name__
    mentions_memory = any(message in str(error) for message in _GPU_MEMORY_MESSAGES)
    if device.kind == "gpu" and (class_name == "OutOfMemoryError" or mentions_memory):
        return "gpu_memory", (
            f"{device.name} ran out of memory. It has {format_size(device.memory)}, which other runs may share. Lower "
            f"batch_size or buffer_size, or reserve more with resources.gpu_memory. {describe_exception(error)}"
        )
    if class_name == "RunBatchTooLarge":
        return "refused", f"together: {error}"
    if isinstance(error, MemoryError) or class_name.endswith("MemoryError"):
        return "out_of_memory", f"The run ran out of memory: {describe_exception(error)}"
    return "error", describe_exception(error)

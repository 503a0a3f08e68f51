"""From an exception to how a run ended, in a user's words."""

import traceback
from typing import Any

from triga.workers import files
from triga.workers.envs.faults import EnvironmentFault, describe_exception
from triga.workers.links.interfaces import Unreachable
from triga.workers.problems import BadInput, Diverged, PeerLost
from triga.workers.protocol import Cause


class Interrupted(Exception):
    """A stop came before there was anything to save."""


class PartFailed(Exception):
    """Another role has failed, and has said why."""

    def __init__(self, cause: Cause, reason: str) -> None:
        super().__init__(reason)
        self.cause = cause


def explain(error: Exception) -> dict[str, Any]:
    """Fields of Ended."""
    if isinstance(error, Interrupted):
        return {"state": "stopped"}
    if isinstance(error, PeerLost):
        return {"state": "lost", "cause": "peer", "reason": str(error)}
    cause, reason = _cause(error)
    return {
        "state": "failed",
        "cause": cause,
        "reason": reason,
        "traceback": "".join(traceback.format_exception(error)),
    }


def _cause(error: Exception) -> tuple[Cause, str]:
    if isinstance(error, PartFailed):
        return error.cause, str(error)
    if isinstance(error, BadInput):
        return "refused", str(error)
    if isinstance(error, EnvironmentFault):
        return "refused" if error.at_once else "environment", str(error)
    if isinstance(error, Diverged):
        return ("diverged", f"Training diverged: {error}. Lower learning_rate, or scale rewards and observations down.")
    if isinstance(error, Unreachable):
        return "peer", f"A link could not be made. {error}"
    if files.is_disk_full(error):
        return "disk_full", f"Its host's disk is full: {error}"
    # torch and PyOpenCL each have a class of their own, and neither may be loaded.
    if type(error).__name__.endswith("MemoryError"):
        return "out_of_memory", f"The run ran out of memory: {describe_exception(error)}"
    return "error", describe_exception(error)

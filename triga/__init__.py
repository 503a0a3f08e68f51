"""Triga runs reinforcement-learning experiments on a pool of devices."""

import importlib
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from triga.client import Client as Client
    from triga.workers.policy import Policy

__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    if name == "Client":  # only when asked for, so that every runner need not load it
        return importlib.import_module("triga.client").Client
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def load(path: str | os.PathLike[str]) -> "Policy":
    """The policy in a downloaded file, a checkpoint, or a folder of `triga train`."""
    policy: Policy = importlib.import_module("triga.workers.policy").load(path)  # the server never loads Gymnasium
    return policy

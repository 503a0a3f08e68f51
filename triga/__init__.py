"""Triga runs reinforcement-learning experiments on a pool of devices.

The public API is `__all__`, here and in `triga.extend`. Every other module may change.
"""

import importlib
import os
from typing import TYPE_CHECKING, Literal

__version__ = "0.1.0"
__all__ = [
    "BadInput",
    "Client",
    "LoggedRun",
    "Point",
    "Policy",
    "TrainedRun",
    "Training",
    "TrainingFailed",
    "Unreachable",
    "__version__",
    "load",
    "train",
]

# Each is imported when it is asked for, so that a runner loads no HTTP client, and the server no Gymnasium.
_MODULES = {
    "BadInput": "triga.core.errors",
    "Client": "triga.client",
    "LoggedRun": "triga.logged_run",
    "Point": "triga.local_training.results",
    "Policy": "triga.workers.policies.policy",
    "TrainedRun": "triga.local_training.results",
    "Training": "triga.local_training.results",
    "TrainingFailed": "triga.local_training.results",
    "Unreachable": "triga.core.errors",
    "train": "triga.local_training.api",
}

if TYPE_CHECKING:
    from triga.client import Client
    from triga.core.errors import BadInput, Unreachable
    from triga.local_training.api import train
    from triga.local_training.results import Point, TrainedRun, Training, TrainingFailed
    from triga.logged_run import LoggedRun
    from triga.workers.policies.policy import Policy
else:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__


def load(
    path: str | os.PathLike[str], vec_normalize: str | os.PathLike[str] | Literal[False] | None = None
) -> "Policy":
    """The policy in a downloaded file, a checkpoint, a folder of `triga train`, or a Stable-Baselines3 zip file.

    `vec_normalize` is the zip's VecNormalize file, or False if it had none. The default is to look for it beside the
    zip. Raises BadInput.
    """
    policy: Policy = importlib.import_module("triga.workers.policies.loading").load(path, vec_normalize)
    return policy

"""What a plug-in algorithm builds on. docs/plugins.md explains it, and examples/plugin/ is a whole one."""

from triga.kernels.algorithms import ActorCriticConfig
from triga.kernels.config import OffPolicyConfig
from triga.kernels.interfaces import Batch, Minibatch
from triga.kernels.pytorch.networks import Features
from triga.kernels.pytorch.off_policy import OffPolicyAgent
from triga.kernels.pytorch.on_policy import OnPolicyAgent
from triga.workers.algorithms.common import Layers
from triga.workers.algorithms.off_policy import ContinuousSettings, EpsilonGreedySettings
from triga.workers.algorithms.on_policy import OnPolicySettings
from triga.workers.fields import Number, Whole

__all__ = [
    "ActorCriticConfig",
    "Batch",
    "ContinuousSettings",
    "EpsilonGreedySettings",
    "Features",
    "Layers",
    "Minibatch",
    "Number",
    "OffPolicyAgent",
    "OffPolicyConfig",
    "OnPolicyAgent",
    "OnPolicySettings",
    "Whole",
]

"""The classes that a plug-in algorithm builds on. docs/plugins.md explains them, and examples/plugin/ uses them."""

from triga.core.fields import Number, Whole
from triga.kernels.algorithms.common.configs import ActorCriticConfig
from triga.kernels.algorithms.common.fields import Layers
from triga.kernels.algorithms.common.off_policy import ContinuousSettings, EpsilonGreedySettings
from triga.kernels.algorithms.common.on_policy import OnPolicySettings
from triga.kernels.config import OffPolicyConfig
from triga.kernels.interfaces import Batch, Minibatch
from triga.kernels.pytorch.networks import Features
from triga.kernels.pytorch.off_policy import OffPolicyAgent
from triga.kernels.pytorch.on_policy import OnPolicyAgent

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

"""DDPG's config and settings."""

from dataclasses import dataclass
from typing import ClassVar

from triga.kernels.algorithms.common.fields import LearningRate
from triga.kernels.algorithms.common.off_policy import CriticCount, CriticsNetArch, CriticsSettings
from triga.kernels.algorithms.td3.settings import Td3Config


@dataclass(frozen=True, kw_only=True)
class DdpgConfig(Td3Config):
    """The actor is updated with every update of the critics, and the target's noise is clipped to nothing."""

    critics: int = 1
    policy_delay: int = 1
    target_noise_clip: float = 0


class DdpgSettings(CriticsSettings):
    title: ClassVar[str] = "DDPG"
    config_class = DdpgConfig
    named_cnn_net_arch: ClassVar[list[int] | None] = [256, 256]

    learning_rate: LearningRate = 1e-3
    net_arch: CriticsNetArch = [400, 300]
    n_critics: CriticCount = 1

"""TD3's config and settings."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from pydantic import Field

from triga.core.fields import NonNegative
from triga.kernels.algorithms.common.configs import ACTOR_PHASE, CriticsConfig
from triga.kernels.algorithms.common.fields import LearningRate
from triga.kernels.algorithms.common.off_policy import CriticsNetArch, CriticsSettings, PolicyDelay
from triga.kernels.algorithms.common.settings import IneffectiveSetting
from triga.kernels.config import Phases


@dataclass(frozen=True, kw_only=True)
class Td3Config(CriticsConfig):
    run_time_integers = ("policy_delay",)

    policy_delay: int = 2
    target_policy_noise: float = 0.2
    target_noise_clip: float = 0.5

    @property
    def phases(self) -> Phases:
        critics = dict.fromkeys(self.critic_names, self.critic) | self._critic_cnn_parts
        return [critics, {"actor": self._actor(self.dimensions), **self._cnn_parts}]

    @property
    def targets(self) -> list[str]:
        return list(self.parts)

    def moves_target_after(self, phase: int, updates: int) -> bool:
        return phase == ACTOR_PHASE

    @property
    def update_flops(self) -> int:
        return self._count_flops(critics_in_actor_loss=1)


class Td3Settings(CriticsSettings):
    title: ClassVar[str] = "TD3"
    config_class = Td3Config
    named_cnn_net_arch: ClassVar[list[int] | None] = [256, 256]

    learning_rate: LearningRate = 1e-3
    net_arch: CriticsNetArch = [400, 300]
    policy_delay: PolicyDelay = 2
    target_policy_noise: NonNegative = Field(0.2, description="The standard deviation of the target action's noise.")
    target_noise_clip: NonNegative = Field(0.5, description="The limit of the target action's noise.")

    def ineffective_settings(self) -> Iterator[IneffectiveSetting]:
        yield from super().ineffective_settings()
        if self.target_noise_clip:
            yield from self.ineffective_at_zero("target_policy_noise", "target_noise_clip")
        if self.target_policy_noise:
            yield from self.ineffective_at_zero("target_noise_clip", "target_policy_noise")

    def replay_fields(self, common: dict[str, Any], steps: int) -> dict[str, Any]:
        td3_fields = self.model_dump(include={"policy_delay", "target_policy_noise", "target_noise_clip"})
        return super().replay_fields(common, steps) | td3_fields

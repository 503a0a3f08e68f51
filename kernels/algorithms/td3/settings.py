"""DDPG, and TD3, which adds a second critic, a delayed actor and noise in the target."""

from collections.abc import Iterator
from typing import Any, ClassVar

from pydantic import Field

from triga.core.fields import NonNegative, Whole
from triga.kernels.algorithms.common.configs import Td3Config
from triga.kernels.algorithms.common.off_policy import CriticCount, CriticsArchitecture, CriticsSettings
from triga.kernels.algorithms.common.settings import IneffectiveSetting, LearningRate


class DdpgSettings(CriticsSettings):
    title: ClassVar[str] = "DDPG"

    learning_rate: LearningRate = 1e-3
    net_arch: CriticsArchitecture = [400, 300]
    n_critics: CriticCount = 1

    def build(self, common: dict[str, Any], steps: int) -> Td3Config:
        return Td3Config(**self.replay_fields(common, steps), policy_delay=1, target_noise_clip=0)


class Td3Settings(DdpgSettings):
    title: ClassVar[str] = "TD3"

    n_critics: CriticCount = 2
    policy_delay: Whole = Field(2, ge=1, le=10**6, description="Updates of the critics for each of the actor.")
    target_policy_noise: NonNegative = Field(0.2, description="The deviation of the noise on a target's action.")
    target_noise_clip: NonNegative = Field(0.5, description="The limit of that noise.")

    def ineffective_settings(self) -> Iterator[IneffectiveSetting]:
        yield from super().ineffective_settings()
        for zero, other in (("target_policy_noise", "target_noise_clip"), ("target_noise_clip", "target_policy_noise")):
            if getattr(self, zero) == 0 and getattr(self, other) != 0:
                message = f"This has no effect with {zero}: 0. Raise that, or leave this out."
                yield from self.without_effect((other,), message)

    def warnings(self, steps: int) -> Iterator[str]:
        yield from super().warnings(steps)
        updates = self.updates_in(steps)
        if updates and updates < self.policy_delay:
            yield (
                f"The actor will never be updated: policy_delay is {self.policy_delay:,}, and the run's updates "
                f"number {updates:,}. Lower it, or raise steps."
            )

    def build(self, common: dict[str, Any], steps: int) -> Td3Config:
        own = self.model_dump(include={"policy_delay", "target_policy_noise", "target_noise_clip"})
        return Td3Config(**self.replay_fields(common, steps), **own)

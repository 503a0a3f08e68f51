"""PPO's config and settings."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from pydantic import Field

from triga.core.fields import Positive, Whole
from triga.kernels.algorithms.common.asymmetric import AsymmetricSettings
from triga.kernels.algorithms.common.cnn import CnnSettings
from triga.kernels.algorithms.common.configs import ActorCriticConfig
from triga.kernels.algorithms.common.fields import BatchSize
from triga.kernels.algorithms.common.on_policy import GaeLambda, NormalizeAdvantage, OnPolicySettings, RolloutSteps
from triga.kernels.algorithms.common.schedule_fields import PositiveSchedule, to_schedule
from triga.kernels.algorithms.common.settings import IneffectiveSetting, RunWarning
from triga.kernels.algorithms.common.value_networks import ValueNetworkSettings
from triga.kernels.config import AgentConfig
from triga.kernels.schedules import Schedule


@dataclass(frozen=True, kw_only=True)
class PpoConfig(ActorCriticConfig):
    needs_old_policy: ClassVar[bool] = True

    clip_range: Schedule
    clip_range_vf: Schedule | None = None
    target_kl: float = math.inf

    @property
    def kl_limit(self) -> float:
        return 1.5 * self.target_kl

    def without_early_stopping(self) -> Self:
        return replace(self, target_kl=math.inf)


class PpoSettings(AsymmetricSettings, CnnSettings, ValueNetworkSettings, OnPolicySettings):
    title: ClassVar[str] = "PPO"
    config_class: ClassVar[type[AgentConfig]] = PpoConfig

    n_steps: RolloutSteps = 2048
    gae_lambda: GaeLambda = 0.95
    normalize_advantage: NormalizeAdvantage = True
    batch_size: BatchSize = 64
    n_epochs: Whole = Field(10, ge=1, le=10_000, description="Passes over each rollout.")
    clip_range: PositiveSchedule = Field(
        0.2, description="How far a probability ratio may move from 1, or a schedule such as lin_0.2."
    )
    clip_range_vf: PositiveSchedule | None = Field(
        None, description="How far a value may move, or a schedule. Unset is any distance."
    )
    target_kl: Positive | None = Field(None, description="A round ends early once the KL divergence is 1.5 times this.")

    def ineffective_settings(self) -> Iterator[IneffectiveSetting]:
        yield from super().ineffective_settings()
        if self.batch_size >= self.steps_per_round and self.n_epochs == 1:
            message = (
                "This has no effect with one update for each rollout, as the policy has not changed before that "
                "update. Raise n_epochs, lower batch_size, or leave this out."
            )
            yield from self.without_effect(("clip_range", "clip_range_vf", "target_kl"), message)
        if self.batch_size == 1:
            message = "This has no effect on a batch of one. Raise batch_size, or leave this out."
            yield from self.without_effect(("normalize_advantage",), message)
        yield from self.ineffective_at_zero("vf_coef", "clip_range_vf")

    def warnings(self, steps: int) -> Iterator[RunWarning]:
        yield from super().warnings(steps)
        if self.batch_size > self.steps_per_round:
            yield RunWarning(
                ["batch_size", "n_steps", "n_envs"],
                f"batch_size will be {self.steps_per_round:,}, not {self.batch_size:,}: a batch is at most one "
                "rollout, of n_steps times n_envs.",
            )

    def updates_after(self, steps: int) -> int:
        return self.n_epochs * math.ceil(steps / self.batch_size)

    def schedules(self, steps: int) -> dict[str, Schedule]:
        ranges = {"clip_range": self.clip_range, "clip_range_vf": self.clip_range_vf}
        return super().schedules(steps) | {name: to_schedule(value, steps) for name, value in ranges.items() if value}

    def rollout_fields(self, common: dict[str, Any]) -> dict[str, Any]:
        return super().rollout_fields(common) | {
            "batch_size": min(self.batch_size, self.steps_per_round),
            "epochs": self.n_epochs,
            "target_kl": self.target_kl or math.inf,
        }

"""Asynchronous advantage actor-critic, with one device that serves every agent."""

from collections.abc import Iterator
from typing import Any, ClassVar

from pydantic import Field

from triga.core.fields import Number, Positive, Whole
from triga.kernels.algorithms.common.cnn import CnnSettings
from triga.kernels.algorithms.common.configs import A3cConfig
from triga.kernels.algorithms.common.on_policy import OnPolicySettings
from triga.kernels.algorithms.common.settings import LearningRate
from triga.kernels.networks import CnnName


class A3cSettings(CnnSettings, OnPolicySettings):
    title: ClassVar[str] = "A3C"
    usual_cnns: ClassVar[tuple[CnnName, ...]] = ("small",)

    learning_rate: LearningRate = 7e-4
    n_envs: Whole = Field(16, ge=1, le=256, description="Agents, each with its own environment and weights.")
    n_steps: Whole = Field(5, ge=1, le=1000, description="Steps that an agent plays before it asks to be trained.")
    ent_coef: Number = Field(0.01, ge=-1e6, le=1e6, description="The weight of entropy in the loss.")
    rms_prop_eps: Positive = Field(1e-5, description="The shared RMSprop's epsilon.")

    def check(self) -> None:
        super().check()
        if self.use_sde:
            raise self.refuse("use_sde", "A3C has no rounds to draw this noise for. Try a2c.")

    def warnings(self, steps: int) -> Iterator[str]:
        """Its agents train at different times, so it has no rounds."""
        return iter(())

    def total_steps(self, steps: int) -> int:
        return -(-steps // self.n_envs) * self.n_envs

    def build(self, common: dict[str, Any], steps: int) -> A3cConfig:
        return A3cConfig(**self.rollout_fields(common), rms_prop_epsilon=self.rms_prop_eps)

"""Advantage actor-critic."""

from typing import Any, ClassVar

from pydantic import Field

from triga.core.fields import Positive
from triga.kernels.algorithms.common.cnn import CnnSettings
from triga.kernels.algorithms.common.configs import A2cConfig
from triga.kernels.algorithms.common.on_policy import OnPolicySettings
from triga.kernels.algorithms.common.settings import LearningRate


class A2cSettings(CnnSettings, OnPolicySettings):
    title: ClassVar[str] = "A2C"

    learning_rate: LearningRate = 7e-4
    use_rms_prop: bool = Field(True, description="RMSprop, or else Adam.")
    rms_prop_eps: Positive = Field(1e-5, description="RMSprop's epsilon.")

    def check(self) -> None:
        super().check()
        if not self.use_rms_prop:
            self.require_unchanged(("rms_prop_eps",), "use_rms_prop: true")

    def build(self, common: dict[str, Any], steps: int) -> A2cConfig:
        epsilon = self.rms_prop_eps if self.use_rms_prop else None
        return A2cConfig(**self.rollout_fields(common), rms_prop_epsilon=epsilon)

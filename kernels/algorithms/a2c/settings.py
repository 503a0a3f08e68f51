"""A2C's config and settings."""

from dataclasses import dataclass
from typing import ClassVar

from pydantic import Field

from triga.core.fields import Positive
from triga.kernels.algorithms.common.asymmetric import AsymmetricSettings
from triga.kernels.algorithms.common.cnn import CnnSettings
from triga.kernels.algorithms.common.configs import ActorCriticConfig
from triga.kernels.algorithms.common.fields import LearningRate
from triga.kernels.algorithms.common.on_policy import OnPolicySettings
from triga.kernels.algorithms.common.value_networks import ValueNetworkSettings
from triga.kernels.optimisers import OptimiserConfig


@dataclass(frozen=True, kw_only=True)
class A2cConfig(ActorCriticConfig):
    """A2C adds no field. It has a class because the registry finds an algorithm by the class of its config."""


class A2cSettings(AsymmetricSettings, CnnSettings, ValueNetworkSettings, OnPolicySettings):
    title: ClassVar[str] = "A2C"
    config_class = A2cConfig

    learning_rate: LearningRate = 7e-4
    use_rms_prop: bool = Field(True, description="Optimise with RMSprop. false selects Adam.")
    rms_prop_eps: Positive = Field(1e-5, description="RMSprop's epsilon.")

    def check(self) -> None:
        super().check()
        if not self.use_rms_prop:
            self.require_unchanged(("rms_prop_eps",), "use_rms_prop: true")

    def default_optimiser(self) -> OptimiserConfig:
        return OptimiserConfig("rmsprop", eps=self.rms_prop_eps) if self.use_rms_prop else super().default_optimiser()

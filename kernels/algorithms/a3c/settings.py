"""A3C's config and settings."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from pydantic import Field

from triga.core.fields import Positive, Whole
from triga.kernels.algorithms.a2c.settings import A2cConfig
from triga.kernels.algorithms.common.asymmetric import AsymmetricSettings
from triga.kernels.algorithms.common.cnn import CnnSettings
from triga.kernels.algorithms.common.fields import LearningRate
from triga.kernels.algorithms.common.on_policy import EntCoef, OnPolicySettings
from triga.kernels.algorithms.common.settings import RunWarning
from triga.kernels.algorithms.common.value_networks import ValueNetworkSettings
from triga.kernels.networks import CnnName
from triga.kernels.optimisers import OptimiserConfig


@dataclass(frozen=True, kw_only=True)
class A3cConfig(A2cConfig):
    """`envs` counts the agents. A batch is the rollouts that wait together, so `batch_size` is its largest size."""

    @property
    def snapshots(self) -> int:
        """Each agent may hold a snapshot of its own, and one more holds the newest weights."""
        return self.envs + 1

    @property
    def working_bytes(self) -> int:
        snapshot_floats = sum(network.multiply_adds for network in self.networks.values())
        if self.cnn:
            snapshot_floats += 2 * self.cnn.parameters
        return super().working_bytes + 4 * self.snapshots * snapshot_floats


class A3cSettings(AsymmetricSettings, CnnSettings, ValueNetworkSettings, OnPolicySettings):
    title: ClassVar[str] = "A3C"
    config_class = A3cConfig
    auto_cnns: ClassVar[tuple[CnnName, ...]] = ("small",)

    learning_rate: LearningRate = 7e-4
    n_envs: Whole = Field(16, ge=1, le=256, description="Agents, each with its own environment and weights.")
    n_steps: Whole = Field(5, ge=1, le=1000, description="Steps that an agent plays before it asks to be trained.")
    ent_coef: EntCoef = 0.01
    rms_prop_eps: Positive = Field(1e-5, description="The shared RMSprop's epsilon.")

    def check(self) -> None:
        super().check()
        if self.use_sde:
            raise self.refuse("use_sde", "A3C has no rounds to draw this noise for. Try a2c.")

    def warnings(self, steps: int) -> Iterator[RunWarning]:
        """A3C's agents train at different times, so the warning about a run of one round does not apply."""
        return self.unfinished_schedules(steps)

    def total_steps(self, steps: int) -> int:
        return math.ceil(steps / self.n_envs) * self.n_envs

    def default_optimiser(self) -> OptimiserConfig:
        return OptimiserConfig("rmsprop", eps=self.rms_prop_eps)

"""DQN."""

from collections.abc import Iterator
from typing import Any, ClassVar

from pydantic import Field

from triga.kernels.algorithms.common.cnn import CnnSettings
from triga.kernels.algorithms.common.configs import DqnConfig
from triga.kernels.algorithms.common.off_policy import EpsilonGreedySettings, TrainFreq
from triga.kernels.algorithms.common.settings import (
    Activation,
    BatchSize,
    IneffectiveSetting,
    Layers,
    LearningRate,
    MaxGradNorm,
)


class DqnSettings(CnnSettings, EpsilonGreedySettings):
    title: ClassVar[str] = "DQN"

    learning_rate: LearningRate = 1e-4
    batch_size: BatchSize = 32
    train_freq: TrainFreq = 4
    net_arch: Layers = Field([64, 64], description="The width of each hidden layer.")
    activation_fn: Activation = "relu"
    max_grad_norm: MaxGradNorm = 10.0
    double_q: bool = Field(False, description="The online network picks the next action, and the target values it.")

    def ineffective_settings(self) -> Iterator[IneffectiveSetting]:
        yield from super().ineffective_settings()
        if not self.net_arch:
            yield from self.without_hidden_layers(self.may_have_cnn)
        updates_each_step = self.gradient_steps == -1 and self.train_freq == self.n_envs == 1
        has_one_update_a_round = self.gradient_steps == 1 or updates_each_step
        if self.copies_target_before_each_round and has_one_update_a_round:
            message = (
                "This has no effect while the target network is a copy of the online one at every update. "
                "Raise target_update_interval, lower tau, or leave this out."
            )
            yield from self.without_effect(("double_q",), message)

    def build(self, common: dict[str, Any], steps: int) -> DqnConfig:
        return DqnConfig(
            **self.replay_fields(common, steps),
            actor_layers=tuple(self.net_arch),
            activation=self.activation_fn,
            max_grad_norm=self.max_grad_norm,
            double_q=self.double_q,
        )

"""DQN's config and settings."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from pydantic import Field

from triga.kernels.algorithms.common.cnn import CnnSettings
from triga.kernels.algorithms.common.configs import MlpConfig
from triga.kernels.algorithms.common.fields import ActivationFn, BatchSize, Layers, LearningRate, MaxGradNorm
from triga.kernels.algorithms.common.off_policy import EpsilonGreedySettings, TrainFreq
from triga.kernels.algorithms.common.settings import IneffectiveSetting
from triga.kernels.algorithms.common.value_networks import ValueNetworkSettings
from triga.kernels.config import OffPolicyConfig, Phases


@dataclass(frozen=True, kw_only=True)
class DqnConfig(MlpConfig, OffPolicyConfig):
    """The Q network is named `actor`, as the network that acts is in every algorithm."""

    double_q: bool = False

    @property
    def phases(self) -> Phases:
        q_network = replace(self._actor(self.choices[0]), layer_norm=self.layer_norm)
        return [{"actor": q_network, **self._cnn_parts}]

    @property
    def heads(self) -> Self:
        """For double Q-learning, the heads get an action mask that allows only the online network's greedy action."""
        if not self.cnn:
            return self
        return replace(super().heads, double_q=False, masked=self.masked or self.double_q)

    @property
    def targets(self) -> list[str]:
        return ["actor", *self._cnn_parts]

    @property
    def update_flops(self) -> int:
        networks = [network for network in (self.networks["actor"], self.cnn) if network]
        target_passes = 2 if self.double_q else 1
        per_sample = sum(network.training_multiply_adds + target_passes * network.multiply_adds for network in networks)
        return 2 * self.batch_size * per_sample


class DqnSettings(CnnSettings, ValueNetworkSettings, EpsilonGreedySettings):
    title: ClassVar[str] = "DQN"
    config_class = DqnConfig

    learning_rate: LearningRate = 1e-4
    batch_size: BatchSize = 32
    train_freq: TrainFreq = 4
    net_arch: Layers = Field([64, 64], description="The width of each hidden layer.")
    activation_fn: ActivationFn = "relu"
    max_grad_norm: MaxGradNorm = 10.0
    double_q: bool = Field(False, description="The online network picks the next action, and the target values it.")

    def ineffective_settings(self) -> Iterator[IneffectiveSetting]:
        yield from super().ineffective_settings()
        if not self.net_arch:
            yield from self.ineffective_without_hidden_layers(self.may_have_cnn)
        updates_each_step = self.gradient_steps == -1 and self.train_freq == self.n_envs == 1
        has_one_update_a_round = self.gradient_steps == 1 or updates_each_step
        if self.copies_target_before_each_round and has_one_update_a_round:
            message = (
                "This has no effect while the target network is a copy of the online one at every update. "
                "Raise target_update_interval, lower tau, or leave this out."
            )
            yield from self.without_effect(("double_q",), message)

    def replay_fields(self, common: dict[str, Any], steps: int) -> dict[str, Any]:
        return super().replay_fields(common, steps) | {
            "actor_layers": tuple(self.net_arch),
            "activation": self.activation_fn,
            "max_grad_norm": self.max_grad_norm,
            "double_q": self.double_q,
        }

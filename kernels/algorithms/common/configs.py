"""Each algorithm's networks and constants, shared by its torch version and its kernel."""

import math
from dataclasses import dataclass
from typing import ClassVar

from triga.kernels.config import FEATURES, AgentConfig, LinearSchedule, OffPolicyConfig, OnPolicyConfig, PartSpec
from triga.kernels.networks import Activation, MlpShape

Phases = list[dict[str, PartSpec]]


@dataclass(frozen=True, kw_only=True)
class MlpConfig(AgentConfig):
    actor_layers: tuple[int, ...]
    critic_layers: tuple[int, ...] = ()
    activation: Activation = "relu"

    def _actor(self, outputs: int, gain: float | None = None) -> MlpShape:
        return MlpShape((self.inputs, *self.actor_layers, outputs), self.activation, gain)

    @property
    def _front(self) -> dict[str, PartSpec]:
        return {FEATURES: self.cnn} if self.cnn else {}

    def _sde_log_std(self, first: float) -> PartSpec:
        return [[first] * self.actor_layers[-1]] * self.dimensions


@dataclass(frozen=True, kw_only=True)
class DqnConfig(MlpConfig, OffPolicyConfig):
    """Its actor is the Q network."""

    algorithm: ClassVar[str] = "dqn"

    double_q: bool = False

    @property
    def phases(self) -> Phases:
        return [{"actor": self._actor(self.choices[0]), **self._front}]

    @property
    def targets(self) -> list[str]:
        return ["actor", *self._front]

    @property
    def update_flops(self) -> int:
        passed = [net for net in (self.networks["actor"], self.cnn) if net]
        each = sum(net.training_multiply_adds + (1 + self.double_q) * net.multiply_adds for net in passed)
        return 2 * self.batch_size * each


@dataclass(frozen=True, kw_only=True)
class CriticsConfig(MlpConfig, OffPolicyConfig):
    critics: int = 2

    @property
    def critic(self) -> MlpShape:
        return MlpShape((self.inputs + self.dimensions, *self.critic_layers, 1), self.activation)

    @property
    def critic_names(self) -> list[str]:
        return [f"critic{number}" for number in range(self.critics)]

    def _flops(self, judges: int, actor_share: float) -> int:
        """`judges` critics judge the actor, in `actor_share` of the updates."""
        actor, critic = self.networks["actor"], self.critic
        critic_phase = actor.multiply_adds + self.critics * (critic.multiply_adds + critic.training_multiply_adds)
        actor_phase = actor.training_multiply_adds + judges * (critic.multiply_adds + critic.backward_multiply_adds)
        return int(2 * self.batch_size * (critic_phase + actor_share * actor_phase))


@dataclass(frozen=True, kw_only=True)
class Td3Config(CriticsConfig):
    """With one critic, no delay and no target noise, this is DDPG."""

    algorithm: ClassVar[str] = "td3"

    policy_delay: int = 2
    target_policy_noise: float = 0.2
    target_noise_clip: float = 0.5

    @property
    def phases(self) -> Phases:
        return [dict.fromkeys(self.critic_names, self.critic), {"actor": self._actor(self.dimensions)}]

    @property
    def targets(self) -> list[str]:
        return list(self.networks)

    def is_due(self, phase: int, updates: int) -> bool:
        return not phase or updates % self.policy_delay == 0

    @property
    def update_flops(self) -> int:
        return self._flops(judges=1, actor_share=1 / self.policy_delay)


@dataclass(frozen=True, kw_only=True)
class SacConfig(CriticsConfig):
    """The actor gives the means, and then, unless it has `sde`, the logarithms of the deviations."""

    algorithm: ClassVar[str] = "sac"

    ent_coef: float = 1.0
    target_entropy: float | None = None  # None holds ent_coef fixed
    target_update_interval: int = 1
    log_std_init: float = -3.0

    @property
    def phases(self) -> Phases:
        # Adam treats each element apart, so the coefficient can share the actor's optimiser.
        acting: dict[str, PartSpec] = {"actor": self._actor((1 if self.sde else 2) * self.dimensions)}
        if self.sde:
            acting["log_std"] = self._sde_log_std(self.log_std_init)
        if self.target_entropy is not None:
            acting["log_ent_coef"] = [math.log(self.ent_coef)]
        return [dict.fromkeys(self.critic_names, self.critic), acting]

    @property
    def targets(self) -> list[str]:
        return self.critic_names

    @property
    def update_flops(self) -> int:
        return self._flops(judges=self.critics, actor_share=1)


@dataclass(frozen=True, kw_only=True)
class ActorCriticConfig(MlpConfig, OnPolicyConfig):
    ent_coef: float = 0.0
    vf_coef: float = 0.5
    orthogonal: bool = True
    log_std_init: float = 0.0
    rms_prop_epsilon: float | None = None  # None takes Adam

    @property
    def phases(self) -> Phases:
        actor = self._actor(sum(self.choices) or self.dimensions, 0.01 if self.orthogonal else None)
        critic = MlpShape((self.inputs, *self.critic_layers, 1), self.activation, 1.0 if self.orthogonal else None)
        log_std = self._sde_log_std(self.log_std_init) if self.sde else [self.log_std_init] * self.dimensions
        deviations = {"log_std": log_std} if self.dimensions else {}
        return [{"actor": actor, "critic": critic, **deviations, **self._front}]

    @property
    def forward_output_size(self) -> int:
        """The actor's outputs, a box's log deviations, and the value."""
        return (sum(self.choices) or 2 * self.dimensions) + 1

    @property
    def update_flops(self) -> int:
        """With its share of the pass that finds the rollout's values and, for PPO, its probabilities."""
        actor, critic = self.networks.values()
        estimating = (critic.multiply_adds + actor.multiply_adds * isinstance(self, PpoConfig)) / self.epochs
        training = sum(net.training_multiply_adds for net in (actor, critic, self.cnn) if net)
        return int(2 * self.batch_size * (training + estimating))


@dataclass(frozen=True, kw_only=True)
class A2cConfig(ActorCriticConfig):
    algorithm: ClassVar[str] = "a2c"


@dataclass(frozen=True, kw_only=True)
class A3cConfig(A2cConfig):
    """`envs` counts its agents. A batch is the segments that wait together, so `batch_size` is only the largest."""

    algorithm: ClassVar[str] = "a3c"

    @property
    def snapshots(self) -> int:
        """One for each agent, and the newest."""
        return self.envs + 1

    @property
    def working_bytes(self) -> int:
        copy = sum(net.multiply_adds for net in self.networks.values()) + (2 * self.cnn.parameters if self.cnn else 0)
        return super().working_bytes + 4 * self.snapshots * copy


@dataclass(frozen=True, kw_only=True)
class PpoConfig(ActorCriticConfig):
    algorithm: ClassVar[str] = "ppo"

    clip_range: LinearSchedule
    clip_range_vf: LinearSchedule | None = None
    target_kl: float = math.inf

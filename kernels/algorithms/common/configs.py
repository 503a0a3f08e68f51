"""The base configs of the algorithms whose actor and critics are MLPs."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

from triga.kernels.activations import Activation
from triga.kernels.config import (
    CRITIC_FEATURES,
    FEATURES,
    AgentConfig,
    OffPolicyConfig,
    OnPolicyConfig,
    PartSpec,
    Phases,
)
from triga.kernels.networks import MlpShape, RnnShape
from triga.kernels.optimisers import OptimiserConfig
from triga.kernels.schedules import Schedule

CRITIC_PHASE, ACTOR_PHASE = 0, 1  # the phases of a CriticsConfig's update


@dataclass(frozen=True, kw_only=True)
class MlpConfig(AgentConfig):
    actor_layers: tuple[int, ...]
    critic_layers: tuple[int, ...] = ()
    activation: Activation = "relu"
    layer_norm: bool = False  # in the value networks

    def _actor(self, outputs: int, gain: float | None = None) -> MlpShape:
        return MlpShape((self.actor_inputs, *self.actor_layers, outputs), self.activation, gain)

    @property
    def _cnn_parts(self) -> dict[str, PartSpec]:
        return {FEATURES: self.cnn} if self.cnn else {}

    def _sde_log_std(self, initial: float) -> PartSpec:
        return [[initial] * self.actor_layers[-1]] * self.dimensions


@dataclass(frozen=True, kw_only=True)
class CriticsConfig(MlpConfig, OffPolicyConfig):
    """An off-policy actor with Q networks of continuous actions, as in TD3 and SAC."""

    critics: int = 2
    policy_delay: int = 1  # the critics' updates for each of the actor's
    has_split_features: bool = False  # whether an observation is the actor's features and then the critics'

    @property
    def inputs(self) -> int:
        return self.features // 2 if self.has_split_features else super().inputs

    @property
    def heads(self) -> Self:
        return replace(self, cnn=None, features=2 * self.inputs, has_split_features=True) if self.cnn else self

    @property
    def _critic_cnn_parts(self) -> dict[str, PartSpec]:
        """The critics share convolutional networks with each other, and not with the actor."""
        return {CRITIC_FEATURES: self.cnn} if self.cnn else {}

    @property
    def _cnn_flops(self) -> int:
        """Each phase trains one encoder. Both also take the next observations, and the critics' serves the actor."""
        if not self.cnn:
            return 0
        training, forward = self.cnn.training_multiply_adds, self.cnn.multiply_adds
        return int(2 * self.batch_size * (training + 2 * forward + (training + forward) / self.policy_delay))

    @property
    def critic(self) -> MlpShape:
        return MlpShape((self.inputs + self.dimensions, *self.critic_layers, 1), self.activation, None, self.layer_norm)

    @property
    def critic_names(self) -> list[str]:
        return [f"critic{number}" for number in range(self.critics)]

    def is_due(self, phase: int, updates: int) -> bool:
        return phase == CRITIC_PHASE or updates % self.policy_delay == 0

    def _count_flops(self, critics_in_actor_loss: int) -> int:
        """Counts an update's mean FLOPs."""
        actor, critic = self.networks["actor"], self.critic
        critic_phase = actor.multiply_adds + self.critics * (critic.multiply_adds + critic.training_multiply_adds)
        through_critics = critics_in_actor_loss * (critic.multiply_adds + critic.backward_multiply_adds)
        actor_phase = actor.training_multiply_adds + through_critics
        return int(2 * self.batch_size * (critic_phase + actor_phase / self.policy_delay)) + self._cnn_flops


@dataclass(frozen=True, kw_only=True)
class ActorCriticConfig(MlpConfig, OnPolicyConfig):
    """An on-policy actor and a value network, which share one optimiser."""

    needs_old_policy: ClassVar[bool] = False  # whether the loss reads the log probabilities of the rollout's actions
    numbers_with_schedules = ("ent_coef",)

    ent_coef: float | Schedule = 0.0
    vf_coef: float = 0.5
    orthogonal: bool = True
    log_std_init: float = 0.0
    optimiser: OptimiserConfig = OptimiserConfig(eps=1e-5)  # noqa: RUF009

    @property
    def phases(self) -> Phases:
        actor = self._actor(sum(self.choices) + self.dimensions, 0.01 if self.orthogonal else None)
        critic_gain = 1.0 if self.orthogonal else None
        critic = MlpShape((self.inputs, *self.critic_layers, 1), self.activation, critic_gain, self.layer_norm)
        parts: dict[str, PartSpec] = {"actor": actor, "critic": critic}
        if self.dimensions:
            log_std = self.log_std_init
            parts["log_std"] = self._sde_log_std(log_std) if self.sde else [log_std] * self.dimensions
        return [parts | self._cnn_parts]

    @property
    def forward_output_size(self) -> int:
        """A forward pass gives the actor's logits and means, then a Box's log standard deviations, then the value."""
        return sum(self.choices) + 2 * self.dimensions + 1

    @property
    def update_flops(self) -> int:
        """The count includes the update's share of the pass that evaluates the rollout."""
        networks: dict[str, MlpShape | RnnShape] = {**self.networks, **self.rnns}
        evaluated = [network for name, network in networks.items() if name != "actor" or self.needs_old_policy]
        evaluation = sum(network.multiply_adds for network in evaluated)
        training = sum(network.training_multiply_adds for network in (*networks.values(), self.cnn) if network)
        return int(2 * self.batch_size * (training + evaluation / self.epochs))

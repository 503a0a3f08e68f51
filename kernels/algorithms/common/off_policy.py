"""The settings of algorithms that learn from a replay."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator, Field, ValidationInfo, WithJsonSchema, field_validator

from triga.core.errors import BadInput
from triga.core.fields import AnyCase, Fraction, NonNegative, Positive, Whole, validate_as
from triga.core.spaces import ActionKind, Spaces
from triga.kernels.algorithms.common import fields
from triga.kernels.algorithms.common.asymmetric import AsymmetricSettings
from triga.kernels.algorithms.common.cnn import CnnSettings
from triga.kernels.algorithms.common.fields import ActivationFn, BatchSize, NetArch
from triga.kernels.algorithms.common.hindsight import (
    DEFAULT_INFO_BYTES,
    HER_REPLAY_BUFFER,
    HindsightSettings,
    ReplayBufferClass,
    ReplayBufferKwargs,
)
from triga.kernels.algorithms.common.settings import AlgorithmSettings, IneffectiveSetting, RunWarning, Steps
from triga.kernels.algorithms.common.value_networks import ValueNetworkSettings
from triga.kernels.config import ActionNoise, AgentConfig, OffPolicyConfig, PrioritizedReplayConfig
from triga.kernels.interfaces import MAX_PLANNED_UPDATES, StepPlan
from triga.kernels.schedules import Schedule

_OU_THETA, _OU_DT = 0.15, 0.01  # Stable-Baselines3's defaults for Ornstein-Uhlenbeck noise

_TrainFreqPair = tuple[Annotated[Whole, Field(ge=1, le=10**6)], Annotated[Literal["step", "episode"], AnyCase]]


def _validate_train_freq(value: Any) -> Any:
    pair = value if isinstance(value, list | tuple) else (value, "step")
    count, unit = validate_as(_TrainFreqPair, pair, "Must be from 1 to 1,000,000 steps, or a pair such as [1, episode]")
    return count if unit == "step" else [count, unit]


TrainFreq = Annotated[
    int | list[Any],
    BeforeValidator(_validate_train_freq),
    WithJsonSchema({}),
    Field(description="Steps of each environment between rounds of updates, or [1, episode]."),
]
Tau = Annotated[Fraction, Field(description="How far each update of a target network moves it. 1 copies.")]
CriticsNetArch = Annotated[
    NetArch,
    fields.net_arch_validator("qf"),
    WithJsonSchema({"type": "array"}),
    Field(description="The width of each hidden layer, or {pi: [...], qf: [...]} for actor and critics apart."),
]
CriticCount = Annotated[Whole, Field(ge=1, le=16, description="Q networks. The lowest value gives the target.")]
PolicyDelay = Annotated[
    Whole, Field(ge=1, le=10**6, description="Updates of the critics for each update of the actor.")
]


class OffPolicySettings(AlgorithmSettings):
    config_class: ClassVar[type[AgentConfig]] = OffPolicyConfig

    batch_size: BatchSize = 256
    buffer_size: Whole = Field(1_000_000, ge=1, le=2**31, description="Transitions that the replay keeps.")
    learning_starts: Whole = Field(100, ge=0, le=10**12, description="Steps of random play before the first update.")
    train_freq: TrainFreq = 1
    gradient_steps: Whole = Field(1, ge=-1, le=2**31, description="Updates in each round. -1 is one for each step.")
    tau: Tau = 0.005
    n_steps: Whole = Field(1, ge=1, le=1000, description="Steps of reward in each target.")
    prioritized_replay: bool = Field(False, description="Sample transitions by their last TD error.")
    prioritized_replay_alpha: Fraction = Field(0.6, description="The exponent of the TD errors. 0 samples uniformly.")
    prioritized_replay_beta0: Fraction = Field(0.4, description="The importance weights' exponent. It rises to 1.")
    prioritized_replay_eps: Positive = Field(1e-6, description="A constant that is added to each TD error.")
    replay_buffer_class: ReplayBufferClass = "ReplayBuffer"
    replay_buffer_kwargs: ReplayBufferKwargs = Field(None, validate_default=True)

    @field_validator("replay_buffer_kwargs")
    @classmethod
    def _resolve_replay_kwargs(cls, given: HindsightSettings | None, info: ValidationInfo) -> HindsightSettings | None:
        """Only HER has these. A sweep may switch it off in a resolved spec, which then still holds their defaults."""
        if info.data.get("replay_buffer_class") == HER_REPLAY_BUFFER:
            return given or HindsightSettings()
        return None if given == HindsightSettings() else given

    def check(self) -> None:
        super().check()
        if self.replay_buffer_class != HER_REPLAY_BUFFER:
            self.require_unchanged(("replay_buffer_kwargs",), f"replay_buffer_class: {HER_REPLAY_BUFFER}")
        elif self.replay_buffer_kwargs:
            self._check_hindsight(self.replay_buffer_kwargs)
        if self.episodes_per_round and self.n_envs > 1:
            raise self.refuse("train_freq", "Counting episodes needs n_envs: 1.")
        if not self.prioritized_replay:
            names = ("prioritized_replay_alpha", "prioritized_replay_beta0", "prioritized_replay_eps")
            self.require_unchanged(names, "prioritized_replay: true")

    def _check_hindsight(self, hindsight: HindsightSettings) -> None:
        if self.n_steps > 1:
            message = "HER needs n_steps: 1. The later steps of a return were chosen for another goal than its new one."
            raise self.refuse("n_steps", message)
        if self.prioritized_replay:
            message = "HER samples uniformly. A transition gets a new goal each time, so it has no TD error of its own."
            raise self.refuse("prioritized_replay", message)
        if hindsight.max_info_bytes != DEFAULT_INFO_BYTES and not hindsight.copy_info_dict:
            raise self.refuse("replay_buffer_kwargs.max_info_bytes", "This has no effect without copy_info_dict: true.")

    def ineffective_settings(self) -> Iterator[IneffectiveSetting]:
        yield from super().ineffective_settings()
        if self.gamma == 0:
            message = "This has no effect with gamma: 0, where a target is one reward. Raise gamma, or leave this out."
            yield from self.without_effect(("n_steps", "tau", "target_update_interval"), message)
            yield from self.without_effect(("double_q", "target_policy_noise", "target_noise_clip"), message)
        if self.tau == 0:
            message = "This has no effect with tau: 0, which never moves the target. Raise tau, or leave this out."
            yield from self.without_effect(("target_update_interval",), message)
        if self.prioritized_replay:
            names = ("prioritized_replay_beta0", "prioritized_replay_eps")
            yield from self.ineffective_at_zero("prioritized_replay_alpha", *names)

    def updates_in(self, steps: int) -> int | None:
        """Counts the updates of a whole run. Returns None where they depend on the lengths of its episodes."""
        total = self.total_steps(steps)
        if self.gradient_steps == 0 or total <= self.learning_starts:
            return 0
        if self.episodes_per_round:
            return None
        rounds = total // self.steps_per_round - self.learning_starts // self.steps_per_round
        return rounds * self.updates_after(self.steps_per_round)

    def warnings(self, steps: int) -> Iterator[RunWarning]:
        yield from super().warnings(steps)
        if self.buffer_size < self.n_envs:
            text = f"buffer_size will be {self.n_envs:,}, not {self.buffer_size:,}: it holds a step of each of n_envs."
            yield RunWarning(["buffer_size", "n_envs"], text)
        updates = self.updates_in(steps)
        first_round = (self.learning_starts // self.steps_per_round + 1) * self.steps_per_round
        if self.gradient_steps == 0:
            text = "The run will make no update, so it will learn nothing: gradient_steps is 0."
            yield RunWarning(["gradient_steps"], text)
        elif updates == 0:
            yield RunWarning(
                ["learning_starts", "train_freq"],
                f"The run will make no update, so it will learn nothing: it ends at step {self.total_steps(steps):,}, "
                f"and no update comes before step {first_round:,}. "
                "Raise steps, or lower learning_starts or train_freq.",
            )
        else:
            yield from self.zero_rate(first_round, steps)

    def planned_values(self, steps: int) -> dict[str, Any]:
        gradient_steps = self.gradient_steps if self.episodes_per_round else self.updates_after(self.steps_per_round)
        return super().planned_values(steps) | {
            "learning_starts": min(self.learning_starts, self.total_steps(steps)),
            "train_freq": self.train_freq,
            "gradient_steps": gradient_steps,
        }

    @property
    def episodes_per_round(self) -> int | None:
        return None if isinstance(self.train_freq, int) else int(self.train_freq[0])

    @property
    def steps_per_round(self) -> int:
        return self.train_freq * self.n_envs if isinstance(self.train_freq, int) else 1

    def updates_after(self, steps: int) -> int:
        return steps if self.gradient_steps < 0 else self.gradient_steps

    def fill_plan(self, plan: StepPlan, steps: Steps, total: int) -> None:
        plan["exploration"] = steps < self.learning_starts
        if not self.episodes_per_round:
            steps_after = steps + self.n_envs
            is_due = (steps_after % self.steps_per_round == 0) & (steps_after > self.learning_starts)
            plan["updates"][is_due] = min(self.updates_after(self.steps_per_round), MAX_PLANNED_UPDATES)

    def build(self, common: dict[str, Any], steps: int) -> AgentConfig:
        return self.config_class(**self.replay_fields(common, steps))

    def replay_fields(self, common: dict[str, Any], steps: int) -> dict[str, Any]:
        """Returns the fields of the config. A subclass adds those of its own config class."""
        priorities = None
        if self.prioritized_replay:
            beta = Schedule.linear(self.prioritized_replay_beta0, 1.0)
            priorities = PrioritizedReplayConfig(self.prioritized_replay_alpha, beta, self.prioritized_replay_eps)
        return common | {
            "capacity": max(1, min(self.buffer_size, steps) // self.n_envs) * self.n_envs,
            "batch_size": self.batch_size,
            "tau": self.tau,
            "n_steps": self.n_steps,
            "priorities": priorities,
            "hindsight": self.replay_buffer_kwargs.config() if self.replay_buffer_kwargs else None,
        }


class EpsilonGreedySettings(OffPolicySettings):
    """The base for Discrete actions, with ε-greedy exploration and a target network that is updated at intervals."""

    action_kinds: ClassVar[tuple[ActionKind, ...]] = ("Discrete",)

    tau: Tau = 1.0
    target_update_interval: Whole = Field(
        10_000, ge=1, le=10**12, description="Environment steps between updates of the target network."
    )
    exploration_fraction: Fraction = Field(0.1, description="The fraction of the run over which ε falls.")
    exploration_initial_eps: Fraction = Field(1.0, description="The initial ε, the probability of a random action.")
    exploration_final_eps: Fraction = Field(0.05, description="ε once it has fallen.")

    def ineffective_settings(self) -> Iterator[IneffectiveSetting]:
        yield from super().ineffective_settings()
        if self.exploration_initial_eps != self.exploration_final_eps:
            yield from self.ineffective_at_zero("exploration_fraction", "exploration_initial_eps")
        elif self.exploration_fraction:
            message = "This has no effect while ε starts and ends at one value. Let them differ, or leave this out."
            yield from self.without_effect(("exploration_fraction",), message)

    @property
    def steps_between_target_updates(self) -> int:
        return max(1, self.target_update_interval // self.n_envs) * self.n_envs

    @property
    def copies_target_before_each_round(self) -> bool:
        return self.tau == 1 and self.steps_between_target_updates <= self.steps_per_round

    def _decays_before_learning(self, steps: int) -> bool:
        """Tells whether ε has its final value by the time that random play ends and it is first used."""
        return self.exploration_fraction * steps <= self.learning_starts

    def warnings(self, steps: int) -> Iterator[RunWarning]:
        yield from super().warnings(steps)
        if self.updates_in(steps) == 0:
            return
        if self.gamma and self.tau and self.steps_between_target_updates > self.total_steps(steps):
            yield RunWarning(
                ["target_update_interval"],
                f"The target network will never be updated: target_update_interval is {self.target_update_interval:,}, "
                f"and the run has {self.total_steps(steps):,} steps. Lower it, or raise steps.",
            )
        decays = self.exploration_fraction and self.exploration_initial_eps != self.exploration_final_eps
        if decays and self._decays_before_learning(steps):
            yield RunWarning(
                ["exploration_fraction", "exploration_initial_eps", "learning_starts"],
                f"exploration_fraction and exploration_initial_eps will have no effect: ε has fallen by step "
                f"{self.exploration_fraction * steps:,.0f}, and play is random until step {self.learning_starts:,}. "
                "Raise exploration_fraction or steps, or lower learning_starts.",
            )

    def planned_values(self, steps: int) -> dict[str, Any]:
        interval = min(self.steps_between_target_updates, self.total_steps(steps) + 1)
        decay = self.exploration_initial_eps, self.exploration_fraction
        return super().planned_values(steps) | {
            "target_update_interval": 1 if self.copies_target_before_each_round else interval,
            "exploration_decay": None if self._decays_before_learning(steps) else decay,
            "exploration_final_eps": self.exploration_final_eps,
        }

    def exploration(self, progress: Any) -> Any:
        """Returns ε at this fraction of the run, which may be a number or an array."""
        decayed = np.minimum(progress / self.exploration_fraction, 1) if self.exploration_fraction else 1
        return self.exploration_initial_eps + (self.exploration_final_eps - self.exploration_initial_eps) * decayed

    def fill_plan(self, plan: StepPlan, steps: Steps, total: int) -> None:
        super().fill_plan(plan, steps, total)
        plan["exploration"] = np.maximum(plan["exploration"], self.exploration(steps / total))
        plan["should_update_target"] = (steps + self.n_envs) % self.steps_between_target_updates == 0

    def scheduled_metrics(self, progress: float, steps: int) -> dict[str, float]:
        exploration = {"rollout/exploration_rate": float(self.exploration(progress))}
        return exploration | super().scheduled_metrics(progress, steps)


class ContinuousSettings(OffPolicySettings):
    """The base for a bounded Box of actions, which the agent sees as [-1, 1]."""

    action_kinds: ClassVar[tuple[ActionKind, ...]] = ("Box",)

    noise_type: Annotated[Literal["none", "normal", "ornstein-uhlenbeck"], AnyCase] = Field(
        "none", description="The noise that is added to actions while training."
    )
    noise_std: NonNegative = Field(0.1, description="The noise's deviation, where 1 is half the action's range.")

    def check(self) -> None:
        super().check()
        if self.noise_type == "none":
            self.require_unchanged(("noise_std",), "a noise_type")

    def ineffective_settings(self) -> Iterator[IneffectiveSetting]:
        yield from super().ineffective_settings()
        if self.noise_std == 0:
            message = "This has no effect with noise_std: 0. Raise that, or leave both out."
            yield from self.without_effect(("noise_type",), message)

    def _check_spaces(self, spaces: Spaces) -> None:
        if spaces.action_kind == "Box" and not spaces.bounded:
            raise BadInput.at(
                "algorithm",
                f"{self.title} squashes actions into their bounds, and these are unbounded: {spaces.actions}. "
                "Give the Box finite bounds, or try ppo.",
            )
        super()._check_spaces(spaces)

    def replay_fields(self, common: dict[str, Any], steps: int) -> dict[str, Any]:
        noise = None
        if self.noise_type == "normal":
            noise = ActionNoise(self.noise_std)
        elif self.noise_type == "ornstein-uhlenbeck":
            noise = ActionNoise(self.noise_std * math.sqrt(_OU_DT), decay=1 - _OU_THETA * _OU_DT)
        return super().replay_fields(common, steps) | {"noise": noise}


class CriticsSettings(AsymmetricSettings, CnnSettings, ValueNetworkSettings, ContinuousSettings):
    """The base for an actor with Q networks of continuous actions. Its config class must be a CriticsConfig."""

    named_cnn_net_arch: ClassVar[list[int] | None] = None
    had_cnn_in_first_release: ClassVar[bool] = False

    net_arch: CriticsNetArch = [256, 256]
    activation_fn: ActivationFn = "relu"
    n_critics: CriticCount = 2

    def ineffective_settings(self) -> Iterator[IneffectiveSetting]:
        yield from super().ineffective_settings()
        if not fields.has_hidden_layers(self.net_arch):
            yield from self.ineffective_without_hidden_layers(self.may_have_cnn)

    def warnings(self, steps: int) -> Iterator[RunWarning]:
        yield from super().warnings(steps)
        updates, policy_delay = self.updates_in(steps), getattr(self, "policy_delay", 1)
        if updates and updates < policy_delay:
            yield RunWarning(
                ["policy_delay"],
                f"The actor will never be updated: policy_delay is {policy_delay:,}, and the run's updates "
                f"number {updates:,}. Lower it, or raise steps.",
            )

    def replay_fields(self, common: dict[str, Any], steps: int) -> dict[str, Any]:
        networks = {"activation": self.activation_fn, "critics": self.n_critics}
        return super().replay_fields(common, steps) | fields.split_net_arch(self.net_arch, "qf") | networks

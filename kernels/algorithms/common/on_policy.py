"""The settings of algorithms that learn from a fresh rollout, with an actor and a value network."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

from pydantic import Field, WithJsonSchema

from triga.core.fields import Fraction, NonNegative, Number, Whole
from triga.core.spaces import ActionKind
from triga.kernels.algorithms.common import fields
from triga.kernels.algorithms.common.configs import ActorCriticConfig
from triga.kernels.algorithms.common.fields import ActivationFn, MaxGradNorm, NetArch
from triga.kernels.algorithms.common.schedule_fields import SignedSchedule, is_schedule, to_schedule
from triga.kernels.algorithms.common.sde import SdeSettings
from triga.kernels.algorithms.common.settings import IneffectiveSetting, RunWarning, Steps
from triga.kernels.config import AgentConfig
from triga.kernels.interfaces import MAX_PLANNED_UPDATES, StepPlan
from triga.kernels.optimisers import OptimiserConfig, OptimiserName
from triga.kernels.schedules import Schedule

MAX_ROLLOUT = 2**24

RolloutSteps = Annotated[Whole, Field(ge=1, description="Steps of each environment in a rollout.")]
GaeLambda = Annotated[Fraction, Field(description="GAE's λ. 0 gives one-step advantages, and 1 whole returns.")]
EntCoef = Annotated[
    SignedSchedule, Field(description="The weight of entropy in the loss, or a schedule such as lin_0.01.")
]
NormalizeAdvantage = Annotated[bool, Field(description="Give each batch's advantages mean 0 and deviation 1.")]


class OnPolicySettings(SdeSettings):
    config_class: ClassVar[type[AgentConfig]] = ActorCriticConfig
    action_kinds: ClassVar[tuple[ActionKind, ...]] = (
        "Box",
        "Discrete",
        "MultiDiscrete",
        "MultiBinary",
        "Dict",
        "Tuple",
    )

    n_steps: RolloutSteps = 5
    gae_lambda: GaeLambda = 1.0
    normalize_advantage: NormalizeAdvantage = False
    ent_coef: EntCoef = 0.0
    vf_coef: NonNegative = Field(0.5, description="The weight of the value loss.")
    max_grad_norm: MaxGradNorm = 0.5
    net_arch: Annotated[NetArch, fields.net_arch_validator("vf"), WithJsonSchema({"type": "array"})] = Field(
        [64, 64], description="The width of each hidden layer, or {pi: [...], vf: [...]} for the two networks apart."
    )
    activation_fn: ActivationFn = "tanh"
    ortho_init: bool = Field(True, description="Start from orthogonal weights.")
    log_std_init: Number = Field(0.0, ge=-20, le=20, description="The initial log standard deviation of Box actions.")

    def check(self) -> None:
        super().check()
        if self.steps_per_round > MAX_ROLLOUT:
            raise self.refuse("n_steps", f"n_steps times n_envs must be at most {MAX_ROLLOUT:,}.")

    def ineffective_settings(self) -> Iterator[IneffectiveSetting]:
        yield from super().ineffective_settings()
        if self.gamma == 0 or self.n_steps == 1:
            cause = "gamma: 0" if self.gamma == 0 else "n_steps: 1"
            message = f"This has no effect with {cause}, as an advantage has one step. Raise that, or leave this out."
            yield from self.without_effect(("gae_lambda",), message)
        if self.steps_per_round == 1:
            message = "This has no effect on a batch of one. Raise n_steps or n_envs, or leave this out."
            yield from self.without_effect(("normalize_advantage",), message)
        yield from self._ineffective_beside_optimiser()
        if not fields.has_hidden_layers(self.net_arch):
            yield from self.ineffective_without_hidden_layers(getattr(self, "may_have_cnn", False))

    def named_optimiser(self, name: OptimiserName) -> OptimiserConfig:
        """As in Stable-Baselines3, Adam has a larger epsilon here unless it is given any arguments."""
        if name == "adam" and (self._has_own_optimiser_settings() or not self.optimizer_kwargs):
            return OptimiserConfig(eps=1e-5)
        return super().named_optimiser(name)

    def _ineffective_beside_optimiser(self) -> Iterator[IneffectiveSetting]:
        """Reports the settings of RMSprop that optimizer_class or optimizer_kwargs replace."""
        if self.optimizer_class != "auto":
            message = (
                "This has no effect with an optimizer_class. Give its eps in optimizer_kwargs, and leave this out."
            )
            yield from self.without_effect(("use_rms_prop", "rms_prop_eps"), message)
        if "eps" in self.optimizer_kwargs:
            yield from self.without_effect(
                ("rms_prop_eps",), "This has no effect with eps in optimizer_kwargs. Give only one."
            )

    def initialisation_settings(self) -> list[str]:
        return ["ortho_init", "log_std_init"]

    def warnings(self, steps: int) -> Iterator[RunWarning]:
        yield from super().warnings(steps)
        yield from self.zero_rate(self.steps_per_round, steps)

    def schedules(self, steps: int) -> dict[str, Schedule]:
        schedules = super().schedules(steps)
        if is_schedule(self.ent_coef):
            schedules["ent_coef"] = to_schedule(self.ent_coef, steps)
        return schedules

    @property
    def steps_per_round(self) -> int:
        return self.n_steps * self.n_envs

    def total_steps(self, steps: int) -> int:
        return math.ceil(steps / self.steps_per_round) * self.steps_per_round

    def updates_after(self, steps: int) -> int:
        return 1

    def fill_plan(self, plan: StepPlan, steps: Steps, total: int) -> None:
        is_due = (steps + self.n_envs) % self.steps_per_round == 0
        plan["updates"][is_due] = min(self.updates_after(self.steps_per_round), MAX_PLANNED_UPDATES)

    def build(self, common: dict[str, Any], steps: int) -> AgentConfig:
        return self.config_class(**self.rollout_fields(common))

    def rollout_fields(self, common: dict[str, Any]) -> dict[str, Any]:
        """Returns the fields of the config. A subclass adds those of its own config class."""
        if not common["dimensions"]:
            self.require_unchanged(("log_std_init",), "Box actions")
        same_names = {"gae_lambda", "normalize_advantage", "ent_coef", "vf_coef", "max_grad_norm", "log_std_init"}
        layers = fields.split_net_arch(self.net_arch, "vf")
        return {
            **self.model_dump(include=same_names),
            **common,  # This has ent_coef if it is a schedule.
            **layers,
            "sde": self.sde(common["dimensions"], layers["actor_layers"]),
            "capacity": self.steps_per_round,
            "batch_size": self.steps_per_round,
            "activation": self.activation_fn,
            "orthogonal": self.ortho_init,
        }

"""SAC's config and settings."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema

from triga.core.fields import FLOAT32_MAX, AnyCase, Number, Positive, Whole, validate_as
from triga.kernels.algorithms.common.configs import CRITIC_PHASE, CriticsConfig
from triga.kernels.algorithms.common.off_policy import CriticsSettings, PolicyDelay
from triga.kernels.algorithms.common.schedule_fields import (
    ScheduleSetting,
    ValueRange,
    is_schedule,
    to_schedule,
    validate_setting,
)
from triga.kernels.algorithms.common.sde import SdeSettings
from triga.kernels.algorithms.common.settings import IneffectiveSetting, RunWarning, Steps
from triga.kernels.config import PartSpec, Phases
from triga.kernels.interfaces import StepPlan
from triga.kernels.schedules import Schedule, as_schedule

_Auto = Annotated[Literal["auto"], AnyCase]
_Signed = Annotated[Number, Field(ge=-FLOAT32_MAX, le=FLOAT32_MAX)]


@dataclass(frozen=True, kw_only=True)
class SacConfig(CriticsConfig):
    """The actor gives the actions' means and then, unless it has `sde`, their log standard deviations."""

    run_time_integers: ClassVar[tuple[str, ...]] = ("target_update_interval", "policy_delay")
    numbers_with_schedules = ("ent_coef",)

    ent_coef: float | Schedule = 1.0
    target_entropy: float | None = None  # With None, ent_coef is not learnt.
    target_update_interval: int = 1
    log_std_init: float = -3.0
    use_expln: bool = False

    @property
    def phases(self) -> Phases:
        actor_parts: dict[str, PartSpec] = {"actor": self._actor(self.dimensions if self.sde else 2 * self.dimensions)}
        if self.sde:
            actor_parts["log_std"] = self._sde_log_std(self.log_std_init)
        if self.target_entropy is not None:
            # Every optimiser treats each element apart, so the coefficient can share the actor's optimiser.
            actor_parts["log_ent_coef"] = [math.log(as_schedule(self.ent_coef).first)]
        return [dict.fromkeys(self.critic_names, self.critic) | self._critic_cnn_parts, actor_parts | self._cnn_parts]

    @property
    def targets(self) -> list[str]:
        return [*self.critic_names, *self._critic_cnn_parts]

    def moves_target_after(self, phase: int, updates: int) -> bool:
        return phase == CRITIC_PHASE and updates % self.target_update_interval == 0

    @property
    def update_flops(self) -> int:
        return self._count_flops(critics_in_actor_loss=self.critics)


def _validate_ent_coef(value: Any) -> Any:
    forms = "Must be a number from 0, auto, auto_0.1 to learn it from 0.1, or a schedule such as lin_0.2"
    text = value.strip().lower() if isinstance(value, str) else ""
    if text.startswith("auto_"):
        initial = validate_as(Positive, text.partition("_")[2], forms)
        return f"auto_{initial!r}"
    if text == "auto":
        return text
    return validate_setting(value, ValueRange(0, FLOAT32_MAX, forms), forms)


def _validate_target_entropy(value: Any) -> Any:
    return validate_as(_Auto | _Signed, value, "Must be a number or auto")


class SacSettings(SdeSettings, CriticsSettings):
    title: ClassVar[str] = "SAC"
    config_class = SacConfig
    sde_only_settings = ("use_sde_at_warmup", "log_std_init", "use_expln")

    ent_coef: Annotated[ScheduleSetting, BeforeValidator(_validate_ent_coef), WithJsonSchema({})] = Field(
        "auto",
        description="The entropy coefficient. auto learns it from 1, and auto_0.1 from 0.1. lin_0.2 is a schedule.",
    )
    target_entropy: Annotated[float | str, BeforeValidator(_validate_target_entropy), WithJsonSchema({})] = Field(
        "auto", description="The entropy that a learnt ent_coef aims for. auto is minus the action's dimensions."
    )
    target_update_interval: Whole = Field(1, ge=1, le=10**6, description="Updates between target updates.")
    policy_delay: PolicyDelay = 1
    use_sde_at_warmup: bool = Field(False, description="Before learning_starts, explore by use_sde and not at random.")
    log_std_init: Number = Field(-3.0, ge=-20, le=20, description="The initial log std of use_sde's noise weights.")
    use_expln: bool = Field(False, description="Let the std of use_sde's noise weights grow only slowly above 1.")

    @property
    def learns_ent_coef(self) -> bool:
        return str(self.ent_coef).startswith("auto")

    def check(self) -> None:
        super().check()
        if not self.learns_ent_coef:
            self.require_unchanged(("target_entropy",), "ent_coef: auto")
        if not self.use_sde:
            self.require_unchanged(self.sde_only_settings, "use_sde: true")

    def ineffective_settings(self) -> Iterator[IneffectiveSetting]:
        yield from super().ineffective_settings()
        yield from self.ineffective_at_zero("learning_starts", "use_sde_at_warmup")

    def initialisation_settings(self) -> list[str]:
        return ["log_std_init", "ent_coef"] if str(self.ent_coef).startswith("auto_") else ["log_std_init"]

    def warnings(self, steps: int) -> Iterator[RunWarning]:
        yield from super().warnings(steps)
        updates = self.updates_in(steps)
        if updates and updates < self.target_update_interval:
            yield RunWarning(
                ["target_update_interval"],
                f"The target networks will never be updated: target_update_interval is "
                f"{self.target_update_interval:,}, and the run's updates number {updates:,}. Lower it, or raise steps.",
            )

    def schedules(self, steps: int) -> dict[str, Schedule]:
        schedules = super().schedules(steps)
        if is_schedule(self.ent_coef):
            schedules["ent_coef"] = to_schedule(self.ent_coef, steps)
        return schedules

    def planned_values(self, steps: int) -> dict[str, Any]:
        return super().planned_values(steps) | {"use_sde_at_warmup": self.use_sde_at_warmup}

    def fill_plan(self, plan: StepPlan, steps: Steps, total: int) -> None:
        super().fill_plan(plan, steps, total)
        if self.use_sde_at_warmup:
            plan["exploration"] = 0

    def replay_fields(self, common: dict[str, Any], steps: int) -> dict[str, Any]:
        if self.learns_ent_coef:
            ent_coef = float(str(self.ent_coef).partition("_")[2] or 1)
            target_entropy = -common["dimensions"] if self.target_entropy == "auto" else self.target_entropy
        else:
            ent_coef, target_entropy = common.get("ent_coef", self.ent_coef), None
        fields = super().replay_fields(common, steps)
        return fields | {
            "sde": self.sde(common["dimensions"], fields["actor_layers"]),
            "log_std_init": self.log_std_init,
            "use_expln": self.use_expln,
            "ent_coef": ent_coef,
            "policy_delay": self.policy_delay,
            "target_entropy": target_entropy,
            "target_update_interval": self.target_update_interval,
        }

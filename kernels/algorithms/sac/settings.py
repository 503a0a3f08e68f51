"""Soft actor-critic."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema

from triga.core.fields import FLOAT32_MAX, AnyCase, NonNegative, Number, Positive, Whole, validate_as
from triga.kernels.algorithms.common.configs import SacConfig
from triga.kernels.algorithms.common.off_policy import CriticsSettings
from triga.kernels.algorithms.common.sde import SdeSettings
from triga.kernels.algorithms.common.settings import IneffectiveSetting, Steps
from triga.kernels.interfaces import StepPlan

_Auto = Annotated[Literal["auto"], AnyCase]
_Signed = Annotated[Number, Field(ge=-FLOAT32_MAX, le=FLOAT32_MAX)]


def _ent_coef(value: Any) -> Any:
    forms = "Must be a number from 0, auto, or auto_0.1 to learn it from 0.1"
    if isinstance(value, str) and value.lower().startswith("auto_"):
        return f"auto_{validate_as(Positive, value[5:], forms)!r}"
    return validate_as(_Auto | NonNegative, value, forms)


def _target_entropy(value: Any) -> Any:
    return validate_as(_Auto | _Signed, value, "Must be a number or auto")


class SacSettings(SdeSettings, CriticsSettings):
    title: ClassVar[str] = "SAC"

    ent_coef: Annotated[float | str, BeforeValidator(_ent_coef), WithJsonSchema({})] = Field(
        "auto", description="The weight of entropy. auto learns it from 1, and auto_0.1 from 0.1."
    )
    target_entropy: Annotated[float | str, BeforeValidator(_target_entropy), WithJsonSchema({})] = Field(
        "auto", description="What a learnt weight aims for. auto is minus the action's dimensions."
    )
    target_update_interval: Whole = Field(1, ge=1, le=10**6, description="Updates between those of the targets.")
    use_sde_at_warmup: bool = Field(False, description="Before learning_starts, explore by use_sde and not at random.")
    log_std_init: Number = Field(-3.0, ge=-20, le=20, description="The first log deviation of use_sde's weights.")

    def check(self) -> None:
        super().check()
        if not isinstance(self.ent_coef, str):
            self.require_unchanged(("target_entropy",), "ent_coef: auto")
        if not self.use_sde:
            self.require_unchanged(("use_sde_at_warmup", "log_std_init"), "use_sde: true")

    def ineffective_settings(self) -> Iterator[IneffectiveSetting]:
        yield from super().ineffective_settings()
        if self.learning_starts == 0:
            message = "This has no effect with learning_starts: 0. Raise that, or leave this out."
            yield from self.without_effect(("use_sde_at_warmup",), message)

    def warnings(self, steps: int) -> Iterator[str]:
        yield from super().warnings(steps)
        updates = self.updates_in(steps)
        if updates and updates < self.target_update_interval:
            yield (
                f"The target networks will never be updated: target_update_interval is "
                f"{self.target_update_interval:,}, and the run's updates number {updates:,}. Lower it, or raise steps."
            )

    def planned_values(self, steps: int) -> dict[str, Any]:
        return super().planned_values(steps) | {"use_sde_at_warmup": self.use_sde_at_warmup}

    def fill_plan(self, plan: StepPlan, steps: Steps, total: int) -> None:
        super().fill_plan(plan, steps, total)
        if self.use_sde_at_warmup:
            plan["exploration"] = 0

    def build(self, common: dict[str, Any], steps: int) -> SacConfig:
        if isinstance(self.ent_coef, str):
            ent_coef = float(self.ent_coef[5:] or 1)
            target = -common["dimensions"] if isinstance(self.target_entropy, str) else self.target_entropy
        else:
            ent_coef, target = self.ent_coef, None
        fields = self.replay_fields(common, steps)
        return SacConfig(
            **fields,
            sde=self.sde(common["dimensions"], fields["actor_layers"]),
            log_std_init=self.log_std_init,
            ent_coef=ent_coef,
            target_entropy=target,
            target_update_interval=self.target_update_interval,
        )

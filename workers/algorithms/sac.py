"""Soft actor-critic."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema

from triga.kernels.algorithms import SacConfig
from triga.workers.algorithms.off_policy import CriticsSettings
from triga.workers.fields import FLOAT32_MAX, AnyCase, NotNegative, Number, Positive, Whole, read_as

_Auto = Annotated[Literal["auto"], AnyCase]


def _ent_coef(value: Any) -> Any:
    forms = "Must be a number from 0, auto, or auto_0.1 to learn it from 0.1"
    if isinstance(value, str) and value.lower().startswith("auto_"):
        return f"auto_{read_as(Positive, value[5:], forms)!r}"
    return read_as(_Auto | NotNegative, value, forms)


def _target_entropy(value: Any) -> Any:
    return read_as(_Auto | Annotated[Number, Field(ge=-FLOAT32_MAX, le=FLOAT32_MAX)], value, "Must be a number or auto")


class SacSettings(CriticsSettings):
    title: ClassVar[str] = "SAC"

    ent_coef: Annotated[float | str, BeforeValidator(_ent_coef), WithJsonSchema({})] = Field(
        "auto", description="The weight of entropy. auto learns it from 1, and auto_0.1 from 0.1."
    )
    target_entropy: Annotated[float | str, BeforeValidator(_target_entropy), WithJsonSchema({})] = Field(
        "auto", description="What a learnt weight aims for. auto is minus the action's dimensions."
    )
    target_update_interval: Whole = Field(1, ge=1, le=10**6, description="Updates between those of the targets.")

    def check(self) -> None:
        super().check()
        if not isinstance(self.ent_coef, str):
            self.require_unchanged(("target_entropy",), "ent_coef: auto")

    def build(self, common: dict[str, Any], steps: int) -> SacConfig:
        if isinstance(self.ent_coef, str):
            ent_coef = float(self.ent_coef[5:] or 1)
            target = -common["dimensions"] if isinstance(self.target_entropy, str) else self.target_entropy
        else:
            ent_coef, target = self.ent_coef, None
        return SacConfig(
            **self.replay_fields(common, steps),
            ent_coef=ent_coef,
            target_entropy=target,
            target_update_interval=self.target_update_interval,
        )

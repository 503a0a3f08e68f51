"""The spec's `stop` section: the rules by which a run finishes before its total of steps."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from triga.core.fields import Number, Section, Whole
from triga.core.units import parse_duration

EVALUATION_RULES = ("reward_threshold", "max_no_improvement_evals")
# Each of these follows "Stopped early:", for one run or for several.
EARLY_STOP_CAUSES = {
    "reward_threshold": "return reached",
    "no_improvement": "no improvement",
    "time_limit": "time limit",
    "callback": "ended by a script",
}
_MAX_EVALUATIONS = 10**6


def _parse_seconds(value: Any) -> Any:
    is_text_with_unit = isinstance(value, str) and value.strip()[-1:].isalpha()
    return parse_duration(value) if is_text_with_unit else value


class StopSettings(Section):
    reward_threshold: Number | None = Field(None, description="Finish once an evaluation's mean return is this high.")
    time: Annotated[Number, Field(ge=1, le=10**9), BeforeValidator(_parse_seconds)] | None = Field(
        None, description="Finish after running this long, such as 90s or 1h30m. Waiting and pauses do not count."
    )
    max_no_improvement_evals: Whole | None = Field(
        None,
        ge=0,
        le=_MAX_EVALUATIONS,
        description="Finish once more than this many evaluations in a row bring no new best.",
    )
    min_evals: Whole = Field(
        0, ge=0, le=_MAX_EVALUATIONS, description="The first evaluations that max_no_improvement_evals does not count."
    )

    @property
    def needs_evaluations(self) -> bool:
        return any(getattr(self, rule) is not None for rule in EVALUATION_RULES)

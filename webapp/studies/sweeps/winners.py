"""A sweep's winner: the trials that tie with it, its schedule of settings, and a spec to launch with them."""

from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, Field

from triga.core import spec_review
from triga.core.spec import parse_spec
from triga.webapp.experiments.models import Run
from triga.webapp.studies import spec_paths, trials
from triga.webapp.studies.models import Status, Step, Trial


class Period(BaseModel):
    """A stretch of training with one set of settings."""

    first_step: int
    last_step: int
    trial: int = Field(description="The winner, or its ancestor that trained these steps.")
    settings: dict[str, Any]


def tied_with(winner: Trial, searched: Iterable[Trial]) -> list[int]:
    """The numbers of the other trials that have the winner's score at the same step."""
    return [
        trial.number
        for trial in searched
        if trial != winner
        and trial.state != Status.FAILED
        and trial.born < len(trial.scores) == len(winner.scores)
        and trial.score == winner.score
    ]


def ancestor_in(winner: Trial, round_number: int) -> Trial:
    """The winner, or the member of the population that trained its weights in that round. Rounds count from 0."""
    ancestor = winner
    while ancestor.born > round_number and ancestor.parent:
        ancestor = ancestor.parent
    return ancestor


def schedule_of(step: Step, winner: Trial) -> list[Period]:
    """The settings with which the winner's weights were trained. Only population-based training has several."""
    first_steps, periods = [0, *step.halts], list[Period]()
    trial: Trial | None = winner
    last_step = step.halts[-1]
    while trial:
        settings = spec_paths.settings_of(step.sweep.space, trial.draw, step.spec)
        first_step = first_steps[trial.born]
        periods.insert(0, Period(first_step=first_step, last_step=last_step, trial=trial.number, settings=settings))
        trial, last_step = trial.parent, first_step
    return periods


def spec_to_launch(step: Step, winner: Trial) -> dict[str, Any]:
    """The sweep's own spec with the winner's settings, on seeds that neither the study nor an earlier launch used."""
    name = f"{str(step)[:100]} · tuned"
    earlier = Run.objects.filter(experiment__project=step.study.project_id, experiment__name=name)
    count = step.sweep.confirm or step.sweep.seeds or 1
    seeds = trials.fresh_seeds(step.study, count, also_used=earlier.values_list("seed", flat=True))
    settings = spec_paths.settings_of(step.sweep.space, winner.draw, step.spec)
    return _without_ineffective(spec_paths.with_settings(step.spec, settings)) | {"name": name, "seeds": seeds}


def _without_ineffective(document: dict[str, Any]) -> dict[str, Any]:
    """A trial may hold a setting that another of its settings switches off, but a launch is refused for one."""
    unused = {
        each.name
        for each in spec_review.changed_ineffective_hyperparameters(parse_spec(document, [document["algorithm"]]))
    }
    if "noise_type" in unused:  # noise_std is 0, which is refused without a noise_type
        unused.add("noise_std")
    kept = {name: value for name, value in document["hyperparameters"].items() if name not in unused}
    return document | {"hyperparameters": kept}

"""A sweep's winner: the trials that tie with it, its schedule of settings, and a spec to launch with them."""

from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, Field

from triga.core import spec_review
from triga.core.spec import parse_spec
from triga.webapp.experiments.models import Run
from triga.webapp.studies import trials
from triga.webapp.studies.models import StudyState, StudyStep, Trial
from triga.webapp.studies.sweeps import search_space


class SettingsPeriod(BaseModel):
    """A range of training steps with one set of settings."""

    first_step: int
    last_step: int
    trial: int = Field(description="The winner, or its ancestor that trained these steps.")
    settings: dict[str, Any]


def tied_trial_numbers(winner: Trial, search_trials: Iterable[Trial]) -> list[int]:
    """Returns the numbers of the other trials that have the winner's score at the same step."""
    others = [trial for trial in search_trials if trial != winner and trial.state != StudyState.FAILED]
    at_same_step = [trial for trial in others if trial.first_stage < len(trial.scores) == len(winner.scores)]
    return [trial.number for trial in at_same_step if trial.score == winner.score]


def ancestor_in_round(winner: Trial, round_number: int) -> Trial:
    """Returns the member of the population that trained the winner's weights in that round. Rounds count from 0."""
    ancestor = winner
    while ancestor.first_stage > round_number and ancestor.parent:
        ancestor = ancestor.parent
    return ancestor


def settings_schedule(step: StudyStep, winner: Trial) -> list[SettingsPeriod]:
    """Returns the settings with which the winner's weights were trained. Only PBT gives several periods."""
    first_steps = [0, *step.scoring_steps]
    periods = []
    trial: Trial | None = winner
    last_step = step.scoring_steps[-1]
    while trial:
        settings = search_space.to_settings(step.sweep.space, trial.params, step.spec)
        first_step = first_steps[trial.first_stage]
        period = SettingsPeriod(first_step=first_step, last_step=last_step, trial=trial.number, settings=settings)
        periods.append(period)
        trial, last_step = trial.parent, first_step
    return periods[::-1]


def spec_to_launch(step: StudyStep, winner: Trial) -> dict[str, Any]:
    """Returns the sweep's spec with the winner's settings, on seeds that neither the study nor a launch has used."""
    name = f"{str(step)[:100]} · tuned"
    launched = Run.objects.filter(experiment__project=step.study.project_id, experiment__name=name)
    count = step.sweep.confirm or step.sweep.seeds or 1
    seeds = trials.fresh_seeds(step.study, count, also_used=launched.values_list("seed", flat=True))
    document = search_space.apply_params(step.sweep.space, winner.params, step.spec)
    return _without_ineffective(document) | {"name": name, "seeds": seeds}


def _without_ineffective(document: dict[str, Any]) -> dict[str, Any]:
    """A trial may hold a setting that another of its settings switches off, but a launch is refused for one."""
    spec = parse_spec(document, [document["algorithm"]])
    unused = {setting.name for setting in spec_review.changed_ineffective_hyperparameters(spec)}
    if "noise_type" in unused:  # Then noise_std is 0, which is refused without a noise_type.
        unused.add("noise_std")
    kept = {name: value for name, value in document["hyperparameters"].items() if name not in unused}
    return document | {"hyperparameters": kept}

"""What is said about an imported or logged experiment: its name, environment, algorithm and return's metric."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any

from django.db import transaction
from pydantic import Field, StringConstraints

from triga.core.documents import require_storable
from triga.core.errors import BadInput, did_you_mean, shorten
from triga.core.fields import Section, validate
from triga.core.metric_points import PointArray
from triga.core.spec import Line
from triga.webapp.accounts import access, audit
from triga.webapp.accounts.models import Role, User
from triga.webapp.common.conflicts import Conflict
from triga.webapp.experiments.models import Experiment, Run
from triga.webapp.experiments.states import State
from triga.webapp.metrics import sparklines, storage
from triga.webapp.metrics.returns import EVALUATION_RETURN, TRAINING_RETURN, return_metric_of
from triga.webapp.pool.models import Host

# What Stable-Baselines3, CleanRL, RLlib and rsl_rl call the return in training, the likeliest first.
KNOWN_RETURNS = (
    TRAINING_RETURN,
    "rollout/ep_rew",
    "charts/episodic_return",
    "ray/tune/env_runners/episode_return_mean",
    "ray/tune/episode_reward_mean",
    "Train/mean_reward",
)


class ExperimentDetails(Section):
    """A field that is None was not given. A blank return_metric stands for rollout/ep_rew_mean."""

    name: Annotated[Line, Field(min_length=1)] | None = None
    env: Line | None = None
    algorithm: Line | None = None
    return_metric: Annotated[str, StringConstraints(max_length=200)] | None = None


def parse_details(fields: Mapping[str, Any]) -> ExperimentDetails:
    require_storable(fields)
    return validate(ExperimentDetails, fields)


def details_of(experiment: Experiment) -> dict[str, str]:
    return {
        "name": experiment.name,
        "env": experiment.document.get("env", ""),
        "algorithm": experiment.document.get("algorithm", ""),
        "return_metric": experiment.return_metric,
    }


def resolve_env(env: str) -> tuple[str, list[str]]:
    """Returns the id as the pool's hosts spell it, with a note if that differs. An unknown id stays as it is."""
    known = {each for ids in Host.objects.values_list("environments", flat=True) for each in ids}
    matches = [each for each in known if each.casefold() == env.casefold()]
    if len(matches) != 1 or env in known:
        return env, []
    return matches[0], [f"The environment {env} is recorded as {matches[0]}, which is its id in the pool."]


def checked_return_metric(metric: str, names: Collection[str]) -> str:
    if metric and metric not in names:
        raise BadInput.at("return_metric", f"No run has the metric {shorten(metric)}.{did_you_mean(metric, names)}")
    return "" if metric == TRAINING_RETURN else metric


def final_metric(experiment: Experiment) -> str:
    """The metric whose last value is a run's final score. A return in training never passes for an evaluation."""
    chosen = experiment.return_metric
    return chosen if chosen and chosen not in KNOWN_RETURNS else EVALUATION_RETURN


def summarise(run: Run, experiment: Experiment, series: Mapping[str, PointArray]) -> None:
    """Sets the run's sparkline, last return and final score from its curves. The caller saves it."""
    sparklines.draw(run, series.get(return_metric_of(experiment)))
    if run.state == State.FINISHED:
        run.eval_mean = storage.last_finite(series.get(final_metric(experiment)))


@transaction.atomic
def change(experiment: Experiment, user: User, fields: Mapping[str, Any]) -> list[str]:
    """Changes only the fields that are given and are not None. Returns notes for the user."""
    access.require_role(user, experiment.project, Role.MEMBER)
    wanted = parse_details(fields).model_dump(exclude_none=True)
    if not wanted:
        return []
    if not experiment.source:
        raise Conflict(f"Triga trained this experiment, so these are fixed by its spec: {', '.join(wanted)}.")
    current = Experiment.objects.select_for_update().filter(pk=experiment.pk).first()
    if current is None:
        raise Conflict("The experiment has been deleted.")
    notes: list[str] = []
    if "env" in wanted:
        wanted["env"], notes = resolve_env(wanted["env"])
    if "return_metric" in wanted:
        names = storage.metric_names(*current.runs.values_list("pk", flat=True))
        wanted["return_metric"] = checked_return_metric(wanted["return_metric"], names)
    before = details_of(current)
    changed = {field: value for field, value in wanted.items() if value != before[field]}
    if not changed:
        return notes

    current.name = changed.get("name", current.name)
    current.return_metric = changed.get("return_metric", current.return_metric)
    current.document |= {field: value for field, value in changed.items() if field != "return_metric"}
    current.save(update_fields=["name", "return_metric", "document"])
    for run in current.runs.select_for_update():
        if "return_metric" in changed:
            names = [return_metric_of(current), final_metric(current)]
            summarise(run, current, storage.read(run.pk, names))
        run.cursor += 1  # Open pages then read the run again.
        run.save(update_fields=["sparkline", "last_return", "eval_mean", "cursor"])
    audit.record(user, f"changed the {', '.join(changed)} of {current} (experiment {current.pk})", current.project)
    return notes

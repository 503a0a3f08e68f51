"""The editable details of an imported or logged experiment: its name, environment, algorithm and return metric."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, NamedTuple

from django.db import transaction
from pydantic import Field, StringConstraints

from triga.core.documents import require_storable
from triga.core.errors import BadInput, did_you_mean, shorten
from triga.core.fields import Section, validate
from triga.core.metric_points import EVALUATION_RETURN, TRAINING_RETURN, PointArray
from triga.core.spec import Line
from triga.webapp.accounts import access, audit
from triga.webapp.accounts.models import Role, User
from triga.webapp.common.conflicts import Conflict
from triga.webapp.experiments.models import Experiment, Run
from triga.webapp.experiments.states import State
from triga.webapp.metrics import sparklines, storage
from triga.webapp.metrics.returns import return_metric_of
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


class ResolvedEnv(NamedTuple):
    env: str
    notes: list[str]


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


def resolve_env(env: str) -> ResolvedEnv:
    """Returns the id as the pool's hosts spell it, with a note if that differs. An unknown id stays as it is."""
    known = {env_id for env_ids in Host.objects.values_list("environments", flat=True) for env_id in env_ids}
    matches = [env_id for env_id in known if env_id.casefold() == env.casefold()]
    if len(matches) != 1 or env in known:
        return ResolvedEnv(env, [])
    return ResolvedEnv(matches[0], [f"The environment {env} is recorded as {matches[0]}, which is its id in the pool."])


def validate_return_metric(metric: str, names: Collection[str]) -> str:
    """Returns the value to store, which is blank for the default metric."""
    if metric and metric not in names:
        raise BadInput.at("return_metric", f"No run has the metric {shorten(metric)}.{did_you_mean(metric, names)}")
    return "" if metric == TRAINING_RETURN else metric


def final_metric(experiment: Experiment) -> str:
    """Returns the metric whose last value is a run's final score. A return in training never counts as that."""
    metric = experiment.return_metric
    return metric if metric and metric not in KNOWN_RETURNS else EVALUATION_RETURN


def summarise(run: Run, experiment: Experiment, series: Mapping[str, PointArray]) -> None:
    """Sets the run's sparkline, last return and final score from its curves. The caller saves the run and summary."""
    sparklines.rebuild(run, series.get(return_metric_of(experiment)))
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
    if experiment.is_imported_model:
        raise Conflict(f"To give a model another {' and '.join(wanted)}, import it again.")
    stored = Experiment.objects.select_for_update().filter(pk=experiment.pk).first()
    if stored is None:
        raise Conflict("The experiment has been deleted.")
    notes: list[str] = []
    if "env" in wanted:
        wanted["env"], notes = resolve_env(wanted["env"])
    if "return_metric" in wanted:
        names = storage.metric_names(*stored.runs.values_list("pk", flat=True))
        wanted["return_metric"] = validate_return_metric(wanted["return_metric"], names)
    before = details_of(stored)
    changed = {field: value for field, value in wanted.items() if value != before[field]}
    if not changed:
        return notes

    stored.name = changed.get("name", stored.name)
    stored.return_metric = changed.get("return_metric", stored.return_metric)
    stored.document |= {field: value for field, value in changed.items() if field != "return_metric"}
    stored.save(update_fields=["name", "return_metric", "document"])
    for run in stored.runs.select_for_update():
        if "return_metric" in changed:
            summarise(run, stored, storage.read(run.pk, [return_metric_of(stored), final_metric(stored)]))
            run.summary.save()
        run.cursor += 1  # Open pages then read the run again.
        run.save(update_fields=["eval_mean", "cursor"])
    audit.record(user, f"changed the {', '.join(changed)} of {stored} (experiment {stored.pk})", stored.project)
    return notes

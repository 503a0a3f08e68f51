"""Reads the experiments and runs that a user may see."""

import zlib
from collections.abc import Iterable, Sequence

from django.db.models import Q, QuerySet
from django.http import Http404

from triga.core.errors import BadInput
from triga.webapp.accounts import access
from triga.webapp.accounts.models import User
from triga.webapp.common.conflicts import Conflict
from triga.webapp.experiments.models import Experiment, Run

MAX_CHOSEN = 100
MAX_CHOSEN_RUNS = 1000
# Pages of many runs defer these columns.
_LARGE_EXECUTION_COLUMNS = ("placement", "statistics", "segments", "versions")
LARGE_RUN_COLUMNS = ("traceback", *(f"execution__{name}" for name in _LARGE_EXECUTION_COLUMNS))
# These are read with an experiment. They can be deleted with it, so a later query might not find them.
_EXPERIMENT_RELATIONS = ("project", "code", "module_snapshot", "starting_weights")


def experiments_for(user: User) -> QuerySet[Experiment]:
    return Experiment.objects.filter(project__in=access.projects_of(user)).select_related(*_EXPERIMENT_RELATIONS)


def runs_for(user: User) -> QuerySet[Run]:
    relations = [f"experiment__{name}" for name in _EXPERIMENT_RELATIONS]
    runs = Run.objects.filter(experiment__project__in=access.projects_of(user))
    return runs.with_details().select_related(*relations)


def reload_experiment(experiment: Experiment) -> Experiment:
    """Inside a transaction the result stays current, since only one transaction writes at a time."""
    if reloaded := Experiment.objects.select_related("project").filter(pk=experiment.pk).first():
        return reloaded
    raise Conflict(f"{experiment} has just been deleted.")


def chosen_runs(user: User, experiments: Sequence[int] = (), runs: Sequence[int] = ()) -> list[Run]:
    """Returns the runs of the experiments, in the order given, and then the single runs.

    Raises Http404 if any id is unknown.
    """
    if not 0 < len(experiments) + len(runs) <= MAX_CHOSEN:
        raise BadInput.at("experiment", f"Name 1 to {MAX_CHOSEN} experiments or runs.")
    visible = runs_for(user).select_related(None).select_related("execution", "summary")
    visible = visible.prefetch_related("experiment__code").defer(*LARGE_RUN_COLUMNS).order_by("seed")
    chosen = list(visible.filter(Q(experiment__in=experiments) | Q(pk__in=runs))[: MAX_CHOSEN_RUNS + 1])
    if len(chosen) > MAX_CHOSEN_RUNS:
        raise BadInput.at("experiment", f"These have more than {MAX_CHOSEN_RUNS:,} runs. Choose fewer.")
    if set(experiments) - {run.experiment_id for run in chosen} or set(runs) - {run.pk for run in chosen}:
        raise Http404
    positions = {experiment_id: position for position, experiment_id in enumerate(dict.fromkeys(experiments))}
    return sorted(chosen, key=lambda run: positions.get(run.experiment_id, len(positions)))


def version_of(runs: Iterable[Run]) -> str:
    """Returns a checksum that changes whenever the runs' curves or states may have changed."""
    versions = [(run.pk, run.cursor, run.state) for run in runs]
    return f"{zlib.crc32(repr(versions).encode()):08x}"

"""Experiments and runs, as far as a user may see them."""

import zlib
from collections.abc import Iterable, Sequence

from django.db.models import BigIntegerField, F, Q, QuerySet, Sum
from django.db.models.functions import Coalesce, Length
from django.http import Http404

from triga.core.errors import BadInput
from triga.webapp.accounts import access
from triga.webapp.accounts.models import User
from triga.webapp.common.conflicts import Conflict
from triga.webapp.experiments.models import Artifact, Experiment, LogLine, Run
from triga.webapp.metrics.models import Batch, Chunk

MAX_CHOSEN, MAX_CHOSEN_RUNS = 100, 1000
# These can be deleted with an experiment, so a later query might no longer find them.
_READ_WITH_IT = ("project", "code", "module_snapshot", "starting_weights")


def experiments_for(user: User) -> QuerySet[Experiment]:
    return Experiment.objects.filter(project__in=access.projects_of(user)).select_related(*_READ_WITH_IT)


def runs_for(user: User) -> QuerySet[Run]:
    related = (f"experiment__{name}" for name in _READ_WITH_IT)
    return Run.objects.filter(experiment__project__in=access.projects_of(user)).select_related(*related)


def reload_experiment(experiment: Experiment) -> Experiment:
    """The experiment as it is now. Inside a transaction it stays so, since one transaction writes at a time."""
    found = Experiment.objects.select_related("project").filter(pk=experiment.pk).first()
    if not found:
        raise Conflict(f"{experiment} has just been deleted.")
    return found


def chosen_runs(user: User, experiments: Sequence[int] = (), runs: Sequence[int] = ()) -> list[Run]:
    """All of the experiments' runs, in the order given, and then the others. Raises Http404 if any is unknown."""
    if not 0 < len(experiments) + len(runs) <= MAX_CHOSEN:
        raise BadInput.at("experiment", f"Name 1 to {MAX_CHOSEN} experiments or runs.")
    known = runs_for(user).select_related(None).prefetch_related("experiment__code")
    known = known.defer("traceback", "placement", "pulse", "versions").order_by("seed")
    found = list(known.filter(Q(experiment__in=experiments) | Q(pk__in=runs))[: MAX_CHOSEN_RUNS + 1])
    if len(found) > MAX_CHOSEN_RUNS:
        raise BadInput.at("experiment", f"These have more than {MAX_CHOSEN_RUNS:,} runs. Choose fewer.")
    if set(experiments) - {run.experiment_id for run in found} or set(runs) - {run.pk for run in found}:
        raise Http404
    places = {number: place for place, number in enumerate(dict.fromkeys(experiments))}
    return sorted(found, key=lambda run: places.get(run.experiment_id, len(places)))


def version_of(runs: Iterable[Run]) -> str:
    """It changes whenever their curves or states may have."""
    return f"{zlib.crc32(repr([(run.pk, run.cursor, run.state) for run in runs]).encode()):08x}"


def stored_sizes(runs: Iterable[Run]) -> dict[int, int]:
    """The bytes of each one's files, curves and log."""
    sizes = {run.pk: 0 for run in runs}
    for model, size in (
        (Artifact, F("size") + Coalesce("recording__size", 0, output_field=BigIntegerField())),
        (Chunk, Length("data") + Coalesce(Length("outline__extremes") + Length("outline__means"), 0)),
        (Batch, Length("data")),
        (LogLine, Length("text")),
    ):
        rows = model._default_manager.filter(run__in=list(sizes)).order_by().values_list("run")
        for run, total in rows.annotate(total=Sum(size, output_field=BigIntegerField())):
            sizes[run] += total
    return sizes

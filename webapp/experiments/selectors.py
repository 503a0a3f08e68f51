"""Experiments and runs, as far as a user may see them."""

from collections.abc import Iterable

from django.db.models import QuerySet, Sum
from django.db.models.functions import Length

from triga.webapp.accounts import access
from triga.webapp.accounts.models import User
from triga.webapp.experiments.models import Artifact, Experiment, LogLine, Run
from triga.webapp.metrics.models import Batch, Chunk


def experiments_for(user: User) -> QuerySet[Experiment]:
    return Experiment.objects.filter(project__in=access.projects_of(user)).select_related("project")


def runs_for(user: User) -> QuerySet[Run]:
    return Run.objects.filter(experiment__project__in=access.projects_of(user)).select_related("experiment__project")


def sizes_of(runs: Iterable[Run]) -> dict[int, int]:
    """The bytes of each one's files, curves and log."""
    sizes = {run.pk: 0 for run in runs}
    for model, size in (
        (Artifact, "size"),
        (Chunk, Length("data")),
        (Batch, Length("data")),
        (LogLine, Length("text")),
    ):
        rows = model._default_manager.filter(run__in=list(sizes)).order_by().values_list("run")
        for run, total in rows.annotate(total=Sum(size)):
            sizes[run] += total
    return sizes

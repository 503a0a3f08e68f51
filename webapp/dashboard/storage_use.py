"""Measures how much storage runs take."""

from collections.abc import Iterable

from django.db.models import BigIntegerField, F, Sum
from django.db.models.functions import Coalesce, Length

from triga.webapp.experiments.models import Artifact, LogLine, Run
from triga.webapp.metrics.models import Chunk, PointBatch


def stored_sizes(runs: Iterable[Run]) -> dict[int, int]:
    """Returns the bytes of each run's files, curves and log, by the run's id."""
    sizes = {run.pk: 0 for run in runs}
    for model, size in (
        (Artifact, F("size") + Coalesce("recording__size", 0, output_field=BigIntegerField())),
        (Chunk, Length("data") + Coalesce(Length("summary__extremes") + Length("summary__means"), 0)),
        (PointBatch, Length("data")),
        (LogLine, Length("text")),
    ):
        rows = model._default_manager.filter(run__in=list(sizes)).order_by().values_list("run")
        for run_id, total in rows.annotate(total=Sum(size, output_field=BigIntegerField())):
            sizes[run_id] += total
    return sizes

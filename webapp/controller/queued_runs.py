"""Reads the queue from the database, and writes back why each run waits."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from django.db.models import QuerySet

from triga.webapp.common import bulk
from triga.webapp.experiments.models import QueueEntry, Run
from triga.webapp.experiments.states import State
from triga.webapp.scheduling.feasibility import MemoryFootprint
from triga.webapp.scheduling.jobs import QueueStatus


class QueuedRun(NamedTuple):
    """The columns that dispatch needs. The queue can be long, so it is not read as models."""

    priority: int
    reason: str
    step: int
    target_steps: int
    experiment: int
    position: int | None
    awaits_preemption: bool
    requeue_reason: str
    restarts: int
    avoided_host: int | None
    planned_device: int | None
    is_short: bool
    project: int
    requirements_digest: str
    replay_bytes: int
    working_bytes: int
    in_study: bool

    @property
    def steps_left(self) -> int:
        return max(1, self.target_steps - self.step)

    @property
    def footprint(self) -> MemoryFootprint:
        return MemoryFootprint(self.replay_bytes, self.working_bytes)


# These are in the order of QueuedRun's fields.
_COLUMNS = (
    *("priority", "reason", "step", "target_steps", "experiment", "queue_entry__position"),
    *("queue_entry__awaits_preemption", "queue_entry__requeue_reason", "queue_entry__restarts"),
    *("queue_entry__avoided_host", "study_control__planned_device", "study_control__is_short"),
    *("experiment__project", "experiment__requirements_digest", "experiment__replay_bytes"),
    *("experiment__working_bytes", "experiment__in_study"),
)


def dispatchable() -> QuerySet[Run]:
    """Returns the queued runs that no study is holding back."""
    return Run.objects.filter(state=State.QUEUED, study_control__is_held=False)


def lock_and_read(runs: QuerySet[Run]) -> dict[int, QueuedRun]:
    """Returns them by id, with the highest priority and then the oldest first."""
    rows: Any = runs.select_for_update(of=["self"]).order_by("-priority", "pk").values_list("pk", *_COLUMNS)
    return {pk: QueuedRun(*columns) for pk, *columns in rows}


def store_statuses(queue: Mapping[int, QueuedRun], statuses: Mapping[int, QueueStatus], awaiting: set[int]) -> None:
    """Writes only the rows that changed. `awaiting` has the runs for which others have been preempted."""
    runs, entries = [], []
    for run, status in statuses.items():
        stored, awaits_preemption = queue[run], run in awaiting
        reason = f"{stored.requeue_reason} {status.reason}".strip()
        if reason != stored.reason:
            runs.append(Run(pk=run, reason=reason))
        if (status.position, awaits_preemption) != (stored.position, stored.awaits_preemption):
            entries.append(QueueEntry(run_id=run, position=status.position, awaits_preemption=awaits_preemption))
    bulk.update(runs, "reason")
    bulk.update(entries, "position", "awaits_preemption")

"""Stores the events that runs report: each one once, in order, and only from the current attempt's host."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from django.utils import timezone

from triga.core import stages
from triga.core.protocol import Ended, Envelope, Event, Log, Points, RunStatistics, Stall, Started
from triga.webapp.common import bulk
from triga.webapp.controller import quarantine
from triga.webapp.experiments.files import artifacts
from triga.webapp.experiments.models import Attempt, Execution, LogLine, Run, RunSummary
from triga.webapp.experiments.runs import lifecycle, speed, stalls
from triga.webapp.experiments.states import State
from triga.webapp.metrics import sparklines, storage

_PROGRESS_FIELDS = ("step", "updates", "train_seconds", "cursor")
_SUMMARY_FIELDS = ("sparkline", "last_return", "speed_samples")
_LOADED_FIELDS = (
    *("stored_offsets", "coordinator", "device__host"),
    *(f"run__{name}" for name in (*_PROGRESS_FIELDS, "state", "reason", "target_steps")),
    *(f"run__summary__{name}" for name in _SUMMARY_FIELDS),
)


@dataclass
class RunUpdate:
    """What was stored for one run, which is broadcast after the commit."""

    run: Run
    rows: list[storage.PointRow] = field(default_factory=list)
    lines: list[LogLine] = field(default_factory=list)
    rewound: bool = False  # The run resumed from a step before points that were already stored.


def group_by_attempt(envelopes_by_host: Mapping[int, Sequence[Envelope]]) -> dict[tuple[int, int], list[Envelope]]:
    """The keys are the ids of the sending host and of the attempt."""
    groups = defaultdict(list)
    for host_id, envelopes in envelopes_by_host.items():
        for envelope in envelopes:
            groups[host_id, envelope.attempt].append(envelope)
    return groups


def store_events(envelopes_by_host: Mapping[int, Sequence[Envelope]]) -> dict[int, RunUpdate]:
    """Call it inside a transaction. The usual events cost a few SQL statements, however many runs sent them."""
    groups, writer = group_by_attempt(envelopes_by_host), _EventWriter()
    current = Attempt.objects.select_for_update(of=["self"]).filter(ended=None, claimed__isnull=False)
    attempts = current.filter(pk__in={attempt_id for _, attempt_id in groups})
    for attempt in attempts.select_related("device", "run__summary").only(*_LOADED_FIELDS):
        assert attempt.device
        for envelope in groups.get((attempt.device.host_id, attempt.pk), ()):
            # A repeat is dropped, and so is whatever follows a gap. The next acknowledgement asks for that again.
            if envelope.sequence != attempt.stored_offsets.get(envelope.role, 0) + 1:
                continue
            attempt.stored_offsets[envelope.role] = envelope.sequence
            writer.add(attempt, envelope.role, envelope.event)
            if isinstance(envelope.event, Ended):
                break
    writer.flush()
    return writer.updates


class _EventWriter:
    """Collects the frequent events of all runs, to write them in bulk."""

    def __init__(self) -> None:
        self.updates: dict[int, RunUpdate] = {}
        self._attempts: dict[int, Attempt] = {}
        self._points: dict[int, list[Points]] = defaultdict(list)
        self._statistics: dict[int, Execution] = {}
        self._endings: list[tuple[Attempt, Ended]] = []

    def add(self, attempt: Attempt, role: str, event: Event) -> None:
        self._attempts[attempt.pk] = attempt
        if attempt.run_id not in self.updates:
            attempt.run.cursor += 1
            self.updates[attempt.run_id] = RunUpdate(attempt.run)
        update = self.updates[attempt.run_id]
        run = update.run
        match event:
            case Points() | Started() | RunStatistics() if attempt.coordinator_id:
                pass  # Only the coordinator reports these for its run.
            case RunStatistics():
                self._statistics[run.pk] = Execution(run_id=run.pk, statistics=event.model_dump())
            case Points():
                self._points[run.pk].append(event)
            case Log():
                update.lines.append(LogLine(run=run, text=event.line, warning=event.warning))
            case Stall():
                stalls.record(run.pk, role, event)
            case Started():
                update.rewound |= _rewind(run, event.step)
                _record_start(run, event)
            case Ended():
                self._endings.append((attempt, event))

    def flush(self) -> None:
        for run_id, rows in storage.append(self._points).items():
            self.updates[run_id].rows = rows
        for run_id, events in self._points.items():
            _advance_progress(self.updates[run_id].run, events)
        LogLine.objects.bulk_create(line for update in self.updates.values() for line in update.lines)
        bulk.update(self._attempts.values(), "stored_offsets")
        bulk.update(self._statistics.values(), "statistics")
        bulk.update([update.run for update in self.updates.values()], *_PROGRESS_FIELDS)
        bulk.update([update.run.summary for update in self.updates.values()], *_SUMMARY_FIELDS)
        # Coordinators come first, since their account of how a run ended takes precedence over their remote roles'.
        for attempt, ended in sorted(self._endings, key=lambda ending: ending[0].coordinator_id is not None):
            _record_end(attempt.pk, ended)
            self.updates[attempt.run_id].run.refresh_from_db(fields=["state", "reason"])


def _advance_progress(run: Run, events: list[Points]) -> None:
    latest = max(reversed(events), key=lambda event: event.step)
    if latest.step >= run.step:  # An evaluator's scores arrive late.
        run.step, run.updates, run.train_seconds = latest.step, latest.updates, latest.seconds
    sparklines.extend(run, events)
    run.summary.speed_samples = speed.extend(run.summary.speed_samples, events)


def _rewind(run: Run, step: int) -> bool:
    """Discards what earlier attempts stored after the step, and returns whether that included any points."""
    had_later_points = storage.discard_after(run.pk, step)
    storage.record_restart(run.pk, step)
    # A short run defers its events, so its own files may already have arrived.
    if step < run.step or not run.study_control.is_short:
        artifacts.discard_after(run.pk, step)
    run.step = step
    run.summary.sparkline = [point for point in run.summary.sparkline if point[0] <= step]
    run.summary.speed_samples = []
    return had_later_points


def _record_start(run: Run, started: Started) -> None:
    now = timezone.now()
    stored = Run.objects.select_related("execution").get(pk=run.pk)
    earlier_stages = [stage.model_dump() for stage in stages.truncate_stages(stored.stages, started.step)]
    Run.objects.filter(pk=run.pk).update(started=stored.started or now, earlier_stages=earlier_stages)
    RunSummary.objects.filter(run=run).update(training_started=now, training_start_step=started.step)
    segments = [stages.TrainingSegment(**segment) for segment in stored.execution.segments]
    is_split = len(stored.execution.placement.get("roles", ())) > 1
    Execution.objects.filter(run=run).update(
        segments=[segment.model_dump() for segment in stages.with_new_segment(segments, started, is_split)],
        backend=started.backend,
        backend_reason=started.reason,
        native_env=started.native_env,
        native_env_reason=started.native_env_reason,
        device_model=started.device,
        versions=started.versions,
        replay_lost_at=started.replay_lost_at,
        emulated=started.emulated or stored.execution.emulated,
    )
    if lifecycle.transition(run.pk, State.RUNNING):
        run.state, run.reason = State.RUNNING, ""


def _record_end(attempt_id: int, ended: Ended) -> None:
    attempt = Attempt.objects.select_related("device__host", "run__experiment").get(pk=attempt_id)
    quarantine.record_outcome(attempt, ended)
    lifecycle.end_attempt(attempt, ended)
    if not attempt.coordinator_id:
        storage.pack_run(attempt.run_id)

"""Storing what runs report: each event once, in order, and only from the current attempt's host."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from django.utils import timezone

from triga.core import stages
from triga.core.protocol import Ended, Envelope, Log, Points, RunStatistics, Stall, Started
from triga.webapp.common import bulk
from triga.webapp.controller import quarantine
from triga.webapp.experiments.files import artifacts
from triga.webapp.experiments.models import Attempt, LogLine, Run
from triga.webapp.experiments.runs import lifecycle, speed, stalls
from triga.webapp.experiments.states import State
from triga.webapp.metrics import sparklines, storage

_PROGRESS = ("step", "updates", "train_seconds", "sparkline", "last_return", "pace_samples", "cursor")


@dataclass
class News:
    """Of one run, to broadcast after the commit."""

    run: Run
    rows: list[storage.PointRow] = field(default_factory=list)
    lines: list[LogLine] = field(default_factory=list)
    rewound: bool = False


def store(envelopes_by_host: Mapping[int, Sequence[Envelope]]) -> dict[int, News]:
    """Inside a transaction. The usual events cost a few statements, however many runs they are of."""
    by_attempt = defaultdict(list)
    for host, envelopes in envelopes_by_host.items():
        for envelope in envelopes:
            by_attempt[host, envelope.attempt].append(envelope)
    current = Attempt.objects.select_for_update(of=["self"]).filter(ended=None, claimed__isnull=False)
    attempts = current.filter(pk__in={number for _, number in by_attempt}).select_related("device", "run")
    run_fields = [f"run__{name}" for name in (*_PROGRESS, "state", "reason", "steps_wanted", "is_brief")]

    news: dict[int, News] = {}
    points: dict[int, list[Points]] = {}
    advanced, endings, pulses = {}, [], {}
    for attempt in attempts.only("stored", "lead", "device__host", *run_fields):
        assert attempt.device
        run, stored = news[attempt.run_id].run if attempt.run_id in news else attempt.run, attempt.stored
        for envelope in by_attempt[attempt.device.host_id, attempt.pk]:
            # A repeat is dropped, and so is whatever follows a gap: the next receipt asks for that again.
            if envelope.sequence != stored.get(envelope.role, 0) + 1:
                continue
            stored[envelope.role] = envelope.sequence
            if run.pk not in news:
                news[run.pk], run.cursor = News(run), run.cursor + 1
            advanced[attempt.pk] = attempt
            match event := envelope.event:
                case Points() | Started() | RunStatistics() if attempt.lead_id:  # only a lead speaks for its run
                    pass
                case RunStatistics():
                    pulses[run.pk] = Run(pk=run.pk, pulse=event.model_dump())
                case Points():
                    points.setdefault(run.pk, []).append(event)
                case Log():
                    news[run.pk].lines.append(LogLine(run=run, text=event.line, warning=event.warning))
                case Stall():
                    stalls.record(run.pk, envelope.role, event)
                case Started():
                    news[run.pk].rewound |= _start(run, event)
                case Ended():
                    endings.append((bool(attempt.lead_id), attempt.pk, event))
                    break

    for number, rows in storage.append(points).items():
        news[number].rows = rows
    for number, events in points.items():
        run, last = news[number].run, max(reversed(events), key=lambda event: event.step)
        if last.step >= run.step:  # an evaluator's scores come late
            run.step, run.updates, run.train_seconds = last.step, last.updates, last.seconds
        sparklines.extend(run, events)
        run.pace_samples = speed.extend(run.pace_samples, events)
    LogLine.objects.bulk_create(line for each in news.values() for line in each.lines)
    bulk.update(advanced.values(), "stored")
    bulk.update(pulses.values(), "pulse")
    bulk.update([each.run for each in news.values()], *_PROGRESS)
    for is_part, number, ended in sorted(endings, key=lambda ending: ending[0]):  # a lead's knows best
        attempt = Attempt.objects.select_related("device__host", "run__experiment").get(pk=number)
        quarantine.record_outcome(attempt, ended)
        lifecycle.end_attempt(attempt, ended)
        if not is_part:
            storage.pack_run(attempt.run_id)
        news[attempt.run_id].run.refresh_from_db(fields=["state", "reason"])
    return news


def _start(run: Run, started: Started) -> bool:
    """Whether it starts from before points that are already stored."""
    now, rewound = timezone.now(), storage.discard_after(run.pk, started.step)
    storage.record_restart(run.pk, started.step)
    if started.step < run.step or not run.is_brief:  # a brief run's own files come before its events
        artifacts.discard_after(run.pk, started.step)
    run.sparkline = [pair for pair in run.sparkline if pair[0] <= started.step]
    run.step, run.pace_samples = started.step, []
    stored = Run.objects.only("segments", "earlier_stages", "placement").get(pk=run.pk)
    is_split = len(stored.placement.get("roles", ())) > 1
    segments = stages.with_new_segment([stages.TrainingSegment(**each) for each in stored.segments], started, is_split)
    Run.objects.filter(pk=run.pk, started=None).update(started=now)
    Run.objects.filter(pk=run.pk).update(
        segments=[segment.model_dump() for segment in segments],
        earlier_stages=[stage.model_dump() for stage in stages.truncate_stages(stored.stages, started.step)],
        paced_since=now,
        paced_from=started.step,
        backend=started.backend,
        backend_reason=started.reason,
        native_env=started.native_env,
        native_env_reason=started.native_env_reason,
        device_model=started.device,
        versions=started.versions,
        replay_lost_at=started.replay_lost_at,
        **({"emulated": True} if started.emulated else {}),
    )
    if lifecycle.transition(run.pk, State.RUNNING):
        run.state, run.reason = State.RUNNING, ""
    return rewound

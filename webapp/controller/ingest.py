"""Storing what runs report: each event once, in order, and only from the current attempt's host."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

from django.utils import timezone

from triga.webapp.experiments import services
from triga.webapp.experiments.models import Attempt, LogLine, Run
from triga.webapp.experiments.states import State
from triga.webapp.metrics import live, storage
from triga.webapp.pool.models import Host
from triga.workers.protocol import Ended, Envelope, Event, Log, Points, Started

_SPARKLINE_METRIC = "rollout/ep_rew_mean"
_SPARKLINE_POINTS = 50


def store(host: Host, envelopes: Iterable[Envelope]) -> dict[int, dict[str, Any]]:
    """Inside a transaction. Returns the news of each run, to broadcast after the commit."""
    by_attempt: dict[int, list[Envelope]] = {}
    for envelope in envelopes:
        by_attempt.setdefault(envelope.attempt, []).append(envelope)
    current = Attempt.objects.filter(pk__in=by_attempt, device__host=host, ended=None, claimed__isnull=False)
    news = {}
    for attempt in current.select_for_update(of=["self"]).select_related("run__experiment"):
        if events := _next_in_order(attempt, by_attempt[attempt.pk]):
            attempt.save(update_fields=["stored"])
            news[attempt.run_id] = _apply(attempt.run, events)
    return news


def _next_in_order(attempt: Attempt, envelopes: list[Envelope]) -> list[Event]:
    """Drops repeats, and whatever follows a gap: the next receipt asks for that again."""
    events = []
    for envelope in envelopes:
        if envelope.sequence == attempt.stored.get(envelope.role, 0) + 1:
            attempt.stored[envelope.role] = envelope.sequence
            events.append(envelope.event)
    return events


def _apply(run: Run, events: list[Event]) -> dict[str, Any]:
    rewound = False
    for event in events:
        if isinstance(event, Started):
            rewound = _start(run, event)
    points = [event for event in events if isinstance(event, Points)]
    series = storage.append(run.pk, points) if points else {}
    lines = [LogLine(run=run, text=event.line, warning=event.warning) for event in events if isinstance(event, Log)]
    LogLine.objects.bulk_create(lines)

    if points:
        run.step, run.updates, run.train_seconds = points[-1].step, points[-1].updates, points[-1].seconds
        _extend_sparkline(run, points)
    run.cursor += 1
    run.save(update_fields=["step", "updates", "train_seconds", "sparkline", "cursor"])
    if isinstance(events[-1], Ended):
        _end(run, events[-1])
    return {**live.news(run, series, lines), "rewound": rewound}


def _start(run: Run, started: Started) -> bool:
    """Whether it starts from before points that are already stored."""
    rewound = started.step < run.step
    if rewound:
        storage.discard_after(run.pk, started.step)
        run.step, run.sparkline = started.step, [pair for pair in run.sparkline if pair[0] <= started.step]
    Run.objects.filter(pk=run.pk).update(
        started=timezone.now(),
        backend=started.backend,
        backend_reason=started.reason,
        native_env=started.native_env,
        native_env_reason=started.native_env_reason,
        device_model=started.device,
        versions=started.versions,
    )
    services.transition(run.pk, State.RUNNING)
    run.refresh_from_db(fields=["state", "reason"])
    return rewound


def _end(run: Run, ended: Ended) -> None:
    # A stop's own reason, such as who asked for it, is already on the run.
    reason = " ".join(filter(None, [run.reason if ended.state == "stopped" else "", ended.reason]))
    result = ended.model_dump(include={"cause", "traceback", "eval_mean"})
    if ended.steps:  # a runner that crashed reports none
        result |= {"step": ended.steps, "updates": ended.updates, "train_seconds": ended.train_seconds}
    services.transition(run.pk, State(ended.state), reason, **result)
    storage.pack_run(run.pk)
    run.refresh_from_db(fields=["state", "reason"])


def _extend_sparkline(run: Run, events: list[Points]) -> None:
    """The last point in each stretch of the run."""
    fresh = [[event.step, event.values.get(_SPARKLINE_METRIC, math.nan)] for event in events]
    pairs = [*run.sparkline, *(pair for pair in fresh if math.isfinite(pair[1]))]
    stretches = itertools.groupby(pairs, key=lambda pair: pair[0] * _SPARKLINE_POINTS // run.total_steps)
    run.sparkline = [list(stretch)[-1] for _, stretch in stretches]

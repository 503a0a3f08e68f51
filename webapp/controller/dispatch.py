"""Showing the scheduler the pool and the queue, and carrying out its decisions."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from django.db import transaction
from django.utils import timezone

from triga.webapp import broker, bulk
from triga.webapp.accounts.models import Project
from triga.webapp.experiments import artifacts, lifecycle
from triga.webapp.experiments.models import Attempt, Experiment, Run
from triga.webapp.experiments.states import State
from triga.webapp.planning.scheduler import fair_share
from triga.webapp.planning.suitability import Finder, Footprint, one_copy
from triga.webapp.planning.views import WHOLE, Ask, Demand, Grant, HostView, Running, Situation, Wait, Waiting
from triga.webapp.pool import selectors
from triga.webapp.pool.models import Device, Host
from triga.workers import protocol
from triga.workers.problems import Problem
from triga.workers.protocol import Claim, Needs

_MOST_STARTS = 100  # in one pass, which holds the database


class _Queued(NamedTuple):
    priority: int
    promised: bool
    place: int | None
    reason: str
    setback: str
    failed_on: int | None
    experiment: int
    project: int
    needs_digest: str
    replay_bytes: int
    working_bytes: int


_COLUMNS = (*_Queued._fields[:-4], *(f"experiment__{name}" for name in _Queued._fields[-4:]))


def dispatch() -> None:
    queued = Run.objects.filter(state=State.QUEUED)
    if not queued.exists():
        return
    with transaction.atomic():
        projects = {it.pk: selectors.project_view(it) for it in Project.objects.select_for_update()}  # one at a time
        hosts = selectors.pool_view()
        runs = {pk: _Queued(*row) for pk, *row in queued.select_for_update(of=["self"]).values_list("pk", *_COLUMNS)}
        waiting, unfit = _waiting(runs, hosts)
        decisions = fair_share(Situation(hosts, projects, _running(), list(waiting.values())))

        _assign(dict(itertools.islice(decisions.start.items(), _MOST_STARTS)), waiting)
        for run, preemption in decisions.preempt.items():
            lifecycle.interrupt(run, State.QUEUED, preemption.reason)
        changed = []
        for run, wait in (decisions.wait | unfit).items():
            row = runs[run]
            reason, promised = f"{row.setback} {wait.reason}".strip(), run in decisions.promised
            if (row.reason, row.place, row.promised) != (reason, wait.place, promised):
                changed.append(Run(pk=run, reason=reason, place=wait.place, promised=promised))
        bulk.update(changed, "reason", "place", "promised")


def claim(host: Host, attempt: int) -> Claim | None:
    """None unless the attempt is this host's, current and unclaimed. So a repeated command starts nothing."""
    waiting = Attempt.objects.filter(pk=attempt, device__in=host.devices.all(), claimed=None, ended=None)
    if not waiting.update(claimed=timezone.now(), lease_until=lifecycle.new_lease()):
        return None
    claimed = Attempt.objects.select_related("run__experiment__project").get(pk=attempt)
    run = claimed.run
    return Claim(
        spec=run.experiment.spec.model_copy(update={"steps": run.steps_wanted}),
        seed=run.seed,
        device=claimed.device_name.partition("/")[2],
        device_name=claimed.device_name,
        needs=Needs(
            cores=claimed.cores / WHOLE,
            memory=claimed.memory,
            share=claimed.share / WHOLE,
            accelerator_memory=claimed.accelerator_memory,
        ),
        checkpoints=list(artifacts.checkpoints_of(run.pk).values_list("name", flat=True)),
        code=run.experiment.code_for_workers,
    )


def _waiting(runs: dict[int, _Queued], hosts: Sequence[HostView]) -> tuple[dict[int, Waiting], dict[int, Wait]]:
    """Those that some device suits, and the reasons of the rest."""
    examples = {row.needs_digest: row.experiment for row in runs.values()}
    finder, experiments = Finder(hosts), Experiment.objects.select_related("project").in_bulk(list(examples.values()))
    found = {it.needs_digest: (it.spec, finder.seats(it.spec, it.code_project)) for it in experiments.values()}
    by_id = {host.id: host for host in hosts}
    waiting, unfit = {}, {}
    for run, row in runs.items():
        spec, seats = found[row.needs_digest]
        if isinstance(seats, Problem):
            unfit[run] = Wait(seats.message)
            continue
        ask = seats.ask(spec, Footprint(row.replay_bytes, row.working_bytes))
        if row.failed_on in by_id:
            ask = _avoiding(ask, by_id[row.failed_on])
        waiting[run] = Waiting(run, row.project, ask, row.priority, row.promised)
    return waiting, unfit


def _avoiding(ask: Ask, host: HostView) -> Ask:
    its = {device.id for device in (host.cpu, *host.accelerators)}
    return ask._replace(preferred=one_copy(ask.preferred - its or ask.devices - its))


def _running() -> list[Running]:
    now, live = timezone.now(), Attempt.objects.filter(ended=None)
    held = ("kind", "cores", "memory", "share", "accelerator_memory", "device__host", "device", "overtook")
    rows = live.values_list("run", "run__experiment__project", "run__priority", "created", "then", *held)
    return [
        Running(
            run,
            project,
            Demand(cores, memory, kind, int(kind != "cpu"), share, on_device),
            Grant(host, (device,), frozenset(overtook)),
            priority,
            (now - created).total_seconds(),
            leaving=bool(then),
        )
        for run, project, priority, created, then, kind, cores, memory, share, on_device, host, device, overtook in rows
    ]


def _assign(grants: dict[int, Grant], waiting: dict[int, Waiting]) -> None:
    used = Device.objects.filter(pk__in=[grant.devices[0] for grant in grants.values()])
    devices = {device.pk: device for device in used.select_related("host").only("key", "host__key", "host__name")}
    attempts = [
        Attempt(
            run_id=run,
            device=devices[grant.devices[0]],
            device_name=devices[grant.devices[0]].name,
            overtook=sorted(grant.overtook),
            lease_until=lifecycle.new_lease(),
            **{name: amount for name, amount in waiting[run].ask.demand._asdict().items() if name != "units"},
        )
        for run, grant in grants.items()
    ]
    lifecycle.begin(attempts)
    for attempt in attempts:
        assert attempt.device
        transaction.on_commit(partial(broker.send, attempt.device.host.key, protocol.START, attempt.pk))

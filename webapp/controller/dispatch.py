"""Showing the scheduler the pool and the queue, and carrying out its decisions."""

import itertools
import secrets
from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

from django.db import transaction
from django.db.models import Max
from django.db.models.functions import Coalesce
from django.utils import timezone

from triga.core import protocol
from triga.core.errors import Problem
from triga.core.placement_constraints import FUSED
from triga.core.protocol import BatchMembership, Claim, LinkSettings, ReservedResources, Topology
from triga.webapp.accounts.models import Project
from triga.webapp.common import broker, bulk, isolation
from triga.webapp.controller import batching, role_replacement
from triga.webapp.controller.queue_placement import Composer, Pending, Start
from triga.webapp.experiments.files import artifacts
from triga.webapp.experiments.launching import pinning
from triga.webapp.experiments.models import Attempt, Experiment, Run
from triga.webapp.experiments.runs import lifecycle
from triga.webapp.experiments.states import State
from triga.webapp.pool import selectors
from triga.webapp.pool.models import Device, Host
from triga.webapp.scheduling.fair_share.scheduler import schedule_fair_share
from triga.webapp.scheduling.feasibility import MUST_SPLIT, FeasibilityChecker, MemoryFootprint, intern_devices
from triga.webapp.scheduling.resources import (
    MILLI,
    PendingJob,
    PoolHost,
    QueueStatus,
    ResourceRequest,
    Resources,
    SchedulerInput,
)

_POINTS_OF_A_BRIEF_RUN = 20
_MOST_STARTS = 100  # in one pass, which holds the database


class _Queued(NamedTuple):
    priority: int
    promised: bool
    place: int | None
    reason: str
    setback: str
    failed_on: int | None
    planned_on: int | None
    is_brief: bool
    restarts: int
    step: int
    steps_wanted: int
    experiment: int
    project: int
    needs_digest: str
    replay_bytes: int
    working_bytes: int
    in_study: bool


_COLUMNS = (*_Queued._fields[:-5], *(f"experiment__{name}" for name in _Queued._fields[-5:]))


def dispatch(left_out: Collection[int] = ()) -> None:
    """The runs of the experiments in `left_out` stay as they are."""
    queued = Run.objects.filter(state=State.QUEUED, held=False).exclude(experiment__in=left_out)
    has_vacancies = Attempt.objects.filter(is_vacant=True).exists()
    if not (has_vacancies or queued.exists()):
        return
    with transaction.atomic():
        projects = {it.pk: selectors.project_limits(it) for it in Project.objects.select_for_update()}  # one at a time
        hosts = selectors.read_hosts()
        if has_vacancies:
            isolation.run("replacing lost roles", partial(role_replacement.fill, hosts))
        runs = {pk: _Queued(*row) for pk, *row in queued.select_for_update(of=["self"]).values_list("pk", *_COLUMNS)}
        situation = SchedulerInput(hosts, projects, selectors.read_allocations(), [])
        in_line = sorted(runs.items(), key=lambda each: (-each[1].priority, each[0]))
        pending = {
            pk: Pending(it.experiment, max(1, it.steps_wanted - it.step), it.restarts > 0, it.in_study)
            for pk, it in in_line
        }
        waiting, unfit, riders = _waiting(dict(in_line), hosts, composer := Composer(situation, pending))
        decisions = schedule_fair_share(situation._replace(pending=list(waiting.values())))

        _assign(
            composer.starts(
                decisions,
                waiting,
                _MOST_STARTS,
                as_granted=riders.keys() | {pk for pk, it in runs.items() if it.in_study},
            ),
            riders,
        )
        for run, reason in decisions.preempt.items():
            for each in lifecycle.runs_in_batch(run):
                lifecycle.interrupt(each, State.QUEUED, reason)
        changed, behind = [], {each: wait for run, wait in decisions.wait.items() for each in riders.get(run, ())}
        for run, wait in (decisions.wait | behind | unfit).items():
            row = runs[run]
            reason, promised = f"{row.setback} {wait.reason}".strip(), run in decisions.awaiting_preemption
            if (row.reason, row.place, row.promised) != (reason, wait.position, promised):
                changed.append(Run(pk=run, reason=reason, place=wait.position, promised=promised))
        bulk.update(changed, "reason", "place", "promised")


def claim(host: Host, attempt: int) -> Claim | None:
    """None unless the attempt is this host's, current and unclaimed. So a repeated command starts nothing."""
    waiting = Attempt.objects.filter(pk=attempt, device__in=host.devices.all(), claimed=None, ended=None)
    if not waiting.update(claimed=timezone.now(), lease_until=lifecycle.new_lease()):
        return None
    claimed = Attempt.objects.select_related("run__experiment").get(pk=attempt)
    run, lead = claimed.run, claimed.lead or claimed
    seats, wiring = run.seats, LinkSettings(secret=lead.secret, spans_hosts=lead.spans_hosts)
    is_measured = bool(seats) and seats[0].backend != "auto"
    held = [tuple(getattr(claimed, name) for name in lifecycle.RESERVATION_FIELDS)]
    if claimed.convoy:
        held += (
            Attempt.objects.filter(convoy=claimed.convoy, ended=None)
            .exclude(pk=attempt)
            .values_list(*lifecycle.RESERVATION_FIELDS)
        )
    cores, memory, share, on_device = map(sum, zip(*held, strict=True))
    spec = run.experiment.spec.model_copy(update={"steps": run.steps_wanted})
    memory *= protocol.SHORT_RUNS_PER_CORE if run.is_brief else 1  # it takes turns with that too
    if run.is_brief and not spec.log_every:
        # Spec.total_steps would import a plug-in, which only the workers may have.
        steps = max(spec.steps, run.experiment.traits.shapes.steps_per_round)
        spec = spec.model_copy(update={"log_every": max(1, steps // _POINTS_OF_A_BRIEF_RUN)})
    return Claim(
        spec=spec,
        waits_for_core=run.is_brief,
        skips_last_checkpoint=run.is_brief and run.is_disposable,
        seed=run.seed,
        device=claimed.device_name.partition("/")[2],
        device_name=claimed.device_name,
        reserved=ReservedResources(
            cores=cores / MILLI, memory=memory, share=share / MILLI, accelerator_memory=on_device
        ),
        checkpoints=list(artifacts.checkpoints_of(run.pk).values_list("name", flat=True)) * (claimed is lead),
        code=run.experiment.code_for_workers,
        fastest_backend=seats[0].backend if is_measured else None,
        topology=Topology(assignments=list(seats), name=claimed.role, link_settings=wiring) if len(seats) > 1 else None,
        coordinator_attempt=claimed.lead_id,
        halt_at=run.halt_at,
        only_evaluates=run.only_evaluates,
        batch_membership=BatchMembership(batch_id=claimed.convoy, size=len(held)) if claimed.convoy else None,
    )


def _waiting(
    runs: dict[int, _Queued], hosts: Sequence[PoolHost], composer: Composer
) -> tuple[dict[int, PendingJob], dict[int, QueueStatus], dict[int, list[int]]]:
    """Those that some device suits, the reasons of the rest, and the runs that go with some of the first."""
    examples = {row.needs_digest: row.experiment for row in runs.values()}
    finder = FeasibilityChecker(hosts)
    experiments = Experiment.objects.select_related("project", "module_snapshot").filter(pk__in=examples.values())
    found = {}
    for each in experiments:
        problem = pinning.explain_revoked_pin(each.spec.placement, hosts)
        seats = problem or finder.find_devices(
            each.spec, each.code_project, each.board_requirements, each.module_digest
        )
        found[each.needs_digest] = each.spec, seats
    by_id = {host.id: host for host in hosts}
    waiting, unfit, to_split, sociable = {}, composer.being_measured(), [], {}
    for run, row in runs.items():
        spec, seats = found[row.needs_digest]
        if run in unfit:
            continue
        if seats is MUST_SPLIT:
            to_split.append(run)
            continue
        if isinstance(seats, Problem):
            unfit[run] = QueueStatus(seats.message)
            continue
        ask = seats.build_request(spec, MemoryFootprint(row.replay_bytes, row.working_bytes))
        if row.is_brief:
            ask = ask._replace(
                resources=Resources(
                    MILLI // protocol.SHORT_RUNS_PER_CORE, ask.resources.memory // protocol.SHORT_RUNS_PER_CORE
                )
            )
        if row.failed_on in by_id:
            ask = _avoiding(ask, by_id[row.failed_on])
        elif row.planned_on in ask.devices:
            ask = ask._replace(preferred=intern_devices(frozenset([row.planned_on])))
        waiting[run] = PendingJob(
            run, row.project, ask, row.priority, row.promised, wait_seconds=_waited(run) if ask.bitstreams else 0
        )
        if spec.together is True or (spec.together and seats.kind == "gpu" and not row.in_study):
            likeness = row.project, row.priority, row.needs_digest, row.replay_bytes, row.working_bytes
            sociable[run] = batching.Candidate(row.experiment, likeness, seats)
    riders = {}
    for (first, *rest), ask in batching.form(sociable) if sociable else ():
        waiting[first], riders[first] = waiting[first]._replace(request=ask), rest
        for run in rest:
            del waiting[run]
    asks, waits = composer.split(to_split) if to_split else ({}, {})
    for run, (ask, *others) in asks.items():
        waiting[run] = PendingJob(run, runs[run].project, ask, runs[run].priority, runs[run].promised, tuple(others))
    return waiting, unfit | waits, riders


def _waited(run: int) -> float:
    times = Run.objects.filter(pk=run).aggregate(since=Coalesce(Max("transitions__time"), Max("experiment__created")))
    return float((timezone.now() - times["since"]).total_seconds())


def _avoiding(ask: ResourceRequest, host: PoolHost) -> ResourceRequest:
    its = {device.id for device in (host.cpu, *host.accelerators)}
    return ask._replace(preferred=intern_devices(ask.preferred - its or ask.devices - its))


def _assign(starts: dict[int, Start], riders: dict[int, list[int]]) -> None:
    keys: dict[int, int] = {}
    for first in riders.keys() & starts.keys():
        ((demand, grant),) = starts[first].pieces
        starts |= dict.fromkeys(riders[first], Start([(Resources(0, 0, demand.kind), grant)]))
        keys |= dict.fromkeys([first, *riders[first]], 1 + secrets.randbits(52))
    used = Device.objects.filter(pk__in={grant.devices[0] for it in starts.values() for _, grant in it.pieces})
    devices = {device.pk: device for device in used.select_related("host").only("key", "host__key", "host__name")}
    by_run = {
        run: [
            Attempt(
                run_id=run,
                device=devices[grant.devices[0]],
                device_name=devices[grant.devices[0]].name,
                role=start.placement.roles[number].name if start.placement else FUSED,
                overtook=sorted(grant.overtook),
                asked=start.asked[number] if start.asked else None,
                lease_until=lifecycle.new_lease(),
                convoy=keys.get(run),
                **{name: amount for name, amount in demand._asdict().items() if name != "accelerator_count"},
            )
            for number, (demand, grant) in enumerate(start.pieces)
        ]
        for run, start in starts.items()
    }
    for run, (lead, *parts) in by_run.items():
        lead.secret = protocol.new_secret() if parts else ""
        lead.spans_hosts = len({grant.host for _, grant in starts[run].pieces}) > 1
    placements = {run: start.placement.model_dump() for run, start in starts.items() if start.placement}
    lifecycle.start_attempts([attempts[0] for attempts in by_run.values()], placements)
    for lead, *parts in by_run.values():
        for part in parts:
            part.lead = lead
    Attempt.objects.bulk_create(part for _, *parts in by_run.values() for part in parts)
    for attempt in itertools.chain(*by_run.values()):
        assert attempt.device
        transaction.on_commit(partial(broker.send, attempt.device.host.key, protocol.START, attempt.pk))

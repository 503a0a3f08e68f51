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

from triga.webapp import broker, bulk, isolation
from triga.webapp.accounts.models import Project
from triga.webapp.controller import convoys, vacancies
from triga.webapp.controller.composing import Composer, Pending, Start
from triga.webapp.experiments import artifacts, lifecycle, pinning
from triga.webapp.experiments.models import Attempt, Experiment, Run
from triga.webapp.experiments.states import State
from triga.webapp.planning.scheduler import fair_share
from triga.webapp.planning.suitability import MUST_SPLIT, Finder, Footprint, one_copy
from triga.webapp.planning.views import WHOLE, Ask, Demand, HostView, Situation, Wait, Waiting
from triga.webapp.pool import selectors
from triga.webapp.pool.models import Device, Host
from triga.workers import protocol
from triga.workers.problems import Problem
from triga.workers.protocol import Cast, Claim, Needs, Ticket, Wiring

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
        projects = {it.pk: selectors.project_view(it) for it in Project.objects.select_for_update()}  # one at a time
        hosts = selectors.pool_view()
        if has_vacancies:
            isolation.run("replacing lost roles", partial(vacancies.fill, hosts))
        runs = {pk: _Queued(*row) for pk, *row in queued.select_for_update(of=["self"]).values_list("pk", *_COLUMNS)}
        situation = Situation(hosts, projects, selectors.running_view(), [])
        in_line = sorted(runs.items(), key=lambda each: (-each[1].priority, each[0]))
        pending = {
            pk: Pending(it.experiment, max(1, it.steps_wanted - it.step), it.restarts > 0, it.in_study)
            for pk, it in in_line
        }
        waiting, unfit, riders = _waiting(dict(in_line), hosts, composer := Composer(situation, pending))
        decisions = fair_share(situation._replace(waiting=list(waiting.values())))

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
            for each in lifecycle.convoy_of(run):
                lifecycle.interrupt(each, State.QUEUED, reason)
        changed, behind = [], {each: wait for run, wait in decisions.wait.items() for each in riders.get(run, ())}
        for run, wait in (decisions.wait | behind | unfit).items():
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
    claimed = Attempt.objects.select_related("run__experiment").get(pk=attempt)
    run, lead = claimed.run, claimed.lead or claimed
    seats, wiring = run.seats, Wiring(secret=lead.secret, spans_hosts=lead.spans_hosts)
    is_measured = bool(seats) and seats[0].backend != "auto"
    held = [tuple(getattr(claimed, name) for name in lifecycle.HELD)]
    if claimed.convoy:
        held += (
            Attempt.objects.filter(convoy=claimed.convoy, ended=None).exclude(pk=attempt).values_list(*lifecycle.HELD)
        )
    cores, memory, share, on_device = map(sum, zip(*held, strict=True))
    spec = run.experiment.spec.model_copy(update={"steps": run.steps_wanted})
    memory *= protocol.BRIEF_RUNS if run.is_brief else 1  # it takes turns with that too
    if run.is_brief and not spec.log_every:
        # Spec.total_steps would import a plug-in, which only the workers may have.
        steps = max(spec.steps, run.experiment.traits.shapes.steps_per_round)
        spec = spec.model_copy(update={"log_every": max(1, steps // _POINTS_OF_A_BRIEF_RUN)})
    return Claim(
        spec=spec,
        is_brief=run.is_brief,
        skips_last_checkpoint=run.is_brief and run.is_disposable,
        seed=run.seed,
        device=claimed.device_name.partition("/")[2],
        device_name=claimed.device_name,
        needs=Needs(cores=cores / WHOLE, memory=memory, share=share / WHOLE, accelerator_memory=on_device),
        checkpoints=list(artifacts.checkpoints_of(run.pk).values_list("name", flat=True)) * (claimed is lead),
        code=run.experiment.code_for_workers,
        fastest=seats[0].backend if is_measured else None,
        cast=Cast(seats=list(seats), name=claimed.role, wiring=wiring) if len(seats) > 1 else None,
        lead=claimed.lead_id,
        halt_at=run.halt_at,
        only_evaluates=run.only_evaluates,
        ticket=Ticket(convoy=claimed.convoy, size=len(held)) if claimed.convoy else None,
    )


def _waiting(
    runs: dict[int, _Queued], hosts: Sequence[HostView], composer: Composer
) -> tuple[dict[int, Waiting], dict[int, Wait], dict[int, list[int]]]:
    """Those that some device suits, the reasons of the rest, and the runs that go with some of the first."""
    examples = {row.needs_digest: row.experiment for row in runs.values()}
    finder = Finder(hosts)
    experiments = Experiment.objects.select_related("project", "module_snapshot").filter(pk__in=examples.values())
    found = {}
    for each in experiments:
        problem = pinning.revoked_host_problem(each.spec.placement, hosts)
        seats = problem or finder.seats(each.spec, each.code_project, each.need, each.module_digest)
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
            unfit[run] = Wait(seats.message)
            continue
        ask = seats.ask(spec, Footprint(row.replay_bytes, row.working_bytes))
        if row.is_brief:
            ask = ask._replace(demand=Demand(WHOLE // protocol.BRIEF_RUNS, ask.demand.memory // protocol.BRIEF_RUNS))
        if row.failed_on in by_id:
            ask = _avoiding(ask, by_id[row.failed_on])
        elif row.planned_on in ask.devices:
            ask = ask._replace(preferred=one_copy(frozenset([row.planned_on])))
        waiting[run] = Waiting(
            run, row.project, ask, row.priority, row.promised, seconds=_waited(run) if ask.bitstreams else 0
        )
        if spec.together is True or (spec.together and seats.kind == "gpu" and not row.in_study):
            likeness = row.project, row.priority, row.needs_digest, row.replay_bytes, row.working_bytes
            sociable[run] = convoys.Candidate(row.experiment, likeness, seats)
    riders = {}
    for (first, *rest), ask in convoys.form(sociable) if sociable else ():
        waiting[first], riders[first] = waiting[first]._replace(ask=ask), rest
        for run in rest:
            del waiting[run]
    asks, waits = composer.split(to_split) if to_split else ({}, {})
    for run, (ask, *others) in asks.items():
        waiting[run] = Waiting(run, runs[run].project, ask, runs[run].priority, runs[run].promised, tuple(others))
    return waiting, unfit | waits, riders


def _waited(run: int) -> float:
    times = Run.objects.filter(pk=run).aggregate(since=Coalesce(Max("transitions__time"), Max("experiment__created")))
    return float((timezone.now() - times["since"]).total_seconds())


def _avoiding(ask: Ask, host: HostView) -> Ask:
    its = {device.id for device in (host.cpu, *host.accelerators)}
    return ask._replace(preferred=one_copy(ask.preferred - its or ask.devices - its))


def _assign(starts: dict[int, Start], riders: dict[int, list[int]]) -> None:
    keys: dict[int, int] = {}
    for first in riders.keys() & starts.keys():
        ((demand, grant),) = starts[first].pieces
        starts |= dict.fromkeys(riders[first], Start([(Demand(0, 0, demand.kind), grant)]))
        keys |= dict.fromkeys([first, *riders[first]], 1 + secrets.randbits(52))
    used = Device.objects.filter(pk__in={grant.devices[0] for it in starts.values() for _, grant in it.pieces})
    devices = {device.pk: device for device in used.select_related("host").only("key", "host__key", "host__name")}
    by_run = {
        run: [
            Attempt(
                run_id=run,
                device=devices[grant.devices[0]],
                device_name=devices[grant.devices[0]].name,
                role=start.placement.roles[number].name if start.placement else protocol.FUSED,
                overtook=sorted(grant.overtook),
                asked=start.asked[number] if start.asked else None,
                lease_until=lifecycle.new_lease(),
                convoy=keys.get(run),
                **{name: amount for name, amount in demand._asdict().items() if name != "units"},
            )
            for number, (demand, grant) in enumerate(start.pieces)
        ]
        for run, start in starts.items()
    }
    for run, (lead, *parts) in by_run.items():
        lead.secret = protocol.new_secret() if parts else ""
        lead.spans_hosts = len({grant.host for _, grant in starts[run].pieces}) > 1
    placements = {run: start.placement.model_dump() for run, start in starts.items() if start.placement}
    lifecycle.begin([attempts[0] for attempts in by_run.values()], placements)
    for lead, *parts in by_run.values():
        for part in parts:
            part.lead = lead
    Attempt.objects.bulk_create(part for _, *parts in by_run.values() for part in parts)
    for attempt in itertools.chain(*by_run.values()):
        assert attempt.device
        transaction.on_commit(partial(broker.send, attempt.device.host.key, protocol.START, attempt.pk))

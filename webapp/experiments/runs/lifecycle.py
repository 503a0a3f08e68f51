"""Moving a run between its states: interrupting it, and deciding what follows an attempt."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from django.db import transaction
from django.utils import timezone

from triga.core import protocol
from triga.core.protocol import Ended
from triga.webapp.common import broker, bulk
from triga.webapp.experiments.files import artifacts
from triga.webapp.experiments.models import Attempt, Run, Transition
from triga.webapp.experiments.runs import stages, stalls
from triga.webapp.experiments.states import ENDED_STATES, ON_DEVICE_STATES, State, sources_of
from triga.webapp.notifications import endings

MAX_RESTARTS = 3
RESERVATION_FIELDS = ("cores", "memory", "share", "accelerator_memory")  # of an attempt
_NOT_THE_RUNS_FAULT = ("killed", "disk_full", "worker", "peer")
_FIRMNESS: list[str] = ["", State.QUEUED, State.PAUSED, State.STOPPED]  # a later wish overrides an earlier one


def new_lease() -> datetime:
    return timezone.now() + timedelta(seconds=protocol.LEASE_SECONDS)


@transaction.atomic
def transition(run: int, target: State, reason: str = "", **fields: Any) -> bool:
    """False if the run is no longer in a state that leads there. Leaving its device ends its attempt."""
    now = timezone.now()
    fields |= {"ended": now if target in ENDED_STATES else None, "place": None, "promised": False}
    if target != State.STOPPING:
        fields["stalled_since"] = None
    if target == State.QUEUED:
        fields |= {"setback": reason, "cause": "", "traceback": "", "halt_mean": None}
    if not Run.objects.filter(pk=run, state__in=sources_of(target)).update(state=target, reason=reason, **fields):
        return False
    Transition.objects.create(run_id=run, state=target, reason=reason)
    if target not in ON_DEVICE_STATES:
        _hand_on(run)
        Attempt.objects.filter(run=run, ended=None).update(ended=now, outcome=target)
        artifacts.discard_unused_segments(run)
    if target in ENDED_STATES:
        endings.notify_if_last_run(run)
    return True


def runs_in_batch(run: int) -> list[int]:
    """It, and the runs that share its reservation."""
    live = Attempt.objects.filter(ended=None)
    return list(live.filter(convoy__in=live.filter(run=run).values("convoy")).values_list("run", flat=True)) or [run]


def _hand_on(run: int) -> None:
    """A convoy keeps its reservation until its last run leaves."""
    live = Attempt.objects.filter(ended=None)
    if holder := live.filter(run=run, convoy__isnull=False, cores__gt=0).values("convoy", *RESERVATION_FIELDS).first():
        heir = live.filter(convoy=holder.pop("convoy")).exclude(run=run).order_by("-pk").values_list("pk", flat=True)
        Attempt.objects.filter(pk=heir.first() or 0).update(**holder)


def start_attempts(attempts: list[Attempt], placements: Mapping[int, dict[str, Any]]) -> None:
    """The transition to starting, for many queued runs at once. The caller's transaction has them locked."""
    Attempt.objects.bulk_create(attempts)
    runs = [Run(pk=each.run_id, state=State.STARTING, device_name=each.device_name) for each in attempts]
    for run in runs:
        run.placement = placements.get(run.pk, {})
    bulk.update(runs, "state", "device_name", "reason", "place", "promised", "placement", "pulse")
    Transition.objects.bulk_create(Transition(run=run, state=run.state) for run in runs)


@transaction.atomic
def interrupt(run: int, then: State, reason: str) -> bool:
    """A run that has begun saves a checkpoint first. False if this changes nothing."""
    attempt = Attempt.objects.select_for_update(of=["self"]).filter(run=run, lead=None, ended=None).first()
    if attempt is None:
        return then != State.QUEUED and transition(run, then, reason)
    if attempt.claimed is None:
        return transition(run, then, reason)
    if _FIRMNESS.index(then) <= _FIRMNESS.index(attempt.then):
        return False
    Attempt.objects.filter(pk=attempt.pk).update(then=then)
    if not transition(run, State.STOPPING, reason):
        Run.objects.filter(pk=run).update(reason=reason)
    assert attempt.device
    transaction.on_commit(partial(broker.send, attempt.device.host.key, protocol.STOP, attempt.pk))
    return True


def revoke_attempt(attempt: Attempt, reason: str) -> None:
    """With no checkpoint, and through no fault."""
    end_attempt(attempt, Ended(state="stopped", reason=reason))


def lose_attempt(attempt: Attempt, reason: str) -> None:
    if attempt.claimed is None and not attempt.lead_id:  # nothing has begun
        assert attempt.device
        reason = f"{attempt.device_name} did not take it up."
        transition(attempt.run_id, State.QUEUED, reason, failed_on=attempt.device.host_id)
    else:
        end_attempt(attempt, Ended(state="lost", reason=reason))


def end_attempt(attempt: Attempt, ended: Ended) -> None:
    if not Attempt.objects.filter(pk=attempt.pk, ended=None).exists():  # with another of its run's roles
        return
    if attempt.lead:
        _conclude_part(attempt, attempt.lead, ended)
        return
    run = Run.objects.get(pk=attempt.run_id)
    if ended.core_seconds is not None:
        Attempt.objects.filter(pk=attempt.pk).update(core_seconds=ended.core_seconds)
    result = ended.model_dump(include={"cause", "traceback"})
    if ended.state == "finished":  # otherwise the result of an earlier stage stays
        result["eval_mean"] = ended.eval_mean
    if ended.steps:  # a runner that crashed reports none
        result |= {"step": ended.steps, "updates": ended.updates, "train_seconds": ended.train_seconds}
    was_hindered = ended.state == "lost" or ended.cause in _NOT_THE_RUNS_FAULT

    if ended.state == "finished" and run.later_totals:
        _begin_next_stage(run, attempt, result)
    elif ended.state in ("finished", "failed") and not was_hindered:
        transition(run.pk, State(ended.state), ended.reason, **result)
    elif ended.halt_mean is not None:
        reason = "It has come as far as its study has asked."
        transition(run.pk, State.STOPPED, reason, halt_mean=ended.halt_mean, **result)
        Attempt.objects.filter(pk=attempt.pk).update(outcome=State.FINISHED)
    elif attempt.then:  # the run has the reason for the request, such as who made it
        transition(run.pk, State(attempt.then), f"{run.reason} {ended.reason}".strip(), **result)
    elif ended.state == "stopped" and ended.reason:  # its worker is leaving
        transition(run.pk, State.QUEUED, ended.reason, **result)
    else:
        _restart(run, attempt, ended, result)


def _begin_next_stage(run: Run, attempt: Attempt, result: dict[str, Any]) -> None:
    """A pause or a stop that came as the stage was finishing holds for the next stage."""
    run.step, run.eval_mean = result.get("step", run.step), result["eval_mean"]
    fields = result | stages.begin_next(run, run.later_totals, has_finished=True)
    if attempt.then:
        transition(run.pk, State(attempt.then), run.reason, **fields)
    else:
        reason = f"It finished {run.steps_wanted:,} steps. Its next stage trains up to step {run.later_totals[0]:,}."
        transition(run.pk, State.QUEUED, reason, **fields)
    Attempt.objects.filter(pk=attempt.pk).update(outcome=State.FINISHED)


def _conclude_part(part: Attempt, lead: Attempt, ended: Ended) -> None:
    """Where it only lost a link, its lead has lost the same one, and says what follows."""
    is_replaceable = part.role.partition("-")[0] in protocol.REPLACEABLE_ROLES
    is_own_fault = ended.state == "failed" and ended.cause not in (*_NOT_THE_RUNS_FAULT, "crashed")
    losses = lead.parts.filter(role=part.role, outcome__in=(State.LOST, State.FAILED)).count()
    is_vacant = is_replaceable and ended.state != "finished" and not is_own_fault and losses < protocol.MAX_REPLACEMENTS
    Attempt.objects.filter(pk=part.pk).update(ended=timezone.now(), outcome=ended.state, is_vacant=is_vacant)
    stalls.clear(part.run_id)  # If it is another role that has stalled, that one soon says so again.
    is_only_cut_off = (ended.state, ended.cause) == ("lost", "peer") and not is_replaceable
    if not (is_vacant or is_only_cut_off or ended.state == "finished"):
        lead.refresh_from_db()
        reason = f"{part.role} on {part.device_name}: {ended.reason or 'It was told to stop.'}"
        state = "lost" if ended.cause == "crashed" and not is_replaceable else ended.state  # it runs no user's code
        end_attempt(lead, ended.model_copy(update={"reason": reason, "state": state}))
        if part.device:
            Run.objects.filter(pk=part.run_id, state=State.QUEUED).update(failed_on=part.device.host_id)


def _restart(run: Run, attempt: Attempt, ended: Ended, result: dict[str, Any]) -> None:
    reason = ended.reason or "Its process was told to stop, from outside the pool."
    if run.restarts >= MAX_RESTARTS:
        transition(run.pk, State(ended.state), f"{reason} It had been restarted {MAX_RESTARTS} times.", **result)
        return
    assert attempt.device
    result |= {"restarts": run.restarts + 1, "failed_on": attempt.device.host_id}
    transition(run.pk, State.QUEUED, f"{reason} Restart {run.restarts + 1} of {MAX_RESTARTS}.", **result)
    Attempt.objects.filter(pk=attempt.pk).update(outcome=ended.state)

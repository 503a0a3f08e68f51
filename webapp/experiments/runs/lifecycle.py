"""Moves a run between its states: starts it, interrupts it, and decides what follows an attempt."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone

from triga.core import protocol
from triga.core.protocol import Ended
from triga.webapp.common import broker, bulk
from triga.webapp.experiments import signals
from triga.webapp.experiments.files import artifacts
from triga.webapp.experiments.models import Attempt, Execution, QueueEntry, Run, StateTransition, StudyControl
from triga.webapp.experiments.runs import stages, stalls
from triga.webapp.experiments.states import ENDED_STATES, ON_DEVICE_STATES, TRANSITIONS, State, states_leading_to

MAX_RESTARTS = 3
RESERVATION_FIELDS = ("cores", "memory", "share", "accelerator_memory")
_EXTERNAL_CAUSES = ("killed", "disk_full", "worker", "peer")  # These failures are not the run's own fault.
# A request to interrupt a run overrides those that come before it in this list.
_INTERRUPT_PRECEDENCE: list[str] = ["", State.QUEUED, State.PAUSED, State.STOPPED]


def new_lease() -> datetime:
    return timezone.now() + timedelta(seconds=protocol.LEASE_SECONDS)


@transaction.atomic
def transition(run_id: int, target: State, reason: str = "", **fields: Any) -> bool:
    """Returns False if the run's state does not lead to `target`. A run that leaves its device ends its attempt.

    `fields` are further columns of Run to set.
    """
    now = timezone.now()
    fields["ended"] = now if target in ENDED_STATES else None
    if target != State.STOPPING:
        fields["stalled_since"] = None
    if target == State.QUEUED:
        fields |= {"cause": "", "traceback": ""}
    run = Run.objects.filter(pk=run_id, state__in=states_leading_to(target))
    if not run.update(state=target, reason=reason, **fields):
        return False
    StateTransition.objects.create(run_id=run_id, state=target, reason=reason)
    if target == State.QUEUED:
        QueueEntry.objects.filter(run=run_id).update(position=None, awaits_preemption=False, requeue_reason=reason)
        StudyControl.objects.filter(run=run_id).update(halt_mean=None)
        Execution.objects.filter(run=run_id, is_uploading=True).update(is_uploading=False)
    elif target in TRANSITIONS[State.QUEUED]:  # The run may just have left the queue.
        QueueEntry.objects.filter(run=run_id).update(position=None, awaits_preemption=False)
    if target not in ON_DEVICE_STATES:
        _transfer_batch_reservation(run_id)
        Attempt.objects.filter(run=run_id, ended=None).update(ended=now, outcome=target)
        artifacts.discard_unused_segments(run_id)
    if target in ENDED_STATES:
        signals.run_ended.send(Run, run_id=run_id)
    return True


def runs_in_batch(run_id: int) -> list[int]:
    """Returns the ids of the run and of the runs that share its reservation."""
    live = Attempt.objects.filter(ended=None)
    batched = live.filter(batch_key__in=live.filter(run=run_id).values("batch_key"))
    return list(batched.values_list("run", flat=True)) or [run_id]


def _transfer_batch_reservation(run_id: int) -> None:
    """If the run holds its batch's reservation, another run of the batch takes it over."""
    live = Attempt.objects.filter(ended=None)
    if holder := live.filter(run=run_id, batch_key__isnull=False, cores__gt=0).first():
        successor = live.filter(batch_key=holder.batch_key).exclude(run=run_id).order_by("-pk").values("pk")[:1]
        Attempt.objects.filter(pk__in=successor).update(**{name: getattr(holder, name) for name in RESERVATION_FIELDS})


def start_attempts(attempts: list[Attempt], placements: Mapping[int, dict[str, Any]]) -> None:
    """Moves many queued runs to STARTING at once. The caller's transaction must have locked them."""
    Attempt.objects.bulk_create(attempts)
    runs = [Run(pk=attempt.run_id, state=State.STARTING) for attempt in attempts]
    executions = [
        Execution(run_id=attempt.run_id, device_name=attempt.device_name, placement=placements.get(attempt.run_id, {}))
        for attempt in attempts
    ]
    # The named fields that are not set above go back to their defaults.
    bulk.update(runs, "state", "reason")
    bulk.update(executions, "device_name", "placement", "statistics")
    bulk.update([QueueEntry(run_id=run.pk) for run in runs], "position", "awaits_preemption")
    StateTransition.objects.bulk_create(StateTransition(run=run, state=run.state) for run in runs)


@transaction.atomic
def interrupt(run_id: int, next_state: State, reason: str) -> bool:
    """Stops, pauses or preempts a run, after a checkpoint if it has begun. Returns False if nothing changes."""
    attempt = Attempt.objects.select_for_update(of=["self"]).filter(run=run_id, coordinator=None, ended=None).first()
    if attempt is None and next_state == State.QUEUED:
        return False
    if attempt is None or attempt.claimed is None:
        return transition(run_id, next_state, reason)
    if _INTERRUPT_PRECEDENCE.index(next_state) <= _INTERRUPT_PRECEDENCE.index(attempt.next_state):
        return False
    Attempt.objects.filter(pk=attempt.pk).update(next_state=next_state)
    if not transition(run_id, State.STOPPING, reason):
        Run.objects.filter(pk=run_id).update(reason=reason)
    assert attempt.device
    broker.send_on_commit(attempt.device.host.key, protocol.STOP, attempt.pk)
    return True


@transaction.atomic
def resume(run: Run, reason: str, **fields: Any) -> None:
    """Queues the run for a user. Its restarts count from zero again, and its study no longer holds it back."""
    halt_at = run.study_control.halt_at if run.study_control.halt_mean is None else None
    StudyControl.objects.filter(run=run).update(is_held=False, is_short=False, halt_at=halt_at)
    QueueEntry.objects.filter(run=run).update(restarts=0)
    transition(run.pk, State.QUEUED, reason, **fields)


@transaction.atomic
def revoke_attempt(attempt: Attempt, reason: str) -> None:
    """Ends the attempt without a checkpoint. This does not count as a fault of the run."""
    end_attempt(attempt, Ended(state="stopped", reason=reason))


@transaction.atomic
def lose_attempt(attempt: Attempt, reason: str) -> None:
    if attempt.claimed or attempt.coordinator_id:
        end_attempt(attempt, Ended(state="lost", reason=reason))
        return
    assert attempt.device
    if transition(attempt.run_id, State.QUEUED, f"{attempt.device_name} did not take it up."):
        QueueEntry.objects.filter(run=attempt.run_id).update(avoided_host=attempt.device.host_id)


def end_attempt(attempt: Attempt, ended: Ended) -> None:
    """Finishes, fails, stops or requeues the run, by how its attempt ended. Call it inside a transaction."""
    if not Attempt.objects.filter(pk=attempt.pk, ended=None).exists():  # It ended with another role of its run.
        return
    if attempt.coordinator:
        _end_remote_role(attempt, attempt.coordinator, ended)
        return
    run = Run.objects.get(pk=attempt.run_id)
    if ended.core_seconds is not None:
        Attempt.objects.filter(pk=attempt.pk).update(core_seconds=ended.core_seconds)
    result = ended.model_dump(include={"cause", "traceback"})
    if ended.state == "finished":  # Otherwise the result of an earlier stage stays.
        result["eval_mean"] = ended.eval_mean
    if ended.steps:  # A runner that crashed reports no steps.
        result |= {"step": ended.steps, "updates": ended.updates, "train_seconds": ended.train_seconds}
    if ended.state == "finished" and run.later_totals:
        # It follows the stages of a seed that may have stopped early, and so may be past some of their totals.
        result["later_totals"] = run.later_totals = [total for total in run.later_totals if total > ended.steps]

    if ended.state == "finished" and run.later_totals:
        _begin_next_stage(run, attempt, result)
    elif ended.state in ("finished", "failed") and ended.cause not in _EXTERNAL_CAUSES:
        transition(run.pk, State(ended.state), ended.reason, **result)
    elif ended.halt_mean is not None:
        StudyControl.objects.filter(run=run).update(halt_mean=ended.halt_mean)
        transition(run.pk, State.STOPPED, f"Paused at step {ended.steps:,}, where its study scores it.", **result)
        Attempt.objects.filter(pk=attempt.pk).update(outcome=State.FINISHED)
    elif attempt.next_state:  # The run's reason says who or what interrupted it.
        transition(run.pk, State(attempt.next_state), f"{run.reason} {ended.reason}".strip(), **result)
    elif ended.state == "stopped" and ended.reason:  # The worker is leaving.
        transition(run.pk, State.QUEUED, ended.reason, **result)
    else:
        _restart(run, attempt, ended, result)


def _begin_next_stage(run: Run, attempt: Attempt, result: dict[str, Any]) -> None:
    """A pause or a stop that came as the stage was finishing applies to the next stage."""
    run.step = result.get("step", run.step)
    run.eval_mean, run.cause = result["eval_mean"], result.pop("cause")
    fields = result | stages.begin_next(run, run.later_totals, has_finished=True)
    if attempt.next_state:
        transition(run.pk, State(attempt.next_state), run.reason, **fields)
    else:
        outcome = f"It stopped early at step {run.step:,}" if run.cause else f"It finished {run.target_steps:,} steps"
        reason = f"{outcome}. Its next stage trains up to step {run.later_totals[0]:,}."
        transition(run.pk, State.QUEUED, reason, **fields)
    Attempt.objects.filter(pk=attempt.pk).update(outcome=State.FINISHED)


def _end_remote_role(attempt: Attempt, coordinator: Attempt, ended: Ended) -> None:
    """Marks the role for replacement, or else ends the coordinator's attempt with it."""
    is_replaceable = attempt.role.partition("-")[0] in protocol.REPLACEABLE_ROLES
    is_own_fault = ended.state == "failed" and ended.cause not in (*_EXTERNAL_CAUSES, "crashed")
    losses = coordinator.remote_roles.filter(role=attempt.role, outcome__in=(State.LOST, State.FAILED)).count()
    replace = is_replaceable and ended.state != "finished" and not is_own_fault and losses < protocol.MAX_REPLACEMENTS
    Attempt.objects.filter(pk=attempt.pk).update(ended=timezone.now(), outcome=ended.state, needs_replacement=replace)
    stalls.clear(attempt.run_id)  # If another role has stalled, it soon reports that again.
    # The coordinator has lost the same link, and its own report decides what follows.
    has_only_lost_link = ended.state == "lost" and ended.cause == "peer" and not is_replaceable
    if replace or has_only_lost_link or ended.state == "finished":
        return
    coordinator.refresh_from_db()
    reason = f"{attempt.role} on {attempt.device_name}: {ended.reason or 'It was told to stop.'}"
    # A role that cannot be replaced runs no user's code, so its crash is not the run's fault.
    state = "lost" if ended.cause == "crashed" and not is_replaceable else ended.state
    end_attempt(coordinator, ended.model_copy(update={"reason": reason, "state": state}))
    if attempt.device:
        requeued = QueueEntry.objects.filter(run=attempt.run_id, run__state=State.QUEUED)
        requeued.update(avoided_host=attempt.device.host_id)


def _restart(run: Run, attempt: Attempt, ended: Ended, result: dict[str, Any]) -> None:
    reason = ended.reason or "Its process was told to stop, from outside the pool."
    restart = run.queue_entry.restarts + 1
    if restart > MAX_RESTARTS:
        transition(run.pk, State(ended.state), f"{reason} It had been restarted {MAX_RESTARTS} times.", **result)
        return
    assert attempt.device
    QueueEntry.objects.filter(run=run).update(restarts=restart, avoided_host=attempt.device.host_id)
    transition(run.pk, State.QUEUED, f"{reason} Restart {restart} of {MAX_RESTARTS}.", **result)
    Attempt.objects.filter(pk=attempt.pk).update(outcome=ended.state)

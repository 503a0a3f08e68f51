"""Releases a study's runs into the pool's queue as its plan says. The pool's scheduler still decides who starts."""

import time
from collections import defaultdict
from datetime import UTC, datetime

from django.db.models import QuerySet

from triga.webapp.experiments.models import Run, StudyControl
from triga.webapp.experiments.states import ACTIVE_STATES, State
from triga.webapp.scheduling.resources import SHORT_RUNS_PER_CORE
from triga.webapp.studies.models import WAITING_OR_RUNNING, Study, StudyState, StudyStep
from triga.webapp.studies.schedule.planner import StudyPlan

_DRIFT_SHARE, _MIN_DRIFT_SECONDS = 0.15, 2.0


def allowed_drift(seconds: float) -> float:
    """Returns how far work of this length may drift from the plan before the study is planned again."""
    return max(_MIN_DRIFT_SECONDS, _DRIFT_SHARE * seconds)


def max_concurrent_runs(plan: StudyPlan, step: StudyStep) -> int:
    total = sum(plan.concurrency.values())
    return total * SHORT_RUNS_PER_CORE if (step.pk, step.stage) in plan.short_run_stages else total


def release_due_runs(study: Study, steps: list[StudyStep], plan: StudyPlan) -> bool:
    """Removes the slots that it fills from the plan. Returns False if the plan no longer describes what happens."""
    now = time.time()
    step_by_id = {step.pk: step for step in steps}
    held_runs = defaultdict(list)  # by step
    load: dict[int, float] = defaultdict(float)  # by device, in runs
    is_on_time = True
    columns = ("run", "run__experiment__trial__step", "is_held", "run__state", "planned_device", "deadline", "is_short")
    for run, step_id, is_held, state, device, deadline, is_short in _active_controls(study).values_list(*columns):
        if is_held and state == State.QUEUED:
            held_runs[step_id].append(run)
        elif device and deadline:
            load[device] += _load_of_run(is_short)
            is_on_time &= deadline.timestamp() > now

    slack = allowed_drift((plan.end - now) / 3)
    unfilled = []
    for slot in plan.slots:
        step = step_by_id[slot.step]
        if step.state not in WAITING_OR_RUNNING or step.stage > slot.stage:
            continue
        is_current = step.state == StudyState.RUNNING and step.stage == slot.stage
        is_short = (slot.step, slot.stage) in plan.short_run_stages
        run_load = _load_of_run(is_short)
        fits = load[slot.device] + run_load <= plan.concurrency[slot.device]
        if fits and is_current and held_runs[slot.step]:
            seconds = (slot.end - slot.start) / run_load
            deadline = datetime.fromtimestamp(now + seconds + allowed_drift(seconds), UTC)
            _release([held_runs[slot.step].pop(0)], planned_device=slot.device, deadline=deadline, is_short=is_short)
            load[slot.device] += run_load
            is_on_time &= abs(now - slot.start) < (slack + seconds if is_short else slack)
            continue
        unfilled.append(slot)
        # Capacity is reserved for a run that is about to be ready, but not for one that is overdue.
        if not is_current and now < slot.start + slack:
            load[slot.device] += run_load
    plan.slots = unfilled

    waiting_steps = {step_id for step_id, runs in held_runs.items() if runs}
    steps_with_slots = {slot.step for slot in unfilled if slot.stage == step_by_id[slot.step].stage}
    has_idle_device = any(load[device] + 1 <= count for device, count in plan.concurrency.items())
    next_start = min((slot.start for slot in unfilled if slot.step in waiting_steps), default=now)
    wastes_capacity = has_idle_device and abs(next_start - now) > slack and now - plan.created > slack
    return is_on_time and waiting_steps <= steps_with_slots and not wastes_capacity


def release_all_runs(study: Study) -> None:
    if held_runs := list(_active_controls(study).filter(is_held=True).values_list("run", flat=True)):
        _release(held_runs)


def _release(runs: list[int], **planned: object) -> None:
    StudyControl.objects.filter(run__in=runs).update(is_held=False, **planned)
    Run.objects.filter(pk__in=runs).update(reason="")


def _active_controls(study: Study) -> QuerySet[StudyControl]:
    controls = StudyControl.objects.filter(run__experiment__trial__step__study=study)
    return controls.filter(run__state__in=ACTIVE_STATES).order_by("run")


def _load_of_run(is_short: bool) -> float:
    """Several short runs take turns on one core."""
    return 1 / SHORT_RUNS_PER_CORE if is_short else 1

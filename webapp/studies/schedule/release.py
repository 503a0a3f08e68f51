"""Letting a study's runs into the pool's queue as its plan says. The pool's scheduler still has the last word."""

import time
from collections import defaultdict
from datetime import UTC, datetime

from django.db.models import QuerySet

from triga.core.protocol import SHORT_RUNS_PER_CORE
from triga.webapp.experiments.models import Run
from triga.webapp.experiments.states import ACTIVE_STATES, State
from triga.webapp.studies.models import Status, Step, Study
from triga.webapp.studies.schedule.planner import Slot, StudyPlan

DRIFT, LEAST_DRIFT_SECONDS = 0.15, 2.0  # of a run's time or of what is left, past which the plan is made again


def runs_at_once(plan: StudyPlan, step: Step) -> int:
    return sum(plan.lanes.values()) * (SHORT_RUNS_PER_CORE if (step.pk, step.stage) in plan.brief else 1)


def runs_of(study: Study) -> QuerySet[Run]:
    return Run.objects.filter(experiment__trial__step__study=study, state__in=ACTIVE_STATES)


def release(study: Study, steps: list[Step], plan: StudyPlan) -> bool:
    """Takes the slots that it uses out of the plan. False if the plan no longer describes what is happening."""
    now, by_id, held, taken = (
        time.time(),
        {step.pk: step for step in steps},
        defaultdict(list),
        defaultdict[int, float](float),
    )
    holds = True
    columns = ("pk", "experiment__trial__step", "held", "state", "planned_on", "due", "is_brief")
    for pk, step, is_held, state, device, due, is_brief in runs_of(study).values_list(*columns):
        if is_held and state == State.QUEUED:
            held[step].append(pk)
        elif device and due:
            taken[device] += 1 / SHORT_RUNS_PER_CORE if is_brief else 1
            holds &= due.timestamp() > now

    def is_over(slot: Slot) -> bool:
        step = by_id[slot.step]
        return step.state not in (Status.WAITING, Status.RUNNING) or step.stage > slot.stage

    kept, slack = [], max(LEAST_DRIFT_SECONDS, DRIFT * (plan.end - now) / 3)
    for slot in (each for each in plan.slots if not is_over(each)):
        is_now = by_id[slot.step].state == Status.RUNNING and by_id[slot.step].stage == slot.stage
        is_brief = (slot.step, slot.stage) in plan.brief
        has_room = taken[slot.device] + (size := 1 / SHORT_RUNS_PER_CORE if is_brief else 1) <= plan.lanes[slot.device]
        if has_room and is_now and held[slot.step]:
            length = (slot.end - slot.start) / size
            due = datetime.fromtimestamp(now + length + max(LEAST_DRIFT_SECONDS, DRIFT * length), UTC)
            Run.objects.filter(pk=held[slot.step].pop(0)).update(
                held=False, planned_on=slot.device, due=due, reason="", is_brief=is_brief
            )
            taken[slot.device] += size
            holds &= abs(now - slot.start) < slack + length * is_brief
            continue
        kept.append(slot)
        # A lane is kept for a run that is about to be ready, but not for one that is overdue.
        taken[slot.device] += size * (not is_now and now < slot.start + slack)
    plan.slots = kept
    has_idle_lane = any(taken[device] + 1 <= count for device, count in plan.lanes.items())
    slotted = {slot.step for slot in kept if slot.stage == by_id[slot.step].stage}
    waiting = {step for step, runs in held.items() if runs}
    next_start = min((slot.start for slot in kept if slot.step in waiting), default=now)
    return (
        holds
        and waiting <= slotted
        and not (has_idle_lane and abs(next_start - now) > slack and now - plan.made > slack)
    )


def release_all(study: Study) -> None:
    runs_of(study).filter(held=True).update(held=False, reason="")

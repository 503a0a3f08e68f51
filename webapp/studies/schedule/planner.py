"""Plans a study's remaining runs as a task graph. It touches no database, so that a thread can run it."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from triga.webapp.scheduling.task_graphs.types import Edge, TaskGraph


class RunGroup(NamedTuple):
    """The runs of one stage of one step. They are alike, so the plan need not tell them apart."""

    step: int
    stage: int
    after: Sequence[int]  # the indices of the groups that must end first
    waiting: int  # how many runs have not been released
    seconds: Mapping[int, float]  # the duration of one run, by device
    max_concurrent: int = 0  # 0 for no limit
    under_way: Sequence[tuple[int, float]] = ()  # each released run's device and seconds left


class PlannedSlot(NamedTuple):
    """Where and when one run is to go. The times are Unix times."""

    step: int
    stage: int
    device: int
    start: float
    end: float


class StudyPlan(BaseModel):
    """It is stored in `Study.plan`, so a change to its fields needs a new format and a migration."""

    format: int = 2
    created: float
    number: int = 1
    inputs_digest: str = ""  # of the concurrency and the failed steps that it assumed
    is_measured: bool = False
    concurrency: dict[int, int]  # how many runs may go at once, by device
    short_run_stages: list[tuple[int, int]] = []  # the step and stage of each group of short runs
    slots: list[PlannedSlot]  # those that have no run yet, earliest first
    spans: dict[int, tuple[float, float]]  # each step's start and end
    end: float


def find_plan(groups: Sequence[RunGroup], concurrency: Mapping[int, int], scheduler: str, seconds: float) -> StudyPlan:
    """Searches for about `seconds`.

    A device that takes n runs at once is n processors of the task graph. Each group lies between two tasks of no
    length, which have a processor to themselves. A group's released runs are one more task, on a spare processor.
    """
    from triga.webapp.scheduling.task_graphs import schedulers  # imported late, since it loads a compiler

    devices = [device for device, count in concurrency.items() for _ in range(count)]  # by processor
    barrier_cost = {len(devices): 0}
    spare_processor = len(devices)
    processors = len(devices) + 1 + sum(bool(group.under_way) for group in groups)
    free_at = [0.0] * processors
    costs: list[np.ndarray] = []
    edges: list[Edge] = []
    group_of_task: dict[int, RunGroup] = {}
    end_tasks: list[int] = []

    def add_task(cost: Mapping[int, float], after: Sequence[int]) -> int:
        task = len(costs)
        costs.append(np.full(processors, math.inf))
        costs[task][list(cost)] = list(cost.values())
        edges.extend((earlier, task, 0) for earlier in after)
        return task

    for group in groups:
        cost = {index: group.seconds[device] for index, device in enumerate(devices) if device in group.seconds}
        start_task = add_task(barrier_cost, [end_tasks[index] for index in group.after])
        tasks: list[int] = []
        for number in range(group.waiting if cost else 0):
            previous = tasks[number - group.max_concurrent] if 0 < group.max_concurrent <= number else start_task
            tasks.append(add_task(cost, [previous]))
        group_of_task |= dict.fromkeys(tasks, group)
        for busy_device, seconds_left in group.under_way:
            if on_device := [index for index, device in enumerate(devices) if device == busy_device]:
                free_at[min(on_device, key=free_at.__getitem__)] += seconds_left
        if group.under_way:
            spare_processor += 1
            tasks.append(add_task({spare_processor: max(left for _, left in group.under_way)}, []))
        end_tasks.append(add_task(barrier_cost, tasks or [start_task]))

    graph = TaskGraph.build(np.array(costs), edges, free_at)
    solution = schedulers.SCHEDULERS[scheduler](graph, schedulers.SearchBudget(seconds))
    now = time.time()
    starts, ends = (now + solution.starts).tolist(), (now + solution.ends).tolist()
    slots = [
        PlannedSlot(group.step, group.stage, devices[solution.devices[task]], starts[task], ends[task])
        for task, group in group_of_task.items()
    ]
    slots.sort(key=lambda slot: slot.start)
    spans: dict[int, tuple[float, float]] = {}
    for group, end_task in zip(groups, end_tasks, strict=True):
        first_slot = min((slot.start for slot in slots if slot.step == group.step), default=ends[end_task])
        start = now if group.under_way else first_slot
        if group.step in spans:
            start = min(start, spans[group.step][0])
        spans[group.step] = start, ends[end_task]
    return StudyPlan(created=now, concurrency=dict(concurrency), slots=slots, spans=spans, end=now + solution.makespan)

"""A study's remaining work as a graph of tasks, and its plan. This touches no database, so a thread can run it."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from triga.webapp.scheduling.task_graphs.types import Edge, TaskGraph


class RunGroup(NamedTuple):
    """One stage of one step. Its runs are alike, so the plan need not tell them apart."""

    step: int
    stage: int
    after: Sequence[int]  # earlier batches, by their places
    waiting: int  # runs
    seconds: Mapping[int, float]  # for each, by device
    at_once: int = 0
    under_way: Sequence[tuple[int, float]] = ()  # the device, and the seconds left


class Slot(NamedTuple):
    step: int
    stage: int
    device: int
    start: float  # Unix time
    end: float


class StudyPlan(BaseModel):
    format: int = 1
    made: float
    number: int = 1
    grounds: str = ""  # a digest of what it assumed
    is_measured: bool = False
    lanes: dict[int, int]  # runs at once, by device
    brief: list[tuple[int, int]] = []  # steps and stages whose runs are seen to take a few seconds
    slots: list[Slot]  # that have no run yet, by start
    spans: dict[int, tuple[float, float]]  # by step
    end: float


def plan(batches: Sequence[RunGroup], lanes: Mapping[int, int], scheduler: str, seconds: float) -> StudyPlan:
    """Each lane is a device of the problem. A batch ends in a task of no length, on a device for those alone."""
    from triga.webapp.scheduling.task_graphs.schedulers import (
        SCHEDULERS,
        SearchBudget,
    )  # only now: it loads the compiler

    devices = [device for device, count in lanes.items() for _ in range(count)]
    free_at, width = [0.0] * len(devices), len(devices) + 1 + sum(bool(batch.under_way) for batch in batches)
    costs, edges, owners, ends, spare = (
        list[np.ndarray](),
        list[Edge](),
        dict[int, RunGroup](),
        list[int](),
        len(devices),
    )

    def add(row: Mapping[int, float], after: Sequence[int]) -> int:
        costs.append(np.full(width, math.inf))
        costs[-1][list(row)] = list(row.values())
        edges.extend((earlier, len(costs) - 1, 0) for earlier in after)
        return len(costs) - 1

    for batch in batches:
        row = {lane: batch.seconds[it] for lane, it in enumerate(devices) if batch.seconds.get(it, math.inf) < math.inf}
        tasks, start = list[int](), add({len(devices): 0}, [ends[place] for place in batch.after])
        for number in range(batch.waiting if row else 0):
            tasks.append(add(row, [tasks[number - batch.at_once] if 0 < batch.at_once <= number else start]))
        owners |= dict.fromkeys(tasks, batch)
        for device, left in batch.under_way:
            if own := [lane for lane, it in enumerate(devices) if it == device]:
                free_at[min(own, key=free_at.__getitem__)] += left
        if batch.under_way:
            tasks.append(add({(spare := spare + 1): max(left for _, left in batch.under_way)}, []))
        ends.append(add({len(devices): 0}, tasks or [start]))

    problem = TaskGraph.build(np.array(costs), edges, [*free_at, *[0.0] * (width - len(devices))])
    found, now = SCHEDULERS[scheduler](problem, SearchBudget(seconds)), time.time()
    starts, finishes = (now + found.starts).tolist(), (now + found.ends).tolist()
    slots = [
        Slot(it.step, it.stage, devices[found.devices[task]], starts[task], finishes[task])
        for task, it in owners.items()
    ]
    spans: dict[int, tuple[float, float]] = {}
    for batch, last in zip(batches, ends, strict=True):
        first = (
            now if batch.under_way else min((it.start for it in slots if it.step == batch.step), default=finishes[last])
        )
        spans[batch.step] = min(first, spans.get(batch.step, (first,))[0]), finishes[last]
    return StudyPlan(
        made=now, lanes=dict(lanes), slots=sorted(slots, key=lambda it: it.start), spans=spans, end=now + found.makespan
    )

"""A problem file, as `triga schedule` reads it."""

import graphlib
import json
import math
from collections import Counter
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from triga.core.errors import BadInput, did_you_mean, shorten
from triga.core.fields import Number, Section, validate
from triga.webapp.scheduling.task_graphs.types import GraphPlan, TaskGraph, describe_cycle, topological_order

MAX_BYTES, MAX_TASKS, MAX_DEVICES, MAX_EDGES = 16 * 2**20, 10_000, 256, 100_000
_Name = Annotated[str, Field(min_length=1, max_length=200)]
_Cost = Annotated[Number, Field(ge=0, le=1e15)]


class _Task(Section):
    name: _Name
    cost: list[_Cost | None] = Field(max_length=MAX_DEVICES)


class _Edge(Section):
    source: _Name = Field(alias="from")
    to: _Name
    cost: _Cost = 0


class _Outline(Section):
    devices: list[_Name] = Field(min_length=1, max_length=MAX_DEVICES)
    tasks: list[Any] = Field(min_length=1, max_length=MAX_TASKS)
    edges: list[Any] = Field([], max_length=MAX_EDGES)


class NamedGraph(NamedTuple):
    graph: TaskGraph
    tasks: list[str]
    devices: list[str]

    def describe_plan(self, plan: GraphPlan) -> list[dict[str, Any]]:
        """By start."""
        rows = zip(self.tasks, plan.devices.tolist(), plan.starts.tolist(), plan.ends.tolist(), strict=True)
        named = [
            {"task": task, "device": self.devices[on], "start": start, "end": end} for task, on, start, end in rows
        ]
        return sorted(named, key=lambda row: (row["start"], row["end"]))


def read_graph(content: bytes) -> NamedGraph:
    """Raises BadInput."""
    if len(content) > MAX_BYTES:
        raise BadInput.at("", f"The problem is larger than {MAX_BYTES // 2**20} MB.")
    try:
        outline = validate(_Outline, json.loads(content))
    except (ValueError, RecursionError) as error:
        raise BadInput.at("", f"This is not valid JSON: {error}.") from None
    tasks = [validate(_Task, each, f"tasks.{at}") for at, each in enumerate(outline.tasks)]
    edges = [validate(_Edge, each, f"edges.{at}") for at, each in enumerate(outline.edges)]
    names = [task.name for task in tasks]
    for field, listed in (("devices", outline.devices), ("tasks", names)):
        if repeated := [name for name, count in Counter(listed).items() if count > 1]:
            raise BadInput.at(field, f"{shorten(repeated[0])} is given twice.")
    for at, task in enumerate(tasks):
        if len(task.cost) != len(outline.devices):
            raise BadInput.at(
                f"tasks.{at}.cost",
                f"{shorten(task.name)} must have one for each of the {len(outline.devices)} devices.",
            )
        if all(cost is None for cost in task.cost):
            raise BadInput.at(f"tasks.{at}.cost", f"{shorten(task.name)} can run on no device.")
    needs: dict[str, list[str]] = {name: [] for name in names}
    for at, edge in enumerate(edges):
        for field, name in (("from", edge.source), ("to", edge.to)):
            if name not in needs:
                raise BadInput.at(
                    f"edges.{at}.{field}", f"There is no task {shorten(name)}.{did_you_mean(name, names)}"
                )
        needs[edge.to].append(edge.source)
    try:
        topological_order(needs)
    except graphlib.CycleError as error:
        raise BadInput.at("edges", f"These form a cycle: {describe_cycle(error)}.") from None
    places, costs = (
        {name: at for at, name in enumerate(names)},
        [[math.inf if it is None else it for it in task.cost] for task in tasks],
    )
    return NamedGraph(
        TaskGraph.build(costs, [(places[it.source], places[it.to], it.cost) for it in edges]), names, outline.devices
    )

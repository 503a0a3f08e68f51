"""Reads the JSON file of a task graph, for `triga schedule`."""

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


class _TaskEntry(Section):
    name: _Name
    cost: list[_Cost | None] = Field(max_length=MAX_DEVICES)


class _EdgeEntry(Section):
    source: _Name = Field(alias="from")
    to: _Name
    cost: _Cost = 0


class _GraphDocument(Section):
    devices: list[_Name] = Field(min_length=1, max_length=MAX_DEVICES)
    tasks: list[Any] = Field(min_length=1, max_length=MAX_TASKS)
    edges: list[Any] = Field([], max_length=MAX_EDGES)


class NamedGraph(NamedTuple):
    graph: TaskGraph
    tasks: list[str]
    devices: list[str]

    def describe_plan(self, plan: GraphPlan) -> list[dict[str, Any]]:
        """Returns a row for each task, in order of start."""
        devices = [self.devices[device] for device in plan.devices]
        columns = zip(self.tasks, devices, plan.starts.tolist(), plan.ends.tolist(), strict=True)
        rows = [{"task": task, "device": device, "start": start, "end": end} for task, device, start, end in columns]
        return sorted(rows, key=lambda row: (row["start"], row["end"]))


def read_graph(content: bytes) -> NamedGraph:
    """Raises BadInput."""
    if len(content) > MAX_BYTES:
        raise BadInput.at("", f"The problem is larger than {MAX_BYTES // 2**20} MB.")
    try:
        document = validate(_GraphDocument, json.loads(content))
    except (ValueError, RecursionError) as error:
        raise BadInput.at("", f"This is not valid JSON: {error}.") from None
    tasks = [validate(_TaskEntry, task, f"tasks.{index}") for index, task in enumerate(document.tasks)]
    edges = [validate(_EdgeEntry, edge, f"edges.{index}") for index, edge in enumerate(document.edges)]
    names = [task.name for task in tasks]
    _check_unique("devices", document.devices)
    _check_unique("tasks", names)
    _check_costs(tasks, len(document.devices))
    _check_edges(edges, names)
    indices = {name: index for index, name in enumerate(names)}
    costs = [[math.inf if cost is None else cost for cost in task.cost] for task in tasks]
    graph = TaskGraph.build(costs, [(indices[edge.source], indices[edge.to], edge.cost) for edge in edges])
    return NamedGraph(graph, names, document.devices)


def _check_unique(field: str, names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise BadInput.at(field, f"{shorten(name)} is given twice.")


def _check_costs(tasks: list[_TaskEntry], device_count: int) -> None:
    for index, task in enumerate(tasks):
        field = f"tasks.{index}.cost"
        if len(task.cost) != device_count:
            raise BadInput.at(field, f"{shorten(task.name)} must have one for each of the {device_count} devices.")
        if all(cost is None for cost in task.cost):
            raise BadInput.at(field, f"{shorten(task.name)} can run on no device.")


def _check_edges(edges: list[_EdgeEntry], names: list[str]) -> None:
    parents: dict[str, list[str]] = {name: [] for name in names}
    for index, edge in enumerate(edges):
        for key, name in (("from", edge.source), ("to", edge.to)):
            if name not in parents:
                hint = did_you_mean(name, names)
                raise BadInput.at(f"edges.{index}.{key}", f"There is no task {shorten(name)}.{hint}")
        parents[edge.to].append(edge.source)
    try:
        topological_order(parents)
    except graphlib.CycleError as error:
        raise BadInput.at("edges", f"These form a cycle: {describe_cycle(error)}.") from None

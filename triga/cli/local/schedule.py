"""`triga schedule`: schedules a graph of tasks, and prints the plan."""

import json
import math
from pathlib import Path

from rich.table import Table

from triga.cli.terminal import console
from triga.console import printable
from triga.core import spec_sources
from triga.core.errors import BadInput
from triga.webapp.scheduling.task_graphs import graph_file


def run(path: Path, scheduler: str, seconds: float, evaluations: int | None, seed: int, as_json: bool) -> None:
    if not math.isfinite(seconds):
        raise BadInput.at("--seconds", "Must be a number.")
    named = graph_file.read_graph(spec_sources.read_bytes(path, graph_file.MAX_BYTES))
    # This import is slow, as it loads Numba, so it waits until the file is known to be valid.
    from triga.webapp.scheduling.task_graphs.schedulers import SCHEDULERS, SearchBudget

    plan = SCHEDULERS[scheduler](named.graph, SearchBudget(seconds, evaluations, seed))
    if as_json:
        search = {"scheduler": scheduler, "evaluations": plan.evaluations}
        print(json.dumps({"makespan": plan.makespan, "plan": named.describe_plan(plan), **search}))
        return
    table = Table("Task", "Device", "Start", "End", box=None)
    for row in named.describe_plan(plan):
        task, device = printable(row["task"]), printable(row["device"])
        table.add_row(task, device, f"{row['start']:.10g}", f"{row['end']:.10g}")
    console.print(table, soft_wrap=False)
    console.print(f"Makespan {plan.makespan:.10g}, by {scheduler}. Plans evaluated: {plan.evaluations:,}.")

"""`triga schedule`."""

import json
import math
from pathlib import Path

from rich.table import Table

from triga.cli import terminal
from triga.cli.terminal import console
from triga.core.errors import BadInput
from triga.webapp.scheduling.task_graphs import graph_file


def run(path: Path, scheduler: str, seconds: float, evaluations: int | None, seed: int, as_json: bool) -> None:
    if not math.isfinite(seconds):
        raise BadInput.at("--seconds", "Must be a number.")
    named = graph_file.read_graph(terminal.read_document(path, graph_file.MAX_BYTES))
    from triga.webapp.scheduling.task_graphs.schedulers import (
        SCHEDULERS,
        SearchBudget,
    )  # only now: it loads the compiler

    plan = SCHEDULERS[scheduler](named.graph, SearchBudget(seconds, evaluations, seed))
    if as_json:
        facts = {"scheduler": scheduler, "evaluations": plan.evaluations}
        print(json.dumps({"makespan": plan.makespan, "plan": named.describe_plan(plan), **facts}))
        return
    table = Table("Task", "Device", "Start", "End", box=None)
    for row in named.describe_plan(plan):
        table.add_row(
            terminal.printable(row["task"]),
            terminal.printable(row["device"]),
            f"{row['start']:.10g}",
            f"{row['end']:.10g}",
        )
    console.print(table, soft_wrap=False)
    console.print(f"Makespan {plan.makespan:.10g}, by {scheduler}. Plans evaluated: {plan.evaluations:,}.")

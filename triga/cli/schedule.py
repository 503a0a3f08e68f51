"""`triga schedule`."""

import json
import math
from pathlib import Path

from rich.table import Table

from triga.cli import terminal
from triga.cli.terminal import console
from triga.webapp.planning.graphs import files
from triga.workers.problems import BadInput


def run(path: Path, scheduler: str, seconds: float, evaluations: int | None, seed: int, as_json: bool) -> None:
    if not math.isfinite(seconds):
        raise BadInput.at("--seconds", "Must be a number.")
    named = files.read(terminal.read_document(path, files.MAX_BYTES))
    from triga.webapp.planning.graphs.schedulers import SCHEDULERS, Budget  # only now: it loads the compiler

    plan = SCHEDULERS[scheduler](named.problem, Budget(seconds, evaluations, seed))
    if as_json:
        facts = {"scheduler": scheduler, "evaluations": plan.evaluations}
        print(json.dumps({"makespan": plan.makespan, "plan": named.rows(plan), **facts}))
        return
    table = Table("Task", "Device", "Start", "End", box=None)
    for row in named.rows(plan):
        table.add_row(
            terminal.printable(row["task"]),
            terminal.printable(row["device"]),
            f"{row['start']:.10g}",
            f"{row['end']:.10g}",
        )
    console.print(table, soft_wrap=False)
    console.print(f"Makespan {plan.makespan:.10g}, by {scheduler}. Plans evaluated: {plan.evaluations:,}.")

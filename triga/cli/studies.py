"""`triga sweep` and `triga pipeline`."""

import json
from pathlib import Path
from typing import Any, Literal

from rich.table import Table

from triga.cli import submit, terminal
from triga.cli.terminal import console, errors, printable
from triga.client import Client
from triga.workers.documents import write_yaml

_SHOWN = 10  # trials


def run(
    kind: Literal["sweep", "pipeline"],
    path: Path,
    overrides: list[str],
    project: str,
    priority: int,
    code: Path | None,
    modules: list[str],
    wait: bool,
    as_json: bool,
) -> int:
    document, client = terminal.read_spec(path, overrides), Client()
    study = client.launch_study(kind, document, project, priority, *submit.send(client, code, modules, project))
    errors.print(f"Launched {printable(study['name'])}: {client.url}{study['url']}")
    study = client.wait_for_study(kind, study["id"]) if wait else study
    if as_json:
        print(json.dumps(study))
    elif wait:
        (_show_sweep if kind == "sweep" else _show_pipeline)(study)
        console.print(printable(f"The {kind} has ended: {study['status']}. {study['reason']}".strip()))
    return int(study["status"] not in ("running", "finished"))


def _show_sweep(sweep: dict[str, Any]) -> None:
    table = Table("Trial", "Score", "State", "Settings", box=None)
    for trial in sweep["trials"][:_SHOWN]:
        settings = write_yaml(
            {it.removeprefix("hyperparameters."): value for it, value in trial["settings"].items()}, True
        )
        table.add_row(str(trial["number"]), _figure(trial), trial["status"], printable(settings))
    console.print(table, soft_wrap=False)
    if confirmed := sweep["confirmed"]:
        console.print(f"Trial {sweep['winner']['number']} on {confirmed['seeds']} fresh seeds: {_figure(confirmed)}")


def _show_pipeline(pipeline: dict[str, Any]) -> None:
    table = Table("Step", "State", "Mean return", "", box=None)
    for step in pipeline["steps"]:
        remark = f"Held back by {step['held_back_by']}." if step["held_back_by"] else step["reason"]
        table.add_row(step["name"], step["status"], _figure(step["result"] or {}), printable(remark))
    console.print(table, soft_wrap=False)


def _figure(scored: dict[str, Any]) -> str:
    interval = f" (95%: {scored['low']:.5g} to {scored['high']:.5g})" if scored.get("low") is not None else ""
    return "" if scored.get("score") is None else f"{scored['score']:.5g}{interval}"

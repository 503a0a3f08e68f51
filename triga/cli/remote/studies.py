"""`triga sweep` and `triga pipeline`."""

import json
from pathlib import Path
from typing import Any, Literal

from rich.table import Table

from triga.cli import terminal
from triga.cli.remote import submit
from triga.cli.terminal import console, printable, stderr
from triga.client import Client
from triga.core.documents import write_yaml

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
    stderr.print(f"Launched {printable(study['name'])}: {client.url}{study['url']}")
    if study["reason"]:
        stderr.print(printable(study["reason"]))
    study = client.wait_for_study(kind, study["id"]) if wait else study
    if as_json:
        print(json.dumps(study))
    elif wait:
        (_show_sweep if kind == "sweep" else _show_pipeline)(study)
        console.print(printable(f"The {kind} has ended: {study['status']}. {study['reason']}".strip()))
    return int(study["status"] not in ("running", "finished"))


def _show_sweep(sweep: dict[str, Any]) -> None:
    table = Table("Trial", "Score", "At step", "State", "Settings", box=None)
    for trial in sweep["trials"][:_SHOWN]:
        step = f"{trial['steps']:,}" if trial["steps"] else ""
        table.add_row(str(trial["number"]), _figure(trial), step, trial["status"], _settings(trial))
    console.print(table, soft_wrap=False)
    counts = sweep["counts"] | ({"not begun": sweep["not_begun"]} if sweep["not_begun"] else {})
    stage_name = "round" if sweep["method"] == "pbt" else "rung"
    stage = f" It reached {stage_name} {sweep['stage']} of {sweep['stages']}." if sweep["stages"] > 1 else ""
    console.print(f"Trials: {_counts(counts)}.{stage}")
    if sweep["tied"]:
        first = sweep["winner"]["number"]
        console.print(
            f"{len(sweep['tied']) + 1:,} trials tie for the best score. Trial {first} is the earliest of them."
        )
    if len(sweep["schedule"]) > 1:
        console.print("The winner's schedule:")
        for period in sweep["schedule"]:
            console.print(f"  Steps {period['first_step']:,} to {period['last_step']:,}: {_settings(period)}")
    if confirmed := sweep["confirmed"]:
        console.print(f"Trial {sweep['winner']['number']} on {confirmed['seeds']} fresh seeds: {_figure(confirmed)}")


def _show_pipeline(pipeline: dict[str, Any]) -> None:
    table = Table("Step", "Environment", "State", "Mean return", "", box=None)
    for step in pipeline["steps"]:
        remark = f"Held back by {step['held_back_by']}." if step["held_back_by"] else step["reason"]
        if step["counts"]:
            remark = f"Trials: {_counts(step['counts'])}. {remark}"
        figure = _figure(step["result"] or {})
        table.add_row(step["name"], printable(step["env"]), step["status"], figure, printable(remark))
    console.print(table, soft_wrap=False)
    for result in pipeline["results"]:
        console.print(printable(f"Result on {result['env']}, from the step {result['step']}: {_figure(result)}"))


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in counts.items())


def _settings(described: dict[str, Any]) -> str:
    short = {path.removeprefix("hyperparameters."): value for path, value in described["settings"].items()}
    return printable(write_yaml(short, one_line=True))


def _figure(scored: dict[str, Any]) -> str:
    interval = f" (95%: {scored['low']:.5g} to {scored['high']:.5g})" if scored.get("low") is not None else ""
    return "" if scored.get("score") is None else f"{scored['score']:.5g}{interval}"

"""`triga sweep` and `triga pipeline`: launch a study, and print its results."""

import json
from collections import Counter
from pathlib import Path
from typing import Any, Literal

from rich.table import Table

from triga.cli.remote.submit import LaunchOptions, with_imported_models
from triga.cli.terminal import console, stderr
from triga.client import Client
from triga.console import printable
from triga.core import spec_sources
from triga.core.documents import write_yaml
from triga.core.stop_settings import EARLY_STOP_CAUSES

StudyKind = Literal["sweep", "pipeline"]
_TRIALS_SHOWN = 10


def run(kind: StudyKind, path: Path, overrides: list[str], options: LaunchOptions, wait: bool, as_json: bool) -> int:
    document, client = spec_sources.read_file(path, overrides), Client()
    options.check()
    study = client.launch_study(kind, with_imported_models(client, document, options.project), *options)
    stderr.print(f"Launched {printable(study['name'])}: {client.url}{study['url']}")
    if study["reason"]:
        stderr.print(printable(study["reason"]))
    if wait:
        study = client.wait_for_study(kind, study["id"])
    if as_json:
        print(json.dumps(study))
    elif wait:
        show = _show_sweep if kind == "sweep" else _show_pipeline
        show(study)
        console.print(printable(f"The {kind} has ended: {study['status']}. {study['reason']}".strip()))
    return 0 if study["status"] in ("running", "finished") else 1


def _show_sweep(sweep: dict[str, Any]) -> None:
    table = Table("Trial", "Score", "At step", "State", "Settings", box=None)
    for trial in sweep["trials"][:_TRIALS_SHOWN]:
        step = f"{trial['steps']:,}" if trial["steps"] else ""
        table.add_row(str(trial["number"]), _format_score(trial), step, trial["status"], _format_settings(trial))
    console.print(table, soft_wrap=False)
    counts = dict(sweep["counts"])
    if sweep["not_begun"]:
        counts["not begun"] = sweep["not_begun"]
    stage_name = "round" if sweep["method"] == "pbt" else "rung"
    stage = f" It reached {stage_name} {sweep['stage']} of {sweep['stages']}." if sweep["stages"] > 1 else ""
    console.print(f"Trials: {_format_counts(counts)}.{stage}")
    if sweep["tied"]:
        count, first = len(sweep["tied"]) + 1, sweep["winner"]["number"]
        console.print(f"{count:,} trials tie for the best score. Trial {first} is the earliest of them.")
    if len(sweep["schedule"]) > 1:
        console.print("The winner's schedule:")
        for period in sweep["schedule"]:
            console.print(f"  Steps {period['first_step']:,} to {period['last_step']:,}: {_format_settings(period)}")
    if result := sweep["confirmed"]:
        console.print(f"Trial {sweep['winner']['number']} on {result['seeds']} fresh seeds: {_format_score(result)}")


def _show_pipeline(pipeline: dict[str, Any]) -> None:
    table = Table("Step", "Environment", "State", "Mean return", "", box=None)
    for step in pipeline["steps"]:
        remark = f"Held back by {step['held_back_by']}." if step["held_back_by"] else step["reason"]
        if step["counts"]:
            remark = f"Trials: {_format_counts(step['counts'])}. {remark}"
        score = _format_score(step["result"] or {})
        table.add_row(step["name"], printable(step["env"]), step["status"], score, printable(remark))
    console.print(table, soft_wrap=False)
    for result in pipeline["results"]:
        task = f"{result['env']} with {result['level']}" if result.get("level") else result["env"]
        console.print(printable(f"Result on {task}, from the step {result['step']}: {_format_score(result)}"))


def _format_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in counts.items())


def _format_settings(item: dict[str, Any]) -> str:
    short = {path.removeprefix("hyperparameters."): value for path, value in item["settings"].items()}
    return printable(write_yaml(short, one_line=True))


def _format_score(result: dict[str, Any]) -> str:
    if result.get("score") is None:
        return ""
    interval = f" (95%: {result['low']:.5g} to {result['high']:.5g})" if result.get("low") is not None else ""
    causes = Counter(EARLY_STOP_CAUSES.get(stop["cause"], stop["cause"]) for stop in result.get("stopped_early", []))
    stops = "".join(f", {count:,} stopped early ({cause})" for cause, count in causes.items())
    return f"{result['score']:.5g}{interval}{stops}"

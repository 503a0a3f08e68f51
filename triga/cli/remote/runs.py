"""The commands that work on a server's runs: list, follow, stop, export and import."""

import json
from pathlib import Path

from rich.table import Table

from triga.cli import terminal
from triga.cli.remote import submit
from triga.cli.terminal import console, stderr
from triga.client import Client
from triga.console import printable


def list_runs(query: str, order: str, limit: int, as_json: bool) -> None:
    with Client() as client:
        runs = client.runs(query, order, limit)
    if as_json:
        print(json.dumps({"runs": runs}))
        return
    table = Table("Run", "Experiment", "Seed", "State", "Steps", "Final", box=None)
    for run in runs:
        final = "" if run["eval_mean"] is None else f"{run['eval_mean']:.5g}"
        name = printable(run["name"])
        table.add_row(str(run["id"]), name, str(run["seed"]), run["status"], f"{run['steps']:,}", final)
    console.print(table if runs else "No run matches.", soft_wrap=False)


def follow(number: int, as_json: bool) -> int:
    with Client() as client:
        run = client.run(number)
        runs = submit.follow(client, client.experiment(run["experiment"]), only=number)
    return submit.report_results(runs, as_json)


def stop(numbers: list[int]) -> None:
    with Client() as client:
        for number in numbers:
            console.print(f"run {number}: {client.stop(number)['status']}")


def export(number: int, file_format: str, out: Path | None) -> None:
    with Client() as client:
        name, content = client.export(number, file_format)
    path = out or Path(name)
    if out and (out.is_dir() or file_format == "tensorboard"):
        path = out / name
    terminal.write_new(path, content)


def import_runs(
    paths: list[Path], name: str, env: str, algorithm: str, return_metric: str, project: str, as_json: bool
) -> None:
    folder = paths[0].resolve() if paths[0].is_dir() else paths[0].absolute().parent
    with Client() as client:
        experiment = client.import_runs(paths, name or folder.name, env, algorithm, project, return_metric)
    url, report = f"{client.url}/experiments/{experiment['id']}/", experiment["report"]
    stderr.print(f"Imported to {url}")
    for run in report["runs"]:
        stderr.print(f"seed {run['seed']} is from {', '.join(run['files'])}")
    for line in (report["summary"], *report["notes"]):
        stderr.print(line)
    terminal.print_results(experiment["runs"], as_json, experiment=experiment["id"], url=url, report=report)

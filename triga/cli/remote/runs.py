"""The commands that work on a server's runs: list, follow, stop and import."""

import json
from pathlib import Path

from rich.table import Table

from triga.cli import flags, terminal
from triga.cli.remote import submit
from triga.cli.terminal import console, stderr
from triga.client import Client
from triga.console import printable
from triga.core import documents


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


def import_model(
    path: Path,
    vec_normalize: str | None,
    name: str,
    env: str,
    env_kwargs: str,
    wrappers: str,
    project: str,
    as_json: bool,
) -> None:
    with Client() as client:
        run = client.import_model(
            path,
            env,
            flags.vec_normalize_choice(vec_normalize),
            name=name,
            env_kwargs=documents.read_yaml(env_kwargs or "{}", "--env-kwargs"),
            wrappers=documents.read_yaml(wrappers or "[]", "--wrappers"),
            project=project,
        )
    for note in run["notes"]:
        stderr.print(printable(note), style="yellow")
    url = f"{client.url}/runs/{run['id']}/"
    stderr.print(f"Imported as run {run['id']}: {url}")
    if as_json:
        terminal.print_results([run], as_json, experiment=run["experiment"], url=url)

"""`triga submit`: launches an experiment on a server, and can follow its runs."""

from pathlib import Path
from typing import Any, NamedTuple

from triga.cli import terminal
from triga.cli.terminal import stderr
from triga.client import ENDED_STATUSES, Client
from triga.console import printable, progress_bars
from triga.core import spec_sources
from triga.core.checkpoints import local_weights_path
from triga.core.errors import BadInput, Problem
from triga.core.spec import Spec, parse_spec
from triga.interop import policy_files


class LaunchOptions(NamedTuple):
    project: str
    priority: int
    code: Path | None
    modules: list[str]

    def check(self) -> None:
        if self.modules and not self.code:
            raise BadInput.at("--env-module", "This needs --code. A host's own modules are set on its worker.")


def run(path: Path, overrides: list[str], options: LaunchOptions, wait: bool, as_json: bool) -> int:
    document = spec_sources.read_file(path, overrides)
    parse_with_any_algorithm(document)
    options.check()
    client = Client()
    experiment = client.launch(with_imported_models(client, document, options.project), *options)
    url = f"{client.url}/experiments/{experiment['id']}/"
    for warning in experiment["warnings"]:
        stderr.print(warning, style="yellow")
    stderr.print(f"Launched {experiment['name']}: {url}")
    runs = follow(client, experiment) if wait else experiment["runs"]
    return report_results(runs, as_json, experiment=experiment["id"], url=url)


def parse_with_any_algorithm(document: Any) -> Spec:
    """Assumes that an unknown algorithm is a plug-in, since only the server knows which its workers have."""
    plugin_names = [str(document.get("algorithm")).strip().lower()] if isinstance(document, dict) else []
    return parse_spec(document, plugin_names)


def with_imported_models(client: Client, document: Any, project: str) -> Any:
    """Imports each Stable-Baselines3 model that an `init_from` names, and puts its run's number there instead."""
    if not isinstance(document, dict):
        return document
    source = document.get("init_from")
    if isinstance(source, str) and (model := policy_files.find_model(local_weights_path(source))):
        try:
            run = client.import_model(model, project=project)
        except BadInput as error:
            raise BadInput(*(Problem("init_from", str(problem)) for problem in error.problems)) from None
        for note in run["notes"]:
            stderr.print(printable(note), style="yellow")
        stderr.print(printable(f"{model} is run {run['id']}."))
        return document | {"init_from": run["id"]}
    if "env" in document:
        return document
    # A study's file holds its specs, and its steps' changes to them.
    return {key: with_imported_models(client, value, project) for key, value in document.items()}


def report_results(runs: list[dict[str, Any]], as_json: bool, **extra: Any) -> int:
    """Prints the results, and returns the exit status."""
    unfinished = [run for run in runs if run["status"] in ENDED_STATUSES and run["status"] != "finished"]
    for run in unfinished:
        stderr.print(f"seed {run['seed']} {run['status']}. {run['reason']}", style="red")
    terminal.print_results(runs, as_json, **extra)
    return 1 if unfinished else 0


def follow(client: Client, experiment: dict[str, Any], only: int | None = None) -> list[dict[str, Any]]:
    """Shows progress until the experiment's runs, or `only` that one, have ended, and returns them."""
    with progress_bars(stderr) as bars:
        shown = (run for run in experiment["runs"] if only in (None, run["id"]))
        tasks = {run["id"]: bars.add_task(f"seed {run['seed']}", total=run["total_steps"], note="") for run in shown}
        for latest in client.watch(experiment["id"]):
            runs = [run for run in latest["runs"] if run["id"] in tasks]
            for run in runs:
                note = printable(run["reason"] or run["status"])
                bars.update(tasks[run["id"]], completed=run["steps"], note=note)
            if all(run["status"] in ENDED_STATUSES for run in runs):
                break
    return runs

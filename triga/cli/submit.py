"""`triga submit`."""

import time
from pathlib import Path
from typing import Any

from triga.cli import terminal
from triga.cli.terminal import errors
from triga.client import Client, Unreachable
from triga.workers.problems import BadInput
from triga.workers.spec import parse_spec

_POLL_SECONDS = 0.5
_PATIENCE_SECONDS = 120.0
_ENDED = ("finished", "stopped", "failed", "lost")


def run(path: Path, overrides: list[str], wait: bool, as_json: bool) -> int:
    document = terminal.read_spec(path, overrides)
    # Only the server knows its workers' plug-ins.
    parse_spec(document, [str(document.get("algorithm")).strip().lower()] if isinstance(document, dict) else [])
    client = Client()
    try:
        experiment = client.launch(document)
        url = f"{client.url}/experiments/{experiment['id']}/"
        errors.print(f"Launched {experiment['name']}: {url}")
        runs = _follow(client, experiment) if wait else experiment["runs"]
    except Unreachable as error:
        raise BadInput.at("", str(error)) from None
    unfinished = [run for run in runs if wait and run["status"] != "finished"]
    for run in unfinished:
        errors.print(f"seed {run['seed']} {run['status']}. {run['reason']}", style="red")
    terminal.print_results(runs, as_json, experiment=experiment["id"], url=url)
    return 1 if unfinished else 0


def _follow(client: Client, experiment: dict[str, Any]) -> list[dict[str, Any]]:
    """Runs go on while the server restarts, so this does too."""
    heard = time.monotonic()
    runs: list[dict[str, Any]] = experiment["runs"]
    with terminal.progress_bars() as bars:
        tasks = {run["id"]: bars.add_task(f"seed {run['seed']}", total=run["total_steps"], note="") for run in runs}
        while any(run["status"] not in _ENDED for run in runs):
            for run in runs:
                bars.update(tasks[run["id"]], completed=run["steps"], note=run["reason"] or run["status"])
            time.sleep(_POLL_SECONDS)
            try:
                runs, heard = client.experiment(experiment["id"])["runs"], time.monotonic()
            except Unreachable:
                if time.monotonic() - heard > _PATIENCE_SECONDS:
                    raise
    return runs

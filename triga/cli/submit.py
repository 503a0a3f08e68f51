"""`triga submit`."""

import time
from pathlib import Path
from typing import Any

from triga.cli import terminal
from triga.cli.terminal import errors
from triga.client import Client, Unreachable
from triga.workers import snapshots
from triga.workers.problems import BadInput
from triga.workers.spec import parse_spec

_POLL_SECONDS = 0.5
_PATIENCE_SECONDS = 120.0
_ENDED = ("finished", "stopped", "failed", "lost")


def run(
    path: Path,
    overrides: list[str],
    project: str,
    priority: int,
    code: Path | None,
    modules: list[str],
    wait: bool,
    as_json: bool,
) -> int:
    if modules and not code:
        raise BadInput.at("--env-module", "It names a module of --code. A host's own are set on its worker.")
    document = terminal.read_spec(path, overrides)
    # Only the server knows its workers' plug-ins.
    parse_spec(document, [str(document.get("algorithm")).strip().lower()] if isinstance(document, dict) else [])
    client = Client()
    try:
        snapshot = client.send_code(snapshots.pack(code), project) if code else None
        inside = [_inside(code, module) for module in modules] if code else []
        experiment = client.launch(document, project, priority, snapshot, inside)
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


def _inside(code: Path, module: str) -> str:
    """A file may be named from here, or from within the folder."""
    path = Path(module).absolute()
    is_inside = module.endswith(".py") and path.is_file() and path.is_relative_to(code.absolute())
    return path.relative_to(code.absolute()).as_posix() if is_inside else module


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

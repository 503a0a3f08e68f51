"""`triga submit`."""

from pathlib import Path
from typing import Any

from triga.cli import terminal
from triga.cli.terminal import stderr
from triga.client import ENDED_STATUSES, Client
from triga.core import code_snapshots
from triga.core.errors import BadInput
from triga.core.spec import parse_spec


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
    document = terminal.read_spec(path, overrides)
    # Only the server knows its workers' plug-ins.
    parse_spec(document, [str(document.get("algorithm")).strip().lower()] if isinstance(document, dict) else [])
    client = Client()
    experiment = client.launch(document, project, priority, *send(client, code, modules, project))
    url = f"{client.url}/experiments/{experiment['id']}/"
    for warning in experiment["warnings"]:
        stderr.print(warning, style="yellow")
    stderr.print(f"Launched {experiment['name']}: {url}")
    runs = follow(client, experiment) if wait else experiment["runs"]
    return report(runs, as_json, experiment=experiment["id"], url=url)


def send(client: Client, code: Path | None, modules: list[str], project: str) -> tuple[int | None, list[str]]:
    """The snapshot's id, and its modules as the server knows them."""
    if not code:
        if modules:
            raise BadInput.at("--env-module", "It names a module of --code. A host's own are set on its worker.")
        return None, []
    return client.send_code(code_snapshots.pack(code), project), [_inside(code, module) for module in modules]


def report(runs: list[dict[str, Any]], as_json: bool, **extra: Any) -> int:
    """The exit status."""
    unfinished = [run for run in runs if run["status"] in ENDED_STATUSES and run["status"] != "finished"]
    for run in unfinished:
        stderr.print(f"seed {run['seed']} {run['status']}. {run['reason']}", style="red")
    terminal.print_results(runs, as_json, **extra)
    return 1 if unfinished else 0


def _inside(code: Path, module: str) -> str:
    """A file may be named from here, or from within the folder."""
    path = Path(module).absolute()
    is_inside = module.endswith(".py") and path.is_file() and path.is_relative_to(code.absolute())
    return path.relative_to(code.absolute()).as_posix() if is_inside else module


def follow(client: Client, experiment: dict[str, Any], only: int | None = None) -> list[dict[str, Any]]:
    """Its runs, or only one of them, once they have ended."""
    with terminal.progress_bars() as bars:
        shown = (run for run in experiment["runs"] if only in (None, run["id"]))
        tasks = {run["id"]: bars.add_task(f"seed {run['seed']}", total=run["total_steps"], note="") for run in shown}
        for found in client.watch(experiment["id"]):
            runs = [run for run in found["runs"] if run["id"] in tasks]
            for run in runs:
                bars.update(
                    tasks[run["id"]], completed=run["steps"], note=terminal.printable(run["reason"] or run["status"])
                )
            if all(run["status"] in ENDED_STATUSES for run in runs):
                break
    return runs

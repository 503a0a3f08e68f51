"""Trains several whole runs in short turns on one core, so that a change in the machine's speed affects all alike."""

import json
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import common
from benchmarks.compiler import turn_taker, versions
from benchmarks.compiler.versions import CHECKOUT, RELEASE
from tests import harness

TURN_SECONDS = 0.04
USES_NATIVE_ENV = {"Gymnasium": False, "in the kernel": True}
_TRAINING_METHODS = {
    CHECKOUT: "triga.workers.training.trainer:Trainer._train",
    RELEASE: "triga.workers.roles.run:Run.train",
}
Runs = list[dict[str, Any]]


class Side(NamedTuple):
    """A program that trains the spec on its standard input, and prints its result as JSON."""

    spec: dict[str, Any]
    python: str
    program: list[str]
    training_method: str
    variables: dict[str, str]
    turn_seconds: float = TURN_SECONDS  # A slower side gets longer turns, so that all end at about the same time.


def triga_side(spec: dict[str, Any], version: str = CHECKOUT, plugins: Path | None = None) -> Side:
    program = ["-m", "triga", "train", "-", "--json", "--threads", "1"]
    return Side(spec, sys.executable, program, _TRAINING_METHODS[version], versions.variables(version, plugins))


def train(sides: dict[str, Side], repeats: int) -> dict[str, Runs]:
    """Returns each side's runs, with seeds from 1. All must do the same steps and updates."""
    orders = [sides, dict(reversed(sides.items()))]  # No side always has the first turn.
    by_seed = [_train_seed(orders[seed % 2], seed) for seed in range(1, repeats + 1)]
    work = {(run["steps"], run["updates"]) for runs in by_seed for run in runs.values()}
    assert len(work) == 1, f"the sides did different work: {work}"
    return {name: [runs[name] for runs in by_seed] for name in sides}


def report(title: str, runs_by_side: dict[str, Runs]) -> None:
    runs = next(iter(runs_by_side.values()))
    print(f"\n{title}: {runs[0]['steps']:,} steps and {runs[0]['updates']:,} updates; median (range) of {len(runs)}")
    for name, runs in runs_by_side.items():
        rates = common.spread([common.steps_per_second(run) for run in runs], ",.0f")
        returns = common.spread([run["eval_mean"] for run in runs], ".0f")
        print(f"  {name:<30} {rates:>28} steps/s  final return {returns}")


def speed_ratios(runs: Runs, reference_runs: Runs) -> list[float]:
    return common.ratios([run["train_seconds"] for run in reference_runs], [run["train_seconds"] for run in runs])


def _train_seed(sides: dict[str, Side], seed: int) -> dict[str, dict[str, Any]]:
    with tempfile.TemporaryDirectory() as root, ExitStack() as stack:
        folders = {name: Path(root, str(index)) for index, name in enumerate(sides)}
        processes, waiting = {}, {}
        for name, side in sides.items():
            connection, other_end = socket.socketpair()
            with other_end:
                processes[name] = stack.enter_context(_start(side, seed, folders[name], other_end))
            waiting[name] = stack.enter_context(connection)

        # A side sends a byte whenever it waits for a turn, and its socket closes when it exits.
        for name, connection in waiting.items():
            if not connection.recv(1):
                raise _failure(name, folders[name])
        results = {}
        while waiting:
            for name, connection in list(waiting.items()):
                connection.sendall(b".")
                if connection.recv(1):
                    continue
                if processes[name].wait():
                    raise _failure(name, folders[name])
                del waiting[name]
                result = json.loads((folders[name] / "stdout").read_text().splitlines()[-1])
                results[name] = result["runs"][0] if "runs" in result else result
    return results


def _start(side: Side, seed: int, folder: Path, connection: socket.socket) -> subprocess.Popen[bytes]:
    folder.mkdir()
    (folder / "stdin").write_text(json.dumps({**side.spec, "seeds": [seed]}))
    command = ["taskset", "-c", str(common.cores()[-1]), side.python, "-P", turn_taker.__file__]
    command += [str(connection.fileno()), str(side.turn_seconds), side.training_method, *side.program]
    with (
        (folder / "stdin").open() as stdin,
        (folder / "stdout").open("w") as stdout,
        (folder / "stderr").open("w") as stderr,
    ):
        return subprocess.Popen(
            command,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd=folder,
            env=harness.clean_environment(**side.variables),
            pass_fds=[connection.fileno()],
        )


def _failure(name: str, folder: Path) -> SystemExit:
    output = "".join((folder / stream).read_text() for stream in ("stdout", "stderr"))
    return SystemExit(f"The run of {name} failed:\n{output}")

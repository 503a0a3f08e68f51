"""Copies of a slow environment, stepped at once in subprocesses. Messages are JSON and raw floats."""

import contextlib
import json
import random
import signal
import socket
import subprocess
import sys
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from triga.kernels.interfaces import Floats
from triga.workers.envs import actions, loading
from triga.workers.envs.adapter import Environment, Recipe
from triga.workers.envs.faults import EnvironmentFault
from triga.workers.envs.info import InfoMeans
from triga.workers.envs.vector import Episode, LocalVector, Rules
from triga.workers.problems import BadInput

_SECONDS_TO_CLOSE = 10


class ProcessVector:
    """It gives the same transitions as a LocalVector, unless the environment draws from a global generator."""

    def __init__(self, recipe: Recipe, rules: Rules, envs: int, processes: int) -> None:
        self.observations = np.zeros((envs, rules.observation_size), np.float32)
        self.rows = np.zeros((envs, rules.row_size), np.float32)
        self.episodes: list[Episode] = []
        self.infos = InfoMeans()
        self._id = recipe.id
        self._children: list[tuple[subprocess.Popen[bytes], Connection, slice]] = []
        self._setup = {"modules": loading.imported, "recipe": recipe, "rules": rules}
        self._shares = [slice(envs * each // processes, envs * (each + 1) // processes) for each in range(processes)]

    def reset(self, seeds: Sequence[int], steps_each: int) -> None:
        for share in self._shares:
            ours, theirs = socket.socketpair()
            with theirs:
                command = [sys.executable, "-P", "-u", "-m", __name__, str(theirs.fileno())]
                process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=2, pass_fds=[theirs.fileno()])
            self._children.append((process, connection := Connection(ours.detach()), share))
            start = {**self._setup, "first": share.start, "seeds": seeds[share], "steps": steps_each}
            connection.send_bytes(json.dumps(start).encode())
        self._collect()

    def step(self, chosen: Floats) -> None:
        actions.require_numbers(chosen)
        for _, connection, share in self._children:
            with contextlib.suppress(OSError):  # it has died, which collecting will show
                connection.send_bytes(np.asarray(chosen[share], np.float32).tobytes())
        self._collect()

    def close(self) -> None:
        for _, connection, _ in self._children:
            connection.close()
        for process, *_ in self._children:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_CLOSE)
            process.kill()
            process.wait()

    def _collect(self) -> None:
        for process, connection, share in self._children:
            try:
                news = json.loads(connection.recv_bytes())
                if "fault" in news:
                    fault = EnvironmentFault(news["fault"], news["at_once"])
                    fault.add_note(news["traceback"])
                    raise fault
                values = np.frombuffer(connection.recv_bytes(), np.float32).reshape(share.stop - share.start, -1)
            except (EOFError, OSError):
                status = process.wait()
                how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
                raise EnvironmentFault(f"A process that steps the environment {self._id} {how}.", False) from None
            self.observations[share], self.rows[share] = np.hsplit(values, [self.observations.shape[1]])
            self.episodes += [Episode(*episode) for episode in news["episodes"]]
            self.infos.merge(news["infos"], news["overflowed"])


def _serve(connection: Connection) -> None:
    """Until the parent closes its end, or dies."""
    for number in (signal.SIGINT, signal.SIGTERM):  # these reach the whole group, and the parent still needs a step
        signal.signal(number, lambda *_: None)  # a simulator's own processes would inherit SIG_IGN
    start = json.loads(connection.recv_bytes())
    random.seed(start["seeds"][0])
    np.random.seed(start["seeds"][0])
    with contextlib.ExitStack() as cleanup, contextlib.suppress(EOFError, ConnectionError):
        try:
            loading.import_modules(start["modules"])
            envs = []
            for index in range(len(start["seeds"])):
                envs.append(Environment(Recipe(*start["recipe"]), f"copy {start['first'] + index + 1}'s step"))
                cleanup.callback(envs[-1].close)
            vector = LocalVector(envs, Rules(*start["rules"]))
            vector.reset(start["seeds"], start["steps"])
            while True:
                _report(connection, vector)
                vector.step(np.frombuffer(connection.recv_bytes(), np.float32).reshape(len(envs), -1))
        except (BadInput, EnvironmentFault) as error:
            at_once = getattr(error, "at_once", True)
            _send(connection, {"fault": str(error), "at_once": at_once, "traceback": traceback.format_exc()})


def _report(connection: Connection, vector: LocalVector) -> None:
    infos = vector.infos
    _send(connection, {"episodes": vector.episodes, "infos": infos.take_totals(), "overflowed": infos.overflowed})
    vector.episodes.clear()
    connection.send_bytes(np.hstack((vector.observations, vector.rows)).tobytes())


def _send(connection: Connection, news: dict[str, Any]) -> None:
    connection.send_bytes(json.dumps(news).encode())


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))

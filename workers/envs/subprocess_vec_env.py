"""Copies of a slow environment, stepped at once in subprocesses. Messages are JSON and raw floats."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection, wait
from typing import Any

import numpy as np

from triga.core.error_text import EnvError, describe_exit
from triga.core.errors import BadInput
from triga.core.spaces import Preprocessing
from triga.kernels.interfaces import Floats
from triga.workers.envs import global_rngs
from triga.workers.envs.adapter import EnvAdapter, EnvConfig
from triga.workers.envs.encoding import actions
from triga.workers.envs.info import InfoMeans
from triga.workers.envs.user_code import imports
from triga.workers.envs.vec_env import Episode, LocalVecEnv, VecEnvConfig, create_local_vec_env

_SECONDS_TO_CLOSE = 10
_BUFFER_BYTES = 2**21  # so that a process can hand over its pictures without waiting. The system may give less


class SubprocessVecEnv:
    """It gives the same transitions as a LocalVector, unless the environment draws from a global generator."""

    def __init__(
        self, recipe: EnvConfig, rules: VecEnvConfig, envs: int, processes: int, seed: tuple[int, int]
    ) -> None:
        """`seed` is the run's seed and the number of its process, with which the copies are made."""
        self.observations = np.zeros((envs, rules.observation_size), np.float32)
        self.transitions = np.zeros((envs, rules.row_size), np.float32)
        self.episodes: list[Episode] = []
        self.infos = InfoMeans()
        self._id = recipe.id
        self._children: list[tuple[subprocess.Popen[bytes], Connection, slice]] = []
        plain_recipe = recipe._asdict() | {"preprocessing": recipe.preprocessing and recipe.preprocessing.model_dump()}
        self._setup = {"modules": imports.subprocess_arguments(), "recipe": plain_recipe, "rules": rules, "seed": seed}
        self.env_slices = [slice(envs * each // processes, envs * (each + 1) // processes) for each in range(processes)]

    def reset(self, seeds: Sequence[int], steps_each: int) -> None:
        for share in self.env_slices:
            ours, theirs = socket.socketpair()
            theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
            with theirs:
                command = [sys.executable, "-P", "-u", "-m", __name__, str(theirs.fileno())]
                process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=2, pass_fds=[theirs.fileno()])
            self._children.append((process, connection := Connection(ours.detach()), share))
            start = {**self._setup, "first": share.start, "seeds": seeds[share], "steps": steps_each}
            connection.send_bytes(json.dumps(start).encode())
        self._collect_all()

    def step(self, chosen: Floats) -> None:
        for number, share in enumerate(self.env_slices):
            self.send(number, chosen[share])
        self._collect_all()

    def send(self, number: int, chosen: Floats) -> None:
        """The actions of one process's share."""
        actions.require_no_nan(chosen)
        with contextlib.suppress(OSError):  # it has died, which collecting will show
            self._children[number][1].send_bytes(np.asarray(chosen, np.float32).tobytes())

    def wait_for_steps(self, seconds: float) -> list[int]:
        """The processes that have stepped, waiting so long for the first."""
        connections = [connection for _, connection, _ in self._children]
        ready = wait(connections, seconds)
        return [number for number, connection in enumerate(connections) if connection in ready]

    def collect(self, number: int) -> list[Episode]:
        """Fills in its share of the observations and the rows."""
        process, connection, share = self._children[number]
        try:
            news = json.loads(connection.recv_bytes())
            if "fault" in news:
                fault = EnvError(news["fault"], news["at_startup"])
                fault.add_note(news["traceback"])
                raise fault
            _read_into(connection, self.transitions[share], self.observations[share])
        except (EOFError, OSError):
            how = describe_exit(process.wait())
            raise EnvError(f"A process that steps the environment {self._id} {how}.", False) from None
        self.infos.merge(news["infos"], news["overflowed"])
        return [Episode(*episode) for episode in news["episodes"]]

    def close(self) -> None:
        for _, connection, _ in self._children:
            connection.close()
        for process, *_ in self._children:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_CLOSE)
            process.kill()
            process.wait()

    def _collect_all(self) -> None:
        for number in range(len(self.env_slices)):
            self.episodes += self.collect(number)


def _read_into(connection: Connection, *arrays: Floats) -> None:
    """Straight from the socket: pictures are large, and a connection's own reading copies them three times."""
    for array in arrays:
        left = array.data.cast("B")
        while left:
            if not (count := os.readv(connection.fileno(), [left])):
                raise EOFError
            left = left[count:]


def _serve(connection: Connection) -> None:
    """Until the parent closes its end, or dies."""
    for number in (signal.SIGINT, signal.SIGTERM):  # these reach the whole group, and the parent still needs a step
        signal.signal(number, lambda *_: None)  # a simulator's own processes would inherit SIG_IGN
    start = json.loads(connection.recv_bytes())
    preprocessing = start["recipe"].pop("preprocessing")
    recipe = EnvConfig(**start["recipe"], preprocessing=preprocessing and Preprocessing(**preprocessing))
    global_rngs.seed_all(*start["seed"])
    with contextlib.ExitStack() as cleanup, contextlib.suppress(EOFError, ConnectionError):
        try:
            imports.import_modules(*start["modules"])
            envs = []
            seed, process = start["seed"]
            for index in range(start["first"], start["first"] + len(start["seeds"])):
                global_rngs.seed_all(seed, process, index)
                envs.append(EnvAdapter(recipe, f"copy {index + 1}'s step"))
                cleanup.callback(envs[-1].close)
            vector = create_local_vec_env(envs, VecEnvConfig(*start["rules"]))
            vector.reset(start["seeds"], start["steps"])
            while True:
                _report(connection, vector)
                vector.step(np.frombuffer(connection.recv_bytes(), np.float32).reshape(len(envs), -1))
        except (BadInput, EnvError) as error:
            at_once = getattr(error, "at_startup", True)
            _send(connection, {"fault": str(error), "at_startup": at_once, "traceback": traceback.format_exc()})


def _report(connection: Connection, vector: LocalVecEnv) -> None:
    infos = vector.infos
    _send(connection, {"episodes": vector.episodes, "infos": infos.take_totals(), "overflowed": infos.overflowed})
    vector.episodes.clear()
    for array in (vector.transitions, vector.observations):
        left = array.data.cast("B")
        while left:
            left = left[os.write(connection.fileno(), left) :]


def _send(connection: Connection, news: dict[str, Any]) -> None:
    connection.send_bytes(json.dumps(news).encode())


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))

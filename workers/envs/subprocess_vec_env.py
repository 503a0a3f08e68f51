"""Steps the copies of a slow environment in subprocesses, each of which runs this module.

The parent sends a JSON setup and then raw actions. A child answers each with a JSON report, followed by the raw bytes
of its transitions and observations. An empty message announces a curriculum's level, which follows as JSON.
"""

import contextlib
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

import numpy as np

from triga.core.curriculum_settings import CurriculumSettings
from triga.core.error_text import describe_exit
from triga.core.errors import BadInput
from triga.core.spaces import Preprocessing
from triga.kernels.config import AgentConfig
from triga.kernels.interfaces import Floats
from triga.kernels.transitions import as_words, decode_dtype, encode_dtype
from triga.workers.envs import global_rngs
from triga.workers.envs.adapter import EnvAdapter, EnvConfig
from triga.workers.envs.encoding.actions import require_no_nan
from triga.workers.envs.errors import EnvError
from triga.workers.envs.info_metrics import InfoMeans, InfoReport
from triga.workers.envs.user_code import env_factories, imports
from triga.workers.envs.vec_env import Episode, LocalVecEnv, VecEnvConfig, create_local_vec_env

_CLOSE_TIMEOUT_SECONDS = 10
_SEND_BUFFER_BYTES = 2**21  # A child can then send its images without waiting. The system may grant less.


class _Child(NamedTuple):
    process: subprocess.Popen[bytes]
    connection: Connection


class SubprocessVecEnv:
    """It gives the same transitions as a LocalVecEnv, unless the environment draws from a global generator."""

    def __init__(self, env_config: EnvConfig, config: AgentConfig, processes: int, seed: int, role_number: int) -> None:
        """The global generators are seeded with the run's `seed` and `role_number` while the copies are made."""
        self.observations = np.zeros((config.envs, config.observation_size), np.float32)
        self.transitions = np.zeros(config.envs, config.transition_dtype)
        self._transition_words = as_words(self.transitions)
        self.episodes: list[Episode] = []
        self.infos = InfoMeans()
        bounds = [config.envs * index // processes for index in range(processes + 1)]
        self.env_slices = [slice(start, stop) for start, stop in itertools.pairwise(bounds)]
        self._env_id = env_config.id
        self._children: list[_Child] = []
        preprocessing = env_config.preprocessing.model_dump() if env_config.preprocessing else None
        curriculum = env_config.curriculum.model_dump() if env_config.curriculum else None
        self._level = env_config.level
        self._setup = {
            "modules": imports.subprocess_arguments(),
            "factory": env_factories.pack(env_config.id),
            "env_config": env_config._asdict() | {"preprocessing": preprocessing, "curriculum": curriculum},
            "config": VecEnvConfig.from_config(config)._asdict()
            | {"transition_dtype": encode_dtype(config.transition_dtype)},
            "seed": seed,
            "role_number": role_number,
        }

    def reset(self, seeds: Sequence[int], steps_per_env: int) -> None:
        """This starts the subprocesses, so it is called only once."""
        for env_slice in self.env_slices:
            child = _start_child()
            self._children.append(child)
            copies = {"first_copy": env_slice.start, "env_seeds": seeds[env_slice], "steps_per_env": steps_per_env}
            _send_json(child.connection, self._setup | copies | {"level": self._level})
        self._collect_all()

    def set_level(self, level: int) -> None:
        if level == self._level:
            return
        self._level = level
        for child in self._children:
            with contextlib.suppress(OSError):  # If it has died, `collect` reports that.
                child.connection.send_bytes(b"")
                _send_json(child.connection, {"level": level})

    def step(self, actions: Floats) -> None:
        for index, env_slice in enumerate(self.env_slices):
            self.send(index, actions[env_slice])
        self._collect_all()

    def send(self, index: int, actions: Floats) -> None:
        """Send one subprocess the actions for its copies."""
        require_no_nan(actions)
        with contextlib.suppress(OSError):  # If it has died, `collect` reports that.
            self._children[index].connection.send_bytes(np.asarray(actions, np.float32).tobytes())

    def wait_for_steps(self, seconds: float) -> list[int]:
        """The indices of the subprocesses that have stepped. It waits up to `seconds` for the first."""
        connections = [child.connection for child in self._children]
        ready = wait(connections, seconds)
        return [index for index, connection in enumerate(connections) if connection in ready]

    def collect(self, index: int) -> list[Episode]:
        """Read one subprocess's step into `observations` and `transitions`, and return the episodes that ended."""
        child, env_slice = self._children[index], self.env_slices[index]
        try:
            report = json.loads(child.connection.recv_bytes())
            if "error" in report:
                error = EnvError(report["error"], report["at_startup"])
                error.add_note(report["traceback"])
                raise error
            _read_arrays(child.connection, self._transition_words[env_slice], self.observations[env_slice])
        except (EOFError, OSError):
            message = f"A process that steps the environment {self._env_id} {describe_exit(child.process.wait())}."
            raise EnvError(message, at_startup=False) from None
        self.infos.merge(InfoReport(*report["infos"]))
        return [Episode(*episode) for episode in report["episodes"]]

    def close(self) -> None:
        for child in self._children:
            child.connection.close()
        for child in self._children:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.process.wait(_CLOSE_TIMEOUT_SECONDS)
            child.process.kill()
            child.process.wait()

    def _collect_all(self) -> None:
        for index in range(len(self.env_slices)):
            self.episodes += self.collect(index)


def _start_child() -> _Child:
    parent_end, child_end = socket.socketpair()
    child_end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
    with child_end:
        command = [sys.executable, "-P", "-u", "-m", __name__, str(child_end.fileno())]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=2, pass_fds=[child_end.fileno()])
    return _Child(process, Connection(parent_end.detach()))


def _send_json(connection: Connection, message: dict[str, Any]) -> None:
    connection.send_bytes(json.dumps(message).encode())


def _read_arrays(connection: Connection, *arrays: Floats) -> None:
    """Read straight from the socket: images are large, and a Connection's own reading copies them three times."""
    for array in arrays:
        remaining = array.data.cast("B")
        while remaining:
            count = os.readv(connection.fileno(), [remaining])
            if not count:
                raise EOFError
            remaining = remaining[count:]


def _write_arrays(connection: Connection, *arrays: Floats) -> None:
    for array in arrays:
        remaining = array.data.cast("B")
        while remaining:
            remaining = remaining[os.write(connection.fileno(), remaining) :]


def _run_child(connection: Connection) -> None:
    """Step the copies until the parent closes its end or dies."""
    # These signals reach the whole process group, while the parent still needs a step to be answered. A handler is used
    # because a simulator's own processes would inherit SIG_IGN.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: None)
    setup = json.loads(connection.recv_bytes())
    with contextlib.ExitStack() as cleanup, contextlib.suppress(EOFError, ConnectionError):
        try:
            envs = _open_copies(setup, cleanup)
            while True:
                _report_step(connection, envs)
                while not (actions := connection.recv_bytes()):
                    envs.set_level(json.loads(connection.recv_bytes())["level"])
                envs.step(np.frombuffer(actions, np.float32).reshape(len(envs.observations), -1))
        except (BadInput, EnvError) as error:
            at_startup = isinstance(error, BadInput) or error.at_startup
            _send_json(connection, {"error": str(error), "at_startup": at_startup, "traceback": traceback.format_exc()})


def _open_copies(setup: dict[str, Any], cleanup: contextlib.ExitStack) -> LocalVecEnv:
    fields = setup["env_config"]
    env_config = EnvConfig(**fields)._replace(
        preprocessing=Preprocessing(**fields["preprocessing"]) if fields["preprocessing"] else None,
        curriculum=CurriculumSettings(**fields["curriculum"]) if fields["curriculum"] else None,
        level=setup["level"],
    )
    global_rngs.seed_all(setup["seed"], setup["role_number"])
    imports.import_modules(*setup["modules"])
    env_factories.unpack(env_config.id, setup["factory"])
    copies = []
    for index in range(setup["first_copy"], setup["first_copy"] + len(setup["env_seeds"])):
        global_rngs.seed_all(setup["seed"], setup["role_number"], index)
        env = EnvAdapter(env_config, f"copy {index + 1}'s step")
        cleanup.callback(env.close)
        copies.append(env)
    dtype = decode_dtype(setup["config"].pop("transition_dtype"))
    envs = create_local_vec_env(copies, VecEnvConfig(dtype, **setup["config"]))
    envs.reset(setup["env_seeds"], setup["steps_per_env"])
    return envs


def _report_step(connection: Connection, envs: LocalVecEnv) -> None:
    _send_json(connection, {"episodes": envs.episodes, "infos": envs.infos.take_report()})
    envs.episodes.clear()
    _write_arrays(connection, as_words(envs.transitions), envs.observations)


if __name__ == "__main__":
    _run_child(Connection(int(sys.argv[1])))

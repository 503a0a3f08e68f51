"""Registers an environment that hangs or starts processes, for --env-module."""

import ctypes
import subprocess
import time
from pathlib import Path

import gymnasium
import numpy as np


def wait_for_the_simulator(holds_gil=False):
    if holds_gil:  # This ignores signals too, since a second lock of a plain mutex never returns.
        mutex, libc = ctypes.create_string_buffer(128), ctypes.PyDLL(None)
        libc.pthread_mutex_lock(mutex)
        libc.pthread_mutex_lock(mutex)
    time.sleep(3600)


def start_daemon(pid_file):
    """Starts a process in a session of its own, whose parent exits at once."""
    command = ["sh", "-c", "sleep 3600 >/dev/null 2>&1 & echo $!"]
    Path(pid_file).write_bytes(subprocess.run(command, stdout=subprocess.PIPE, start_new_session=True).stdout)


class Hanging(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, hangs_in="", after=50, holds_gil=False, delay=0.0, pid_file=None):
        self._hangs_in, self._after, self._holds_gil, self._delay = hangs_in, after, holds_gil, delay
        self._steps = 0
        if pid_file:
            start_daemon(pid_file)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._hang_if_due("reset")
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self._steps += 1
        self._hang_if_due("step")
        time.sleep(self._delay)
        return np.zeros(2, np.float32), 1.0, self._steps % 10 == 0, False, {}

    def close(self):
        self._hang_if_due("close")

    def _hang_if_due(self, method):
        if method == self._hangs_in and self._steps >= self._after:
            wait_for_the_simulator(self._holds_gil)


gymnasium.register("Hanging-v0", Hanging)

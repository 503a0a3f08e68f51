"""Runs a second learner in a process of its own, so that a device can be measured while it is shared."""

import contextlib
import subprocess
import sys
import threading
from collections.abc import Iterator

import numpy as np

from triga.core.protocol import BackendName, DeviceInfo
from triga.workers.backends.selection import BACKENDS
from triga.workers.daemon.profiling import update_benchmark


@contextlib.contextmanager
def competing_learner(device: DeviceInfo) -> Iterator[None]:
    backend, address = min(device.addresses.items())  # This prefers OpenCL to torch.
    command = [sys.executable, "-P", "-m", __name__, backend, address]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdin
        assert process.stdout
        if "learning\n" not in process.stdout:  # This reads lines until that one, or until the process exits.
            raise RuntimeError("a second learner could not start on the device")
        try:
            yield
        finally:
            process.stdin.close()


def _learn_until_input_closes(backend: BackendName, address: str) -> None:
    config = update_benchmark.benchmark_config("dqn", *update_benchmark.SHAPES[0])
    learner = BACKENDS[backend].create_agent(config, address)
    learner.store_transitions(np.zeros(config.capacity, config.transition_dtype))
    input_reader = threading.Thread(target=sys.stdin.read)
    input_reader.start()
    print("learning", flush=True)
    while input_reader.is_alive():
        learner.learn(learner.updates_at_once, 0)
        learner.finish()


if __name__ == "__main__":
    _learn_until_input_closes("opencl" if sys.argv[1] == "opencl" else "torch", sys.argv[2])

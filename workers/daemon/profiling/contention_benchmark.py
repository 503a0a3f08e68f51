"""A second learner, in a process of its own, so that a device can be measured as it is when shared."""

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
def learning_on(device: DeviceInfo) -> Iterator[None]:
    command = [sys.executable, "-P", "-m", __name__, *min(device.addresses.items())]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as other:
        assert other.stdin
        assert other.stdout
        if "learning\n" not in other.stdout:
            raise RuntimeError("a second learner could not start on the device")
        try:
            yield
        finally:
            other.stdin.close()


def _learn_until_input_closes(backend: BackendName, address: str) -> None:
    config = update_benchmark.benchmark_config("dqn", *update_benchmark.SHAPES[0])
    learner = BACKENDS[backend].create_agent(config, address)
    learner.store_transitions(np.zeros((config.capacity, config.transition_size), np.float32))
    (waiter := threading.Thread(target=sys.stdin.read)).start()
    print("learning", flush=True)
    while waiter.is_alive():
        learner.learn(learner.updates_at_once, 0)
        learner.finish()


if __name__ == "__main__":
    _learn_until_input_closes("opencl" if sys.argv[1] == "opencl" else "torch", sys.argv[2])

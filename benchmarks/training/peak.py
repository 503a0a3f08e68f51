"""Measures a core's multiply-add peak, in GFLOP/s. Run as a script, it prints that of the core that it is on."""

import sys
import time
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import common
from triga.workers.daemon.devices import discovery

SUMS, ROUNDS = 12, 20_000_000


def open_runtime(address: str) -> Any:
    from triga.kernels.opencl.runtime import Runtime, list_devices

    return Runtime(list_devices()[address])


def measure_core(core: int) -> float:
    return common.run_for_json([sys.executable, "-m", __name__], None, core)


def measure(address: str) -> float:
    import pyopencl as cl

    from triga.kernels.opencl.runtime import Launcher

    runtime = open_runtime(address)
    lanes = files("triga.kernels.opencl") / "blocks/lanes.cl"
    source = lanes.read_text() + Path(__file__).with_suffix(".cl").read_text()
    defines = {**runtime.tiling.defines(), "SUMS": SUMS, "ROUNDS": ROUNDS}
    program = cl.Program(runtime.context, source).build([f"-D{name}={value}" for name, value in defines.items()])
    launcher = Launcher(runtime, cl.Kernel(program, "peak"), np.dtype([("seed", "f4", 32)]))
    launcher.mailbox["seed"][:3] = (1, 0.5, 1)
    seconds = []
    for _ in range(10):
        began = time.perf_counter()
        launcher.launch()
        seconds.append(time.perf_counter() - began)
    return 2 * SUMS * ROUNDS * runtime.tiling.vector / min(seconds) / 1e9


if __name__ == "__main__":
    print(measure(discovery.find_devices()[0].addresses["opencl"]))

"""Prints this core's multiply-add peak, in GFLOP/s."""

import time
from importlib.resources import files
from pathlib import Path

from triga.workers.host import drivers

SUMS, ROUNDS = 12, 20_000_000


def measure() -> float:
    address = drivers.find_devices()[0].addresses["opencl"]
    import pyopencl as cl

    from triga.kernels.opencl.runtime import Launcher, Runtime, list_devices

    runtime = Runtime(list_devices()[address])
    source = (files("triga.kernels.opencl") / "lanes.cl").read_text() + Path(__file__).with_suffix(".cl").read_text()
    defines = {**runtime.tiling.defines(), "SUMS": SUMS, "ROUNDS": ROUNDS}
    program = cl.Program(runtime.context, source).build([f"-D{name}={value}" for name, value in defines.items()])
    launcher = Launcher(runtime, cl.Kernel(program, "peak"), 32)
    launcher.mailbox[:3] = (1, 0.5, 1)
    times = []
    for _ in range(10):
        began = time.perf_counter()
        launcher.launch()
        times.append(time.perf_counter() - began)
    return 2 * SUMS * ROUNDS * runtime.tiling.vector / min(times) / 1e9


if __name__ == "__main__":
    print(measure())

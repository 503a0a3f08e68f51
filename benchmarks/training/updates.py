"""Compares each update kernel's GFLOP/s with the core's peak, on the best instruction set and on AVX2."""

import json
import statistics
import sys

from benchmarks import common
from benchmarks.training import peak
from triga.workers.backends.selection import BACKENDS
from triga.workers.daemon.devices import discovery
from triga.workers.daemon.profiling import update_benchmark

ROUNDS = 7
TARGET = 0.7
_AVX2 = {"POCL_KERNELLIB_NAME": "avx2", "POCL_LLVM_CPU_NAME": "haswell"}


def run() -> bool:
    verdicts = []
    for title, variables in (("the best instruction set", {}), ("AVX2, forced", _AVX2)):
        result = common.run_for_json([sys.executable, "-m", __name__], None, common.cores()[-1], **variables)
        print(f"\nUpdate kernels with {title}: {result['tiling']}; peak {result['peak']:.0f} GFLOP/s")
        for algorithm, width, batch, flops, seconds in result["timings"]:
            rates = [flops / update_seconds / 1e9 for update_seconds in seconds]
            share = statistics.median(rates) / result["peak"]
            line = f"{algorithm:<5} width {width:<4} batch {batch:<4} {statistics.median(seconds) * 1e6:8.1f} µs"
            line += f"  {common.spread(rates, '.0f')} GFLOP/s, {share:.0%} of peak"
            if (width, batch) == update_benchmark.SHAPES[-1] and not variables:
                verdicts.append(common.verdict(share >= TARGET, f"{line}; the target is {TARGET:.0%}"))
            else:
                print(f"         {line}")
    return all(verdicts)


def _measure() -> None:
    address = discovery.find_devices()[0].addresses["opencl"]
    configs = {
        (name, *shape): update_benchmark.benchmark_config(name, *shape)
        for shape in update_benchmark.SHAPES
        for name in update_benchmark.TIMED_ALGORITHMS
    }
    agents = {key: BACKENDS["opencl"].create_agent(config, address) for key, config in configs.items()}
    seconds: dict[tuple[str, int, int], list[float]] = {key: [] for key in configs}
    peaks = []
    for _ in range(ROUNDS):
        peaks.append(peak.measure(address))
        for key, config in configs.items():
            seconds[key].append(update_benchmark.time_update(agents[key], config))
    timings = [[*key, config.update_flops, seconds[key]] for key, config in configs.items()]
    print(json.dumps({"peak": max(peaks), "tiling": str(peak.open_runtime(address).tiling), "timings": timings}))


if __name__ == "__main__":
    _measure()

"""Each update kernel's arithmetic beside the core's peak, with the best tile and with AVX2's."""

import json
import statistics
import sys

from benchmarks import common, peak
from triga.workers.backends import BACKENDS
from triga.workers.host import drivers, timing

ROUNDS = 7
TARGET = 0.7
_AVX2 = {"POCL_KERNELLIB_NAME": "avx2", "POCL_LLVM_CPU_NAME": "haswell"}


def run() -> bool:
    verdicts = []
    for title, variables in (("the best instruction set", {}), ("AVX2, forced", _AVX2)):
        result = common.last_line_of([sys.executable, "-m", __name__], None, common.cores()[-1], **variables)
        print(f"\nUpdate kernels with {title}: {result['tiling']}; peak {result['peak']:.0f} GFLOP/s")
        for algorithm, width, batch, flops, seconds in result["rows"]:
            rates = [flops / each / 1e9 for each in seconds]
            share = statistics.median(rates) / result["peak"]
            line = f"{algorithm:<5} width {width:<4} batch {batch:<4} {statistics.median(seconds) * 1e6:8.1f} µs"
            line += f"  {common.spread(rates, '.0f')} GFLOP/s, {share:.0%} of peak"
            if (width, batch) == timing.SHAPES[-1] and not variables:
                verdicts.append(common.verdict(share >= TARGET, f"{line}; the target is {TARGET:.0%}"))
            else:
                print(f"         {line}")
    return all(verdicts)


def _measure() -> None:
    address = drivers.find_devices()[0].addresses["opencl"]
    configs = {(name, *shape): timing.config_of(name, *shape) for shape in timing.SHAPES for name in timing.TIMED}
    agents = {key: BACKENDS["opencl"].agent(config, address) for key, config in configs.items()}
    seconds: dict[tuple[str, int, int], list[float]] = {key: [] for key in configs}
    peaks = []
    for _ in range(ROUNDS):
        peaks.append(peak.measure(address))
        for key, config in configs.items():
            seconds[key].append(timing.update_seconds(agents[key], config))
    rows = [[*key, config.update_flops, seconds[key]] for key, config in configs.items()]
    print(json.dumps({"peak": max(peaks), "tiling": str(peak.runtime_at(address).tiling), "rows": rows}))


if __name__ == "__main__":
    _measure()

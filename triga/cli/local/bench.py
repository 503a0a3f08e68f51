"""`triga bench`: this host's speed, with no peers. `make bench` has the comparison."""

from triga.cli.terminal import console
from triga.kernels import selftest
from triga.kernels.fpga.errors import BoardError
from triga.workers.backends.selection import BACKENDS
from triga.workers.daemon.devices import discovery
from triga.workers.daemon.profiling.update_benchmark import (
    EMULATOR_IS_NOT_TIMED,
    SHAPES,
    TIMED_ALGORITHMS,
    benchmark_config,
    time_update,
)


def run() -> None:
    console.print("One update on CartPole's or Pendulum's shapes, with two hidden layers, on one core.")
    heading = f"{'device':<8}{'back end':<10}{'algorithm':<10}{'width':>6}{'batch':>7}{'µs':>10}{'GFLOP/s':>10}"
    console.print(heading, style="bold")
    for device in discovery.find_devices():
        if device.board and device.board.is_emulator:
            console.print(EMULATOR_IS_NOT_TIMED)
            continue
        for backend, problem in device.problems.items():
            console.print(f"{device.key:<8}{backend:<10}{problem}", style="dim")
        for backend, address in device.addresses.items():
            if device.kind == "gpu" and (obstacle := BACKENDS[backend].refusal_reason(selftest.CONFIG, address)):
                console.print(f"{device.key:<8}{backend:<10}{obstacle}", style="dim")
                continue
            for algorithm in TIMED_ALGORITHMS:
                for width, batch in SHAPES:
                    config = benchmark_config(algorithm, width, batch)
                    try:
                        seconds = time_update(BACKENDS[backend].create_agent(config, address), config)
                    except BoardError as fault:
                        console.print(f"{device.key:<8}{backend:<10}{algorithm:<10}{fault}", style="dim")
                        break
                    figures = f"{width:>6}{batch:>7}{seconds * 1e6:>10.1f}{config.update_flops / seconds / 1e9:>10.1f}"
                    console.print(f"{device.key:<8}{backend:<10}{algorithm:<10}{figures}")

"""`triga bench`: times the updates on this host. `make bench` compares them with other libraries."""

from triga.cli.terminal import console
from triga.core.protocol import BackendName, DeviceInfo
from triga.kernels import selftest
from triga.kernels.fpga.errors import BoardError
from triga.workers.backends.selection import BACKENDS
from triga.workers.daemon.devices import discovery
from triga.workers.daemon.profiling import update_benchmark


def run() -> None:
    console.print("One update on CartPole's or Pendulum's shapes, with two hidden layers, on one core.")
    heading = f"{'device':<8}{'back end':<10}{'algorithm':<10}{'width':>6}{'batch':>7}{'µs':>10}{'GFLOP/s':>10}"
    console.print(heading, style="bold")
    for device in discovery.find_devices():
        if device.board and device.board.is_emulator:
            console.print(update_benchmark.EMULATOR_IS_NOT_TIMED)
            continue
        for backend, problem in device.problems.items():
            console.print(f"{device.key:<8}{backend:<10}{problem}", style="dim")
        for backend in device.addresses:
            _time_backend(device, backend)


def _time_backend(device: DeviceInfo, backend: BackendName) -> None:
    address, label = device.addresses[backend], f"{device.key:<8}{backend:<10}"
    refusal = BACKENDS[backend].refusal_reason(selftest.CONFIG, address) if device.kind == "gpu" else ""
    if refusal:
        console.print(f"{label}{refusal}", style="dim")
        return
    for algorithm in update_benchmark.TIMED_ALGORITHMS:
        for width, batch in update_benchmark.SHAPES:
            config = update_benchmark.benchmark_config(algorithm, width, batch)
            try:
                seconds = update_benchmark.time_update(BACKENDS[backend].create_agent(config, address), config)
            except BoardError as error:
                console.print(f"{label}{algorithm:<10}{error}", style="dim")
                break
            figures = f"{width:>6}{batch:>7}{seconds * 1e6:>10.1f}{config.update_flops / seconds / 1e9:>10.1f}"
            console.print(f"{label}{algorithm:<10}{figures}")

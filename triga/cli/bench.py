"""`triga bench`: this host's speed, with no peers. `make bench` has the comparison."""

from triga.cli.terminal import console
from triga.kernels import selftest
from triga.kernels.fpga.faults import BoardFault
from triga.workers.backends import BACKENDS
from triga.workers.host import drivers
from triga.workers.host.timing import EMULATOR_IS_NOT_TIMED, SHAPES, TIMED, config_of, update_seconds


def run() -> None:
    console.print("One update on CartPole's or Pendulum's shapes, with two hidden layers, on one core.")
    heading = f"{'device':<8}{'back end':<10}{'algorithm':<10}{'width':>6}{'batch':>7}{'µs':>10}{'GFLOP/s':>10}"
    console.print(heading, style="bold")
    for device in drivers.find_devices():
        if device.board and device.board.is_emulator:
            console.print(EMULATOR_IS_NOT_TIMED)
            continue
        for backend, problem in device.problems.items():
            console.print(f"{device.key:<8}{backend:<10}{problem}", style="dim")
        for backend, address in device.addresses.items():
            if device.kind == "gpu" and (obstacle := BACKENDS[backend].obstacle(selftest.CONFIG, address)):
                console.print(f"{device.key:<8}{backend:<10}{obstacle}", style="dim")
                continue
            for algorithm in TIMED:
                for width, batch in SHAPES:
                    config = config_of(algorithm, width, batch)
                    try:
                        seconds = update_seconds(BACKENDS[backend].agent(config, address), config)
                    except BoardFault as fault:
                        console.print(f"{device.key:<8}{backend:<10}{algorithm:<10}{fault}", style="dim")
                        break
                    figures = f"{width:>6}{batch:>7}{seconds * 1e6:>10.1f}{config.update_flops / seconds / 1e9:>10.1f}"
                    console.print(f"{device.key:<8}{backend:<10}{algorithm:<10}{figures}")

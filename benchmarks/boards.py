"""FPGAs without a board: the scheduler's affinity in the simulator, and estimates from the kernels' design."""

import math

import numpy as np

from benchmarks import common
from tests.planning import pools
from triga.kernels.config import Config
from triga.kernels.fpga import programs
from triga.kernels.fpga.design import GRADIENT_DEPTH, Maxima
from triga.kernels.fpga.layout import Layout
from triga.kernels.fpga.steps import Action, Step
from triga.webapp.planning.scheduler import fair_share
from triga.webapp.planning.simulator import simulate
from triga.workers.algorithms import ALGORITHMS
from triga.workers.host.timing import config_of
from triga.workers.spaces import Spaces

SEEDS, RUNS, BOARDS = 10, 600, 3
_PONG = Spaces(
    observations="",
    features=4 * 84 * 84,
    pixels=True,
    picture=(4, 84, 84),
    actions="",
    action_kind="Discrete",
    choices=(6,),
)


def affinity() -> bool:
    print(f"\nSimulated: {RUNS} runs that need three bitstreams, on {BOARDS} boards, over {SEEDS} seeds")
    print("| Load | Affinity | Reprogrammings | Wait: mean | longest |")
    holds = True
    for load in (0.5, 0.8, 0.95):
        counts = []
        for has_affinity in (False, True):
            rows = []
            for seed in range(SEEDS):
                hosts, tasks = pools.mix_for_boards(seed, RUNS, BOARDS, load, has_affinity)
                history = simulate(fair_share, hosts, pools.PROJECTS, tasks)
                starts = {stay.running.run: stay.start for stay in reversed(history.stays)}
                waits = [starts[task.waiting.run] - task.arrival for task in tasks]
                rows.append((history.reprogrammings, np.mean(waits), max(waits)))
            count, mean, longest = np.mean(rows, 0)
            counts.append(count)
            print(
                f"| {load:.0%} | {'yes' if has_affinity else 'no'} | {count:.0f} | {mean:,.0f} s | {longest:,.0f} s |"
            )
        holds &= common.verdict(counts[1] <= counts[0] / 2, f"{counts[1] / counts[0]:.0%} as many; the bound is 50%")
    return holds


def estimates() -> bool:
    most = Maxima()
    sums, squares = 64 * (most.inputs + 1), 2 * 1024
    memory = {
        "inference unit": sums + squares,
        "training unit": sums + squares + 8 * most.batch + 8 * most.outputs,
        "channels": 64 * GRADIENT_DEPTH + 4 * most.batch,
        "replay manager": 4 * most.batch,
    }
    print("\nEstimated from the design, with the default maxima. On-chip KiB:")
    print("  " + ", ".join(f"{name} {size / 1024:.0f}" for name, size in memory.items()))
    pong = ALGORITHMS["a3c"].model_validate({"cnn": "small", "n_envs": 1, "n_steps": 5}).config(_PONG, 1000, 0)
    cases = {f"{name}, width {width}, batch {batch}": config_of(name, width, batch) for name, width, batch in _SHAPES}
    print("| Estimated cycles | One inference | One update | The array is busy |")
    for name, config in (cases | {"a3c, 84 by 84 pixels, batch 5": pong}).items():
        print(f"| {name} | {_row(config)} |")
    return True


_SHAPES = [("dqn", 64, 32), ("dqn", 256, 256), ("ddpg", 256, 256), ("sac", 256, 256)]


def _row(config: Config) -> str:
    layout = Layout(config)
    inference = sum(_cycles(step, 1)[0] for step in programs.inference(config, layout, 1).steps)
    steps = [step for phase in programs.training(config, layout).phases for step in phase]
    update, busy = np.sum([_cycles(step, config.batch_size) for step in steps], 0)
    update += layout.size  # the optimiser's step; it takes the gradient in while that is found
    return f"{inference:,} | {update:,} | {busy / update:.0%}"


def _cycles(step: Step, samples: int) -> tuple[int, int]:
    """All, and those of the array: one for each turn of an innermost loop in array.cl, with no stall."""
    if step.action not in (Action.FORWARD, Action.BACKWARD, Action.GRADIENT):
        return samples * max(16, step.outer.size), 0
    grid, other = (step.inner, step.outer) if step.action == Action.BACKWARD else (step.outer, step.inner)
    height, tiles = samples * grid.height * grid.width, step.window**2 * other.vectors
    if step.action == Action.GRADIENT:
        height, tiles = 16 * tiles, math.ceil(height / 16)
    loads = 16 + 16 * math.ceil(height / 16)
    return grid.vectors * (2 * height + tiles * (loads + height)), grid.vectors * tiles * height

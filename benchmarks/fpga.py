"""FPGAs without a board: the scheduler's affinity in the simulator, and estimates from the kernels' design."""

import math

import numpy as np

from benchmarks import common
from tests.webapp.scheduling import factories
from triga.core.spaces import Spaces
from triga.kernels.algorithms.registry import BUILT_IN_ALGORITHMS
from triga.kernels.config import AgentConfig
from triga.kernels.fpga import programs
from triga.kernels.fpga.design import GRADIENT_DEPTH, Maxima
from triga.kernels.fpga.instructions import Instruction, Opcode
from triga.kernels.fpga.layout import WeightLayout
from triga.webapp.scheduling.fair_share.scheduler import schedule_fair_share
from triga.webapp.scheduling.fair_share.simulator import simulate
from triga.workers.daemon.profiling.update_benchmark import benchmark_config

SEEDS, RUNS, BOARDS = 10, 600, 3
_PONG = Spaces(
    observations="",
    features=4 * 84 * 84,
    pixels=True,
    image_shape=(4, 84, 84),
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
                hosts, tasks = factories.mix_for_boards(seed, RUNS, BOARDS, load, has_affinity)
                history = simulate(schedule_fair_share, hosts, factories.PROJECTS, tasks)
                starts = {stay.allocation.run: stay.start for stay in reversed(history.spans)}
                waits = [starts[task.job.run] - task.arrival for task in tasks]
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
    pong = (
        BUILT_IN_ALGORITHMS["a3c"]
        .settings.model_validate({"cnn": "small", "n_envs": 1, "n_steps": 5})
        .config(_PONG, 1000, 0)
    )
    cases = {
        f"{name}, width {width}, batch {batch}": benchmark_config(name, width, batch) for name, width, batch in _SHAPES
    }
    print("| Estimated cycles | One inference | One update | The array is busy |")
    for name, config in (cases | {"a3c, 84 by 84 pixels, batch 5": pong}).items():
        print(f"| {name} | {_row(config)} |")
    return True


_SHAPES = [("dqn", 64, 32), ("dqn", 256, 256), ("ddpg", 256, 256), ("sac", 256, 256)]


def _row(config: AgentConfig) -> str:
    layout = WeightLayout(config)
    inference = sum(_cycles(step, 1)[0] for step in programs.inference_program(config, layout, 1).instructions)
    steps = [step for phase in programs.training_program(config, layout).phases for step in phase]
    update, busy = np.sum([_cycles(step, config.batch_size) for step in steps], 0)
    update += layout.size  # the optimiser's step; it takes the gradient in while that is found
    return f"{inference:,} | {update:,} | {busy / update:.0%}"


def _cycles(step: Instruction, samples: int) -> tuple[int, int]:
    """All, and those of the array: one for each turn of an innermost loop in array.cl, with no stall."""
    if step.opcode not in (Opcode.FORWARD, Opcode.BACKWARD, Opcode.GRADIENT):
        return samples * max(16, step.output_grid.size), 0
    grid, other = (
        (step.input_grid, step.output_grid) if step.opcode == Opcode.BACKWARD else (step.output_grid, step.input_grid)
    )
    height, tiles = samples * grid.height * grid.width, step.window**2 * other.vectors
    if step.opcode == Opcode.GRADIENT:
        height, tiles = 16 * tiles, math.ceil(height / 16)
    loads = 16 + 16 * math.ceil(height / 16)
    return grid.vectors * (2 * height + tiles * (loads + height)), grid.vectors * tiles * height

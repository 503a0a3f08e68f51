"""Estimates the FPGA kernels' on-chip memory and cycles from their design, without a board."""

import math
from typing import NamedTuple

from triga.core.spaces import Spaces
from triga.kernels.algorithms.registry import BUILT_IN_ALGORITHMS
from triga.kernels.config import AgentConfig
from triga.kernels.fpga import programs
from triga.kernels.fpga.design import GRADIENT_DEPTH, Maxima
from triga.kernels.fpga.instructions import Instruction, Opcode
from triga.kernels.fpga.layout import WeightLayout
from triga.workers.daemon.profiling.update_benchmark import benchmark_config

_SHAPES = [("dqn", 64, 32), ("dqn", 256, 256), ("ddpg", 256, 256), ("sac", 256, 256)]  # algorithm, width, batch
_PONG = Spaces(
    observations="",
    features=4 * 84 * 84,
    pixels=True,
    image_shape=(4, 84, 84),
    actions="",
    action_kind="Discrete",
    choices=(6,),
)


class Cycles(NamedTuple):
    total: int
    array_busy: int


def run() -> bool:
    maxima = Maxima()
    sums, squares = 64 * (maxima.inputs + 1), 2 * 1024
    memory = {
        "inference unit": sums + squares,
        "training unit": sums + squares + 8 * maxima.batch + 8 * maxima.outputs,
        "channels": 64 * GRADIENT_DEPTH + 4 * maxima.batch,
        "replay manager": 4 * maxima.batch,
    }
    print("\nEstimated from the design, with the default maxima. On-chip KiB:")
    print("  " + ", ".join(f"{name} {size / 1024:.0f}" for name, size in memory.items()))
    configs = {
        f"{name}, width {width}, batch {batch}": benchmark_config(name, width, batch) for name, width, batch in _SHAPES
    }
    a3c = BUILT_IN_ALGORITHMS["a3c"].settings.model_validate({"cnn": "small", "n_envs": 1, "n_steps": 5})
    configs["a3c, 84 by 84 pixels, batch 5"] = a3c.config(_PONG, 1000, 0)
    print("| Estimated cycles | One inference | One update | The array is busy |")
    for title, config in configs.items():
        print(f"| {title} | {_format_cells(config)} |")
    return True


def _format_cells(config: AgentConfig) -> str:
    layout = WeightLayout(config)
    inference_program = programs.inference_program(config, layout, 1)
    inference = sum(_count_cycles(instruction, 1).total for instruction in inference_program.instructions)
    update = layout.size  # These are the optimiser's cycles. It receives the gradient while that is computed.
    array_busy = 0
    for phase in programs.training_program(config, layout).phases:
        for instruction in phase:
            cycles = _count_cycles(instruction, config.batch_size)
            update += cycles.total
            array_busy += cycles.array_busy
    return f"{inference:,} | {update:,} | {array_busy / update:.0%}"


def _count_cycles(instruction: Instruction, samples: int) -> Cycles:
    """Counts one cycle for each iteration of an innermost loop in array.cl, and assumes no stalls."""
    if instruction.opcode not in (Opcode.FORWARD, Opcode.BACKWARD, Opcode.GRADIENT):
        return Cycles(samples * max(16, instruction.output_grid.size), array_busy=0)
    if instruction.opcode == Opcode.BACKWARD:
        target, source = instruction.input_grid, instruction.output_grid
    else:
        target, source = instruction.output_grid, instruction.input_grid
    height = samples * target.height * target.width
    tiles = instruction.window**2 * source.vectors
    if instruction.opcode == Opcode.GRADIENT:
        height, tiles = 16 * tiles, math.ceil(height / 16)
    loads = 16 + 16 * math.ceil(height / 16)
    return Cycles(target.vectors * (2 * height + tiles * (loads + height)), array_busy=target.vectors * tiles * height)

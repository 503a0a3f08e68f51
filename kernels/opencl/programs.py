"""The sources and build options of an agent's kernel."""

import math
from dataclasses import dataclass, field

import numpy as np

from triga.kernels.compiler import settings
from triga.kernels.compiler.compiled import CompiledAgent
from triga.kernels.config import ActionNoise, AgentConfig, CompiledEnv, OffPolicyConfig, OnPolicyConfig
from triga.kernels.interfaces import Floats
from triga.kernels.schedules import MAX_POINTS, Point, Schedule
from triga.kernels.sources import GeneratedSource, Source

_BEFORE_GENERATED_CODE = (
    "opencl/blocks/elementwise.cl",
    "opencl/blocks/threads.cl",
    "opencl/blocks/matmul.cl",
    "opencl/blocks/wide_gradient.cl",
    "opencl/blocks/dense.cl",
    "opencl/blocks/sorting.cl",
    "opencl/blocks/optimisers.cl",
    "opencl/agent/memory.cl",
    "opencl/agent/context.cl",
    "opencl/agent/schedules.cl",
)
SCHEDULE_TABLE_SHAPE = (8, 2 + MAX_POINTS * len(Point._fields))  # of `schedules` in memory.cl


@dataclass(frozen=True, kw_only=True)
class KernelProgram:
    """A kernel's program, or a part of one. Parts are joined in order with `+`."""

    sources: tuple[Source, ...] = ()
    constants: dict[str, int] = field(default_factory=dict)  # preprocessor defines
    settings: dict[str, float] = field(default_factory=dict)  # read at run time, so changing one compiles nothing
    schedules: dict[str, Schedule] = field(default_factory=dict)  # by the setting that each one changes

    def __add__(self, other: "KernelProgram") -> "KernelProgram":
        return KernelProgram(
            sources=self.sources + other.sources,
            constants=self.constants | other.constants,
            settings=self.settings | other.settings,
            schedules=self.schedules | other.schedules,
        )

    def schedule_table(self) -> Floats:
        """Leaves the constants out, so that the kernel never writes those settings and the host may."""
        table = np.zeros(SCHEDULE_TABLE_SHAPE, np.float32)
        changing = {name: schedule.points for name, schedule in self.schedules.items() if not schedule.is_constant}
        for row, (name, points) in enumerate(changing.items()):
            values = [list(self.settings).index(name), len(points), *np.ravel(points)]
            table[row, : len(values)] = values
        return table


def fused_loop_program(config: AgentConfig, compiled: CompiledAgent, compiled_env: CompiledEnv | None) -> KernelProgram:
    clip_obs, clip_reward = config.normalisation
    program = _update_program(config, compiled) + KernelProgram(
        sources=(_transition_struct(config), "opencl/agent/normaliser.cl", "opencl/agent/acting.cl"),
        constants={
            "NORMALISES_OBSERVATIONS": bool(clip_obs),
            "NORMALISES_REWARDS": bool(clip_reward),
            "COMPILED_ENV": bool(compiled_env),
        },
        settings={
            "clip_obs": clip_obs or 0,
            "clip_reward": clip_reward or 0,
            "time_limit": compiled_env.time_limit if compiled_env else 0,
        },
    )
    if isinstance(config, OffPolicyConfig):
        program += _replay_program(config)
    elif isinstance(config, OnPolicyConfig):
        program += _rollout_program(config)
    if compiled_env:
        program += KernelProgram(sources=(f"opencl/envs/{compiled_env.source}.cl",))
    return program + KernelProgram(sources=("opencl/entry_points/fused_loop.cl",))


def network_service_program(config: AgentConfig, compiled: CompiledAgent) -> KernelProgram:
    return _update_program(config, compiled) + KernelProgram(
        sources=("opencl/entry_points/network_service.cl",), constants={"SNAPSHOTS": config.snapshots > 0}
    )


def external_loop_program(config: AgentConfig, compiled: CompiledAgent) -> KernelProgram:
    return _update_program(config, compiled) + KernelProgram(sources=("opencl/entry_points/external_loop.cl",))


def _update_program(config: AgentConfig, compiled: CompiledAgent) -> KernelProgram:
    """Returns the building blocks, the agent's generated code and its optimisers."""
    scan = ("opencl/agent/scan.cl",) if compiled.cell else ()
    return KernelProgram(
        sources=(
            *_BEFORE_GENERATED_CODE,
            *scan,
            GeneratedSource("agent.cl", compiled.source),
            "opencl/agent/update.cl",
        ),
        constants={"PARTIAL_BATCHES": config.partial_batches},
        settings=settings.run_time_settings(config) | {"slice_start": 0, "slice_size": config.batch_size},
        schedules=config.schedules,
    )


def _transition_struct(config: AgentConfig) -> GeneratedSource:
    members = []
    for name, (dtype, *_) in config.transition_dtype.fields.items():  # type: ignore[union-attr]
        assert dtype.base == "float32"
        members.append(f"float {name}[{math.prod(dtype.shape)}];" if dtype.shape else f"float {name};")
    return GeneratedSource("transition.cl", f"typedef struct {{ {' '.join(members)} }} Transition;\n")


def _replay_program(config: OffPolicyConfig) -> KernelProgram:
    """Returns the replay buffer and the action noise."""
    noise, priorities = config.noise or ActionNoise(0), config.priorities
    values = {"noise_scale": noise.scale, "noise_decay": noise.decay}
    if priorities:
        values |= {"priority_alpha": priorities.alpha, "priority_epsilon": priorities.epsilon}
        values["priority_beta"] = priorities.beta.first
    schedules = {"priority_beta": priorities.beta} if priorities else {}
    sources = ("opencl/blocks/sum_tree.cl", "opencl/agent/replay.cl")
    defines = {"N_STEPS": config.n_steps, "PRIORITIZED": bool(priorities), "EXTERNAL_BATCHES": config.external_batches}
    return KernelProgram(sources=sources, constants=defines, settings=values, schedules=schedules)


def _rollout_program(config: OnPolicyConfig) -> KernelProgram:
    return KernelProgram(
        sources=("opencl/agent/rollout.cl",),
        constants={"ROLLOUT": config.capacity},
        settings={"epochs": config.epochs, "normalize_advantage": config.normalize_advantage},
    )

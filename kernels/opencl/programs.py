"""The sources and build options of an agent's kernel."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from triga.kernels.algorithms import registry
from triga.kernels.algorithms.common.configs import ActorCriticConfig
from triga.kernels.config import ActionNoise, AgentConfig, CompiledEnv, LinearSchedule, OffPolicyConfig

FUSED_LOOP = "opencl/entry_points/fused_loop.cl"
_COMMON_SOURCES = (
    "opencl/blocks/threads.cl",
    "opencl/blocks/matmul.cl",
    "opencl/blocks/mlp.cl",
    "opencl/blocks/optimisers.cl",
    "opencl/agent/memory.cl",
    "opencl/agent/normaliser.cl",
    "opencl/agent/acting.cl",
)


@dataclass(frozen=True, kw_only=True)
class KernelProgram:
    """A kernel's program, or a part of one. Parts are joined in order with `+`."""

    sources: tuple[str, ...] = ()  # paths under kernels/
    constants: dict[str, int] = field(default_factory=dict)  # preprocessor defines
    settings: dict[str, float] = field(default_factory=dict)  # read at run time, so changing one compiles nothing
    statistics: tuple[str, ...] = ()  # each phase's gradient norm comes first

    def __add__(self, other: "KernelProgram") -> "KernelProgram":
        return KernelProgram(
            sources=self.sources + other.sources,
            constants=self.constants | other.constants,
            settings=self.settings | other.settings,
            statistics=self.statistics + other.statistics,
        )


@dataclass(frozen=True)
class OpenClImplementation:
    """What an algorithm's registry entry names for this back end."""

    program: Callable[[Any], KernelProgram]  # the algorithm's part of the kernel, from its config
    image_agent: Callable[[Any, Any], Any] | None = None  # creates an ImageAgent from a config and a Runtime


def program_for(config: AgentConfig, compiled_env: CompiledEnv | None, entry_point: str = FUSED_LOOP) -> KernelProgram:
    """Returns an agent's whole program: building blocks, algorithm, compiled environment and entry point."""
    clip_obs, clip_reward = config.normalisation
    program = KernelProgram(
        sources=_COMMON_SOURCES,
        constants={
            "NORMALISES_OBSERVATIONS": bool(clip_obs),
            "NORMALISES_REWARDS": bool(clip_reward),
            "COMPILED_ENV": bool(compiled_env),
            "PARTIAL_BATCHES": config.partial_batches,
        },
        settings={
            **schedule_settings("learning_rate", config.learning_rate),
            **{f"optimiser_{i}": value for i, value in enumerate(config.optimiser.kernel_values())},
            "gamma": config.gamma,
            "max_grad_norm": config.max_grad_norm,
            "clip_obs": clip_obs or 0,
            "clip_reward": clip_reward or 0,
            "time_limit": compiled_env.time_limit if compiled_env else 0,
            "slice_start": 0,
            "slice_size": config.batch_size,
        },
    )
    if config.sde:
        length, frequency = config.sde
        settings = {"sde_round_length": length, "sde_sample_freq": frequency, "mean_limit": config.mean_limit or 0}
        program += KernelProgram(sources=("opencl/agent/sde.cl",), settings=settings)
    implementation: OpenClImplementation = registry.load_implementation(config, "opencl")
    program += implementation.program(config)
    if compiled_env:
        program += KernelProgram(sources=(f"opencl/envs/{compiled_env.source}.cl",))
    return program + KernelProgram(sources=("opencl/agent/update.cl", entry_point))


def replay_program(config: OffPolicyConfig) -> KernelProgram:
    """Returns the part that off-policy algorithms share: the replay buffer and action noise."""
    noise, priorities = config.noise or ActionNoise(0), config.priorities
    settings = {"tau": config.tau, "noise_scale": noise.scale, "noise_decay": noise.decay}
    if priorities:
        settings |= {"alpha": priorities.alpha, "priority_epsilon": priorities.epsilon}
        settings |= schedule_settings("beta", priorities.beta)
    sources = ("opencl/blocks/sum_tree.cl", "opencl/agent/replay.cl")
    defines = {"N_STEPS": config.n_steps, "PRIORITIZED": bool(priorities), "EXTERNAL_BATCHES": config.external_batches}
    return KernelProgram(sources=sources, constants=defines, settings=settings)


def critics_program(config: OffPolicyConfig) -> KernelProgram:
    """Returns the replay buffer, and the Q networks for continuous actions."""
    return replay_program(config) + KernelProgram(
        sources=("opencl/agent/critics.cl",),
        statistics=("critic_grad_norm", "actor_grad_norm", "critic_loss", "q_mean", "actor_loss"),
    )


def actor_critic_program(config: ActorCriticConfig, objectives: KernelProgram) -> KernelProgram:
    """Returns the rollout buffer and the actor-critic loss, around an on-policy algorithm's objectives."""
    rollout = KernelProgram(
        sources=("opencl/agent/distributions.cl", "opencl/agent/rollout.cl"),
        constants={"ROLLOUT": config.capacity, "NEEDS_OLD_POLICY": config.needs_old_policy},
        settings={
            "gae_lambda": config.gae_lambda,
            "epochs": config.epochs,
            "normalize_advantage": config.normalize_advantage,
            "ent_coef": config.ent_coef,
            "vf_coef": config.vf_coef,
        },
        statistics=("grad_norm", "loss", "value_loss", "entropy_loss", "explained_variance", "std"),
    )
    return rollout + objectives + KernelProgram(sources=("opencl/agent/actor_critic.cl",))


def schedule_settings(name: str, schedule: LinearSchedule) -> dict[str, float]:
    """Returns the two settings that the kernel's SCHEDULED macro reads."""
    return {name: schedule.first, f"{name}_last": schedule.last}

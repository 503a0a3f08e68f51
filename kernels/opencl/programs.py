"""What each algorithm's kernel is built from. Settings are read at run time, so changing one compiles nothing."""

from typing import NamedTuple

from triga.kernels.algorithms.common.configs import ActorCriticConfig
from triga.kernels.algorithms.dqn.settings import DqnConfig
from triga.kernels.algorithms.ppo.settings import PpoConfig
from triga.kernels.algorithms.sac.settings import SacConfig
from triga.kernels.algorithms.td3.settings import Td3Config
from triga.kernels.config import ActionNoise, AgentConfig, CompiledEnv, LinearSchedule, OffPolicyConfig

_BLOCKS = ("threads.cl", "matmul.cl", "mlp.cl", "optimise.cl", "memory.cl", "normaliser.cl", "acting.cl")
_CRITIC_STATISTICS = ("critic_grad_norm", "actor_grad_norm", "critic_loss", "q_mean", "actor_loss")


class KernelProgram(NamedTuple):
    sources: tuple[str, ...]
    constants: dict[str, int]
    settings: dict[str, float]
    statistics: tuple[str, ...]  # each phase's gradient norm first


def program_for(config: AgentConfig, compiled_env: CompiledEnv | None, entry: str = "loop.cl") -> KernelProgram:
    if isinstance(config, OffPolicyConfig):
        own = _off_policy(config)
    else:
        assert isinstance(config, ActorCriticConfig)
        own = _on_policy(config)
    clip_obs, clip_reward = config.normalisation
    constants = {
        "NORMALISES_OBSERVATIONS": bool(clip_obs),
        "NORMALISES_REWARDS": bool(clip_reward),
        "NATIVE": bool(compiled_env),
        "PARTIAL": config.partial_batches,
    }
    settings = {
        **_scheduled("learning_rate", config.learning_rate),
        "epsilon": epsilon_of(config),
        "gamma": config.gamma,
        "max_grad_norm": config.max_grad_norm,
        "clip_obs": clip_obs or 0,
        "clip_reward": clip_reward or 0,
        "time_limit": compiled_env.time_limit if compiled_env else 0,
        "part_first": 0,
        "part_count": config.batch_size,
    }
    blocks = (*_BLOCKS, "sde.cl") if config.sde else _BLOCKS
    if config.sde:
        settings |= {
            "sde_round": config.sde.round_length,
            "sde_every": config.sde.sample_freq,
            "mean_limit": config.mean_limit or 0,
        }
    sources = (*blocks, *own.sources, *([f"envs/{compiled_env.source}.cl"] if compiled_env else []), "update.cl", entry)
    numbers = {name: int(value) for name, value in (constants | own.constants).items()}
    return KernelProgram(sources, numbers, settings | own.settings, own.statistics)


def epsilon_of(config: AgentConfig) -> float:
    """Its optimiser's."""
    return config.rms_prop_epsilon or 1e-5 if isinstance(config, ActorCriticConfig) else 1e-8


def _off_policy(config: OffPolicyConfig) -> KernelProgram:
    noise, priorities = config.noise or ActionNoise(0), config.priorities
    constants = {"N_STEPS": config.n_steps, "PRIORITIZED": bool(priorities), "RMS_PROP": False}
    constants["GIVEN"] = config.external_batches
    settings = {"tau": config.tau, "noise_scale": noise.scale, "noise_kept": noise.decay}
    if priorities:
        settings |= {"alpha": priorities.alpha, "priority_epsilon": priorities.epsilon}
        settings |= _scheduled("beta", priorities.beta)
    sources = ("sum_tree.cl", "replay.cl")

    if isinstance(config, DqnConfig):
        constants["DOUBLE_Q"] = config.double_q
        return KernelProgram((*sources, "dqn.cl"), constants, settings, ("grad_norm", "loss", "q_mean"))
    if isinstance(config, Td3Config):
        names = ("policy_delay", "target_policy_noise", "target_noise_clip")
        settings |= {name: getattr(config, name) for name in names}
        return KernelProgram((*sources, "critics.cl", "td3.cl"), constants, settings, _CRITIC_STATISTICS)
    assert isinstance(config, SacConfig)
    constants["LEARNS_ENTROPY"] = config.target_entropy is not None
    settings |= {name: getattr(config, name) or 0 for name in ("ent_coef", "target_entropy", "target_update_interval")}
    statistics = (*_CRITIC_STATISTICS, "entropy", "ent_coef", "ent_coef_loss")
    return KernelProgram((*sources, "critics.cl", "sac.cl"), constants, settings, statistics)


def _on_policy(config: ActorCriticConfig) -> KernelProgram:
    is_ppo = isinstance(config, PpoConfig)
    constants = {"ROLLOUT": config.capacity, "RMS_PROP": bool(config.rms_prop_epsilon), "NEEDS_OLD_POLICY": is_ppo}
    names = ("gae_lambda", "epochs", "normalize_advantage", "ent_coef", "vf_coef")
    settings = {name: getattr(config, name) for name in names}
    statistics: tuple[str, ...] = ("grad_norm", "loss", "value_loss", "entropy_loss", "explained_variance", "std")
    if isinstance(config, PpoConfig):
        settings |= {"target_kl": config.target_kl, **_scheduled("clip_range", config.clip_range)}
        settings |= _scheduled("clip_range_vf", config.clip_range_vf or LinearSchedule(0, 0))
        statistics += ("policy_gradient_loss", "approx_kl", "clip_fraction")
    else:
        statistics += ("policy_loss",)
    sources = ("policy.cl", "rollout.cl", "ppo.cl" if is_ppo else "a2c.cl", "actor_critic.cl")
    return KernelProgram(sources, constants, settings, statistics)


def _scheduled(name: str, schedule: LinearSchedule) -> dict[str, float]:
    return {name: schedule.first, f"{name}_last": schedule.last}

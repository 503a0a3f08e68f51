"""PPO on the OpenCL back end: the build options of ppo.cl."""

from triga.kernels.algorithms.ppo.settings import PpoConfig
from triga.kernels.config import LinearSchedule
from triga.kernels.opencl.image_agents import ActorCriticImageAgent
from triga.kernels.opencl.programs import KernelProgram, OpenClImplementation, actor_critic_program, schedule_settings


def _program(config: PpoConfig) -> KernelProgram:
    objectives = KernelProgram(
        sources=("algorithms/ppo/ppo.cl",),
        settings={
            "target_kl": config.target_kl,
            **schedule_settings("clip_range", config.clip_range),
            **schedule_settings("clip_range_vf", config.clip_range_vf or LinearSchedule(0, 0)),
        },
        statistics=("policy_gradient_loss", "approx_kl", "clip_fraction"),
    )
    return actor_critic_program(config, objectives)


OPENCL = OpenClImplementation(_program, ActorCriticImageAgent)

"""A2C on the OpenCL back end: the build options of a2c.cl."""

from triga.kernels.algorithms.a2c.settings import A2cConfig
from triga.kernels.opencl.image_agents import ActorCriticImageAgent
from triga.kernels.opencl.programs import KernelProgram, OpenClImplementation, actor_critic_program


def a2c_program(config: A2cConfig) -> KernelProgram:
    objectives = KernelProgram(sources=("algorithms/a2c/a2c.cl",), statistics=("policy_loss",))
    return actor_critic_program(config, objectives)


OPENCL = OpenClImplementation(a2c_program, ActorCriticImageAgent)

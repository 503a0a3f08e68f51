"""TD3 and DDPG on the OpenCL back end: the build options of td3.cl."""

from triga.kernels.algorithms.td3.settings import Td3Config
from triga.kernels.opencl.programs import KernelProgram, OpenClImplementation, critics_program


def _program(config: Td3Config) -> KernelProgram:
    return critics_program(config) + KernelProgram(
        sources=("algorithms/td3/td3.cl",),
        settings={
            "policy_delay": config.policy_delay,
            "target_policy_noise": config.target_policy_noise,
            "target_noise_clip": config.target_noise_clip,
        },
    )


IMPLEMENTATION = OpenClImplementation(_program)

"""TD3 and DDPG on the OpenCL back end: the build options of td3.cl."""

from triga.kernels.algorithms.td3.settings import Td3Config
from triga.kernels.opencl.programs import KernelProgram, OpenClImplementation, critics_program


def _program(config: Td3Config) -> KernelProgram:
    settings = {name: getattr(config, name) for name in ("policy_delay", "target_policy_noise", "target_noise_clip")}
    return critics_program(config) + KernelProgram(sources=("algorithms/td3/td3.cl",), settings=settings)


OPENCL = OpenClImplementation(_program)

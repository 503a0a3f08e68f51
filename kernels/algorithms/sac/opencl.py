"""SAC on the OpenCL back end: the build options of sac.cl."""

from triga.kernels.algorithms.sac.settings import SacConfig
from triga.kernels.opencl.programs import KernelProgram, OpenClImplementation, critics_program


def _program(config: SacConfig) -> KernelProgram:
    return critics_program(config) + KernelProgram(
        sources=("algorithms/sac/sac.cl",),
        constants={"LEARNS_ENTROPY": config.target_entropy is not None},
        settings={
            "ent_coef": config.ent_coef,
            "target_entropy": config.target_entropy or 0,
            "target_update_interval": config.target_update_interval,
        },
        statistics=("entropy", "ent_coef", "ent_coef_loss"),
    )


OPENCL = OpenClImplementation(_program)

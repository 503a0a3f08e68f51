"""Soft actor-critic, with a learnt entropy coefficient (Haarnoja et al., 2018)."""

from triga.kernels.algorithms.entry import Algorithm, AlgorithmTraits
from triga.kernels.algorithms.sac.settings import SacSettings

ALGORITHM = Algorithm(
    name="sac",
    settings=SacSettings,
    traits=AlgorithmTraits(is_on_policy=False, weights_family="sac"),
    implementations={
        "torch": "triga.kernels.algorithms.sac.agent:SacAgent",
        "opencl": "triga.kernels.algorithms.sac.opencl:IMPLEMENTATION",
        "fpga": "triga.kernels.algorithms.sac.fpga:IMPLEMENTATION",
    },
    fpga_service="sac",
)

"""Soft actor-critic, with a learnt entropy coefficient (Haarnoja et al., 2018)."""

from triga.kernels.algorithms.entry import Algorithm, AlgorithmTraits
from triga.kernels.algorithms.sac.settings import SacSettings

ALGORITHM = Algorithm(
    name="sac",
    settings=SacSettings,
    traits=AlgorithmTraits(is_on_policy=False, weights_family="sac"),
    implementations={"torch": "sac.agent:SacAgent", "fpga": "sac.fpga:FPGA"},
    opencl_image_agent="opencl.critics_image_agent:CriticsImageAgent",
    fpga_service="sac",
)

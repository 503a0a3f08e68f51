"""Asynchronous advantage actor-critic (Mnih et al., 2016), with one device that serves every agent."""

from triga.kernels.algorithms.a3c.settings import A3cSettings
from triga.kernels.algorithms.entry import Algorithm, AlgorithmTraits

ALGORITHM = Algorithm(
    name="a3c",
    settings=A3cSettings,
    traits=AlgorithmTraits(is_on_policy=True, weights_family="ppo", is_asynchronous=True),
    implementations={"torch": "a3c.agent:A3cAgent", "fpga": "a3c.fpga:FPGA"},
    opencl_image_agent="algorithms.a3c.opencl:A3cImageAgent",
    fpga_service="a3c",
)

"""DDPG (Lillicrap et al., 2016). It is TD3 without TD3's three additions, so every back end runs TD3's code."""

from triga.kernels.algorithms import td3
from triga.kernels.algorithms.ddpg.settings import DdpgSettings
from triga.kernels.algorithms.entry import Algorithm, AlgorithmTraits

ALGORITHM = Algorithm(
    name="ddpg",
    settings=DdpgSettings,
    traits=AlgorithmTraits(is_on_policy=False, weights_family="td3"),
    implementations=td3.ALGORITHM.implementations,
    opencl_image_agent=td3.ALGORITHM.opencl_image_agent,
    fpga_service=td3.ALGORITHM.fpga_service,
)

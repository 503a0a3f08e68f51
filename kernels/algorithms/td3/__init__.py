"""TD3 (Fujimoto et al., 2018), which adds to DDPG a second critic, a delayed actor and noise in the target."""

from triga.kernels.algorithms.entry import Algorithm, AlgorithmTraits
from triga.kernels.algorithms.td3.settings import Td3Settings

ALGORITHM = Algorithm(
    name="td3",
    settings=Td3Settings,
    traits=AlgorithmTraits(is_on_policy=False, weights_family="td3"),
    implementations={"torch": "td3.agent:Td3Agent", "fpga": "td3.fpga:FPGA"},
    opencl_image_agent="opencl.critics_image_agent:CriticsImageAgent",
    fpga_service="ddpg",
)

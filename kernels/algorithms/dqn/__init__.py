"""DQN (Mnih et al., 2015), with double Q-learning (van Hasselt et al., 2016) as an option."""

from triga.kernels.algorithms.dqn.settings import DqnSettings
from triga.kernels.algorithms.entry import Algorithm, AlgorithmTraits

ALGORITHM = Algorithm(
    name="dqn",
    settings=DqnSettings,
    traits=AlgorithmTraits(is_on_policy=False, weights_family="dqn"),
    implementations={"torch": "dqn.agent:DqnAgent", "fpga": "dqn.fpga:FPGA"},
    opencl_image_agent="algorithms.dqn.opencl:DqnImageAgent",
    fpga_service="dqn",
)

"""DQN (Mnih et al., 2015), with double Q-learning (van Hasselt et al., 2016) as an option."""

from triga.kernels.algorithms.dqn.settings import DqnSettings
from triga.kernels.algorithms.entry import Algorithm, AlgorithmTraits

ALGORITHM = Algorithm(
    name="dqn",
    settings=DqnSettings,
    traits=AlgorithmTraits(is_on_policy=False, weights_family="dqn"),
    implementations={
        "torch": "triga.kernels.algorithms.dqn.agent:DqnAgent",
        "opencl": "triga.kernels.algorithms.dqn.opencl:IMPLEMENTATION",
        "fpga": "triga.kernels.algorithms.dqn.fpga:IMPLEMENTATION",
    },
    fpga_service="dqn",
)

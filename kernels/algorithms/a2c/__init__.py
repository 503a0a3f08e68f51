"""Advantage actor-critic, the synchronous form of A3C (Mnih et al., 2016)."""

from triga.kernels.algorithms.a2c.settings import A2cSettings
from triga.kernels.algorithms.entry import Algorithm, AlgorithmTraits

ALGORITHM = Algorithm(
    name="a2c",
    settings=A2cSettings,
    traits=AlgorithmTraits(is_on_policy=True, weights_family="ppo"),
    implementations={"torch": "a2c.agent:A2cAgent"},
    opencl_image_agent="opencl.image_agents:ActorCriticImageAgent",
)

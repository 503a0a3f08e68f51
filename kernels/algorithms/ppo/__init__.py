"""Proximal policy optimisation, with the clipped objective (Schulman et al., 2017)."""

from triga.kernels.algorithms.entry import Algorithm, AlgorithmTraits
from triga.kernels.algorithms.ppo.settings import PpoSettings

ALGORITHM = Algorithm(
    name="ppo",
    settings=PpoSettings,
    traits=AlgorithmTraits(is_on_policy=True, weights_family="ppo"),
    implementations={"torch": "ppo.agent:PpoAgent"},
    opencl_image_agent="opencl.image_agents:ActorCriticImageAgent",
)

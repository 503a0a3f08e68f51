"""Recurrent PPO, with an LSTM or a GRU between the observation and the dense networks, as in sb3-contrib."""

from triga.kernels.algorithms.entry import Algorithm, AlgorithmTraits
from triga.kernels.algorithms.ppo_lstm.settings import RecurrentPpoSettings

ALGORITHM = Algorithm(
    name="ppo_lstm",
    settings=RecurrentPpoSettings,
    traits=AlgorithmTraits(is_on_policy=True, weights_family="ppo_lstm"),
    implementations={"torch": "ppo_lstm.agent:RecurrentPpoAgent"},
    opencl_image_agent="algorithms.ppo_lstm.opencl:RecurrentImageAgent",
)

"""Recurrent PPO for images on OpenCL: convolutional networks in front of its generated kernel."""

from triga.kernels import acting
from triga.kernels.algorithms.ppo_lstm.settings import RecurrentPpoConfig
from triga.kernels.interfaces import Floats
from triga.kernels.opencl.image_agents import ActorCriticImageAgent
from triga.kernels.opencl.runtime import Runtime
from triga.kernels.replay.recurrent_agent import RecurrentRolloutAgent
from triga.kernels.transitions import Transitions


class RecurrentImageAgent(RecurrentRolloutAgent, ActorCriticImageAgent):
    def __init__(self, config: RecurrentPpoConfig, runtime: Runtime) -> None:
        ActorCriticImageAgent.__init__(self, config, runtime)
        RecurrentRolloutAgent.__init__(self, config)

    def sample_with_states(self, observations: Floats, states: Floats, step: int) -> tuple[Floats, Floats]:
        self._last_outputs, next_states = self._forward_with_states(observations, states)
        return acting.sample(self.config, self._last_outputs, observations, step), next_states

    def _forward_stored(self, steps: Transitions, prefix: str) -> Floats:
        return self._forward_with_states(steps[f"{prefix}observations"], steps[f"{prefix}states"])[0]

    def _forward_with_states(self, observations: Floats, states: Floats) -> tuple[Floats, Floats]:
        return self._heads.forward_with_states(self._cnn.forward(observations, self._online), states)

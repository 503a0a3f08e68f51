"""DQN's agent for images on the OpenCL back end."""

import numpy as np

from triga.kernels import acting, networks
from triga.kernels.algorithms.dqn.settings import DqnConfig
from triga.kernels.interfaces import Batch, Floats
from triga.kernels.opencl.image_agents import ImageAgent
from triga.kernels.opencl.runtime import Runtime
from triga.kernels.replay.agents import ReplayBufferAgent


class DqnImageAgent(ImageAgent, ReplayBufferAgent[DqnConfig]):
    def __init__(self, config: DqnConfig, runtime: Runtime) -> None:
        ReplayBufferAgent.__init__(self, config)
        ImageAgent.__init__(self, config, runtime)

    def choose(self, observations: Floats, step: int) -> Floats:
        return acting.greedy(self.config, self.forward_pass(observations), observations)

    def td_errors(self, count: int) -> Floats:
        return self._heads.td_errors(count)

    def _compute_gradients(self, phase: int, batch: Batch, progress: float, first: int) -> None:
        config = self.config
        next_features = self._extract_features(batch.next_observations, self._cnn.copies[networks.TARGET])
        if config.double_q:
            greedy_mask = (self.choose(batch.next_observations, 0) == np.arange(config.choices[0])).astype(np.float32)
            next_features = np.hstack((next_features[:, : config.inputs], greedy_mask))
        features = np.zeros_like(next_features)
        features[:, : config.inputs] = self._cnn.forward(batch.observations, self._online)
        heads_batch = batch._replace(observations=features, next_observations=next_features)
        self._backward(heads_batch, self._online, progress, first=first)

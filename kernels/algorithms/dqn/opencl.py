"""DQN on the OpenCL back end: the build options of dqn.cl, and the agent for images."""

from dataclasses import replace

import numpy as np

from triga.kernels import acting, networks
from triga.kernels.algorithms.dqn.settings import DqnConfig
from triga.kernels.interfaces import Batch, Floats
from triga.kernels.opencl.image_agents import ImageAgent
from triga.kernels.opencl.programs import KernelProgram, OpenClImplementation, replay_program
from triga.kernels.opencl.runtime import Runtime
from triga.kernels.replay.agents import ReplayBufferAgent


def _program(config: DqnConfig) -> KernelProgram:
    return replay_program(config) + KernelProgram(
        sources=("algorithms/dqn/dqn.cl",),
        constants={"DOUBLE_Q": config.double_q},
        statistics=("grad_norm", "loss", "q_mean"),
    )


class DqnImageAgent(ImageAgent, ReplayBufferAgent[DqnConfig]):
    """For double Q-learning, the heads get an action mask that allows only the online network's greedy action."""

    def __init__(self, config: DqnConfig, runtime: Runtime) -> None:
        ReplayBufferAgent.__init__(self, config)
        masked = config.masked or config.double_q
        heads = replace(config, double_q=False, masked=masked, priorities=None, n_steps=1, external_batches=False)
        ImageAgent.__init__(self, config, heads, runtime)

    def choose(self, observations: Floats, step: int) -> Floats:
        return acting.greedy(self.config, self.forward_pass(observations), observations)

    def td_errors(self, count: int) -> Floats:
        return self._heads.td_errors(count)

    def update_target(self) -> None:
        self._heads.update_target()
        self._cnn.update_target(self.config.tau)

    def _compute_gradients(self, batch: Batch, progress: float) -> None:
        config = self.config
        next_features = self._extract_features(batch.next_observations, self._cnn.copies[networks.TARGET])
        if config.double_q:
            greedy_mask = (self.choose(batch.next_observations, 0) == np.arange(config.choices[0])).astype(np.float32)
            next_features = np.hstack((next_features[:, : config.inputs], greedy_mask))
        features = np.zeros_like(next_features)
        features[:, : config.inputs] = self._cnn.forward(batch.observations, self._online)
        self._backward(batch._replace(observations=features, next_observations=next_features), self._online, progress)


OPENCL = OpenClImplementation(_program, DqnImageAgent)

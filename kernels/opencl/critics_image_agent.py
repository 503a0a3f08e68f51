"""The OpenCL agent for images of every algorithm that has an actor and Q networks, such as SAC and TD3."""

import numpy as np

from triga.kernels import acting, networks
from triga.kernels.algorithms.common.configs import CRITIC_PHASE, CriticsConfig
from triga.kernels.config import CRITIC_FEATURES, FEATURES
from triga.kernels.interfaces import Batch, Floats
from triga.kernels.opencl.image_agents import ImageAgent
from triga.kernels.opencl.runtime import Runtime
from triga.kernels.replay.agents import ReplayBufferAgent


class CriticsImageAgent(ImageAgent, ReplayBufferAgent[CriticsConfig]):
    """An observation of the heads is the actor's features and then the critics'. Those that no loss reads are zero.

    The critics' loss reads their own features of the observations, and both kinds of the next observations, which come
    from an encoder's target copy if it has one. The actor's loss reads both kinds of the observations.
    """

    def __init__(self, config: CriticsConfig, runtime: Runtime) -> None:
        ReplayBufferAgent.__init__(self, config)
        ImageAgent.__init__(self, config, runtime)
        self._columns = {FEATURES: slice(0, config.inputs), CRITIC_FEATURES: slice(config.inputs, None)}

    def choose(self, observations: Floats, step: int) -> Floats:
        outputs = self._heads.forward_with_snapshots(0, self._features(observations, FEATURES))
        if outputs.shape[1] > self.config.dimensions:  # The actor also gives log standard deviations.
            return acting.sample_squashed(self.config, outputs, step)
        return acting.greedy(self.config, outputs, observations)

    def td_errors(self, count: int) -> Floats:
        return self._heads.td_errors(count)

    def _compute_gradients(self, phase: int, batch: Batch, progress: float, first: int) -> None:
        if phase == CRITIC_PHASE:
            next_features = self._features(batch.next_observations, FEATURES, CRITIC_FEATURES, uses_targets=True)
            trained, features = CRITIC_FEATURES, self._features(batch.observations, CRITIC_FEATURES)
        else:
            trained, features = FEATURES, self._features(batch.observations, FEATURES, CRITIC_FEATURES)
            next_features = np.zeros_like(features)
        heads_batch = batch._replace(observations=features, next_observations=next_features)
        self._heads.compute_gradients(heads_batch, progress, phase=phase, first=first)
        encoder, columns = self._encoders[trained], self._columns[trained]
        feature_gradients = self._heads.input_gradients(len(features))
        encoder.backward(features[:, columns], feature_gradients[:, columns], encoder.copies[networks.ONLINE])

    def _features(self, observations: Floats, *names: str, uses_targets: bool = False) -> Floats:
        features = np.zeros((len(observations), 2 * self.config.inputs), np.float32)
        for name in names:
            copy = networks.TARGET if uses_targets and name in self._targets else networks.ONLINE
            encoder = self._encoders[name]
            features[:, self._columns[name]] = encoder.forward(observations, encoder.copies[copy])
        return features

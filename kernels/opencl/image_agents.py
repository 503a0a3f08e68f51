"""Agents for image observations: a convolutional network in front of the algorithm's generated kernel."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from triga.kernels import networks
from triga.kernels.algorithms import registry
from triga.kernels.algorithms.common.configs import ActorCriticConfig
from triga.kernels.config import FEATURES, AgentConfig
from triga.kernels.interfaces import Floats, Minibatch, StateDict
from triga.kernels.opencl.cnn import CnnKernels, CnnWeights
from triga.kernels.opencl.network_service import NetworkService
from triga.kernels.opencl.runtime import Runtime
from triga.kernels.replay.agents import BufferAgent, RolloutBufferAgent

_FLOPS_AT_ONCE = 5e9


class ImageAgent(BufferAgent):
    """A convolutional network and the dense networks that follow it, the heads. Its buffer is in host memory."""

    def __init__(self, config: AgentConfig, runtime: Runtime) -> None:
        assert config.cnn
        self.updates_at_once = max(1, int(_FLOPS_AT_ONCE / config.update_flops))
        self._config, self._runtime = config, runtime
        self._heads = NetworkService(config, runtime)
        self._cnn = CnnKernels(config.cnn, runtime, max(config.batch_size, config.envs))
        self._online = self._cnn.copies[networks.ONLINE]
        self._copies = [copy for copy in networks.COPIES if copy != networks.TARGET or config.targets]
        self._host_statistics: dict[str, list[float]] = {}
        self.load_state(config.initial_state() | self.normaliser.state())

    @abstractmethod
    def _compute_gradients(self, batch: Any, progress: float) -> None:
        """Leaves the gradients of the heads and of the convolutional network on the device."""

    @property
    def updates(self) -> int:
        return self._heads.updates

    def update(self, batch: Any, progress: float) -> bool:
        self._compute_gradients(batch, progress)
        if not self._heads.has_loss:
            return False
        self._optimiser_step(progress)
        return True

    def gradients(self, phase: int, batch: Any, progress: float, first: int = 0) -> Mapping[str, Any]:
        self._compute_gradients(batch, progress)
        if not self._heads.has_loss:
            return {}
        return self._heads.gradient_state() | networks.with_prefix(FEATURES, self._cnn.read(self._cnn.gradient))

    def apply(self, phase: int, gradients: Mapping[str, Any], progress: float) -> None:
        self._heads.load_gradients(gradients)
        self._cnn.write(self._cnn.gradient, networks.under_prefix(FEATURES, dict(gradients)))
        self._optimiser_step(progress)

    def update_target(self) -> None:
        """Does nothing, unless a subclass has target networks."""

    def finish(self) -> None:
        self._runtime.queue.finish()

    def record(self, **statistics: float) -> None:
        for name, value in statistics.items():
            self._host_statistics.setdefault(name, []).append(value)

    def take_statistics(self) -> dict[str, float]:
        means = {name: sum(values) / len(values) for name, values in self._host_statistics.items()}
        self._host_statistics = {}
        return self._heads.take_statistics() | means

    def state(self) -> StateDict:
        state = self._heads.state() | self.normaliser.state()
        for copy in self._copies:
            state |= networks.with_prefix(f"{copy}.{FEATURES}", self._cnn.read(self._cnn.copies[copy]))
        return state

    def load_state(self, state: StateDict) -> None:
        self._heads.load_state(state)
        self.normaliser.load_state(state)
        for copy in self._copies:
            self._cnn.write(self._cnn.copies[copy], networks.under_prefix(f"{copy}.{FEATURES}", state))

    def policy(self) -> StateDict:
        return self._heads.policy() | networks.with_prefix(FEATURES, self._cnn.read(self._online))

    def load_policy(self, state: StateDict) -> None:
        self._heads.load_policy(state)
        self._cnn.write(self._online, networks.under_prefix(FEATURES, state))

    def forward_pass(self, observations: Floats) -> Floats:
        return self._heads.forward_with_snapshots(0, self._cnn.forward(observations, self._online))

    def _extract_features(self, observations: Floats, weights: CnnWeights) -> Floats:
        """Returns the heads' observations: the convolutional features, and then any action mask."""
        return np.hstack((self._cnn.forward(observations, weights), observations[:, self._config.features :]))

    def _backward(self, batch: Any, weights: CnnWeights, progress: float, snapshot: int = 0) -> None:
        """Computes all gradients. The batch's observations must be the features of the latest forward pass."""
        self._heads.compute_gradients(batch, progress, snapshot)
        feature_gradients = self._heads.input_gradients(len(batch.observations))
        relu_mask = batch.observations[:, : self._config.inputs] > 0
        self._cnn.backward(feature_gradients * relu_mask, weights)

    def _optimiser_step(self, progress: float) -> None:
        config = self._config
        clip_scale = self._heads.optimiser_step(self._cnn.squared_gradient_norm(), progress)
        rate = config.learning_rate.at(progress)
        self._cnn.optimiser_step(config.optimiser, clip_scale, rate, self.updates)


class ActorCriticImageAgent(ImageAgent, RolloutBufferAgent[ActorCriticConfig]):
    def __init__(self, config: ActorCriticConfig, runtime: Runtime) -> None:
        RolloutBufferAgent.__init__(self, config)
        ImageAgent.__init__(self, config, runtime)

    def _compute_gradients(self, batch: Minibatch, progress: float) -> None:
        features = self._extract_features(batch.observations, self._online)
        self._backward(batch._replace(observations=features), self._online, progress)


def create_image_agent(config: AgentConfig, runtime: Runtime) -> ImageAgent:
    agent: ImageAgent = registry.load_image_agent(config)(config, runtime)
    return agent

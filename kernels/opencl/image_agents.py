"""Agents for image observations: convolutional networks in front of the algorithm's generated kernel."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from triga.kernels import networks
from triga.kernels.algorithms import registry
from triga.kernels.algorithms.common.configs import ActorCriticConfig
from triga.kernels.config import FEATURES, AgentConfig, OffPolicyConfig
from triga.kernels.interfaces import Floats, Minibatch, StateDict
from triga.kernels.opencl.encoder import EncoderKernels, EncoderWeights
from triga.kernels.opencl.network_service import NetworkService
from triga.kernels.opencl.runtime import Runtime
from triga.kernels.replay.agents import BufferAgent, RolloutBufferAgent

_FLOPS_AT_ONCE = 5e9


class ImageAgent(BufferAgent):
    """An encoder for each phase, and the dense networks that follow, the heads. Its buffer is in host memory."""

    def __init__(self, config: AgentConfig, runtime: Runtime) -> None:
        self.updates_at_once = max(1, int(_FLOPS_AT_ONCE / config.update_flops))
        self._config, self._runtime = config, runtime
        self._heads = NetworkService(config, runtime)
        samples = max(config.batch_size, config.envs)
        self._encoders = {name: EncoderKernels(shape, runtime, samples) for name, shape in config.encoders.items()}
        self._encoder_names = list(self._encoders)  # by phase
        self._targets = [name for name in self._encoders if name in config.targets]
        self._cnn = self._encoders[FEATURES]  # the actor's
        self._online = self._cnn.copies[networks.ONLINE]
        self._host_statistics: dict[str, list[float]] = {}
        self.load_state(config.initial_state() | self.normaliser.state())

    @abstractmethod
    def _compute_gradients(self, phase: int, batch: Any, progress: float, first: int) -> None:
        """Leaves the gradients of the phase's heads and encoder on the device."""

    @property
    def updates(self) -> int:
        return self._heads.updates

    def update(self, batch: Any, progress: float) -> bool:
        updates_before = self.updates
        for phase in range(self._heads.phase_count):
            if self._has_gradients(phase, batch, progress, first=0):
                self._optimiser_step(progress, phase)
        return self.updates > updates_before

    def gradients(self, phase: int, batch: Any, progress: float, first: int = 0) -> Mapping[str, Any]:
        if not self._has_gradients(phase, batch, progress, first):
            return {}
        name = self._encoder_names[phase]
        encoder = self._encoders[name]
        return self._heads.gradient_state(phase) | networks.with_prefix(name, encoder.read(encoder.gradient))

    def apply(self, phase: int, gradients: Mapping[str, Any], progress: float) -> None:
        name = self._encoder_names[phase]
        encoder = self._encoders[name]
        self._heads.load_gradients(gradients)
        encoder.write(encoder.gradient, networks.under_prefix(name, dict(gradients)))
        self._optimiser_step(progress, phase)

    def update_target(self) -> None:
        self._heads.update_target()
        self._update_encoder_targets()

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
        for prefix, encoder, weights in self._saved_weights():
            state |= networks.with_prefix(prefix, encoder.read(weights))
        return state

    def load_state(self, state: StateDict) -> None:
        self._heads.load_state(state)
        self.normaliser.load_state(state)
        for prefix, encoder, weights in self._saved_weights():
            encoder.write(weights, networks.under_prefix(prefix, state))

    def policy(self) -> StateDict:
        return self._heads.policy() | networks.with_prefix(FEATURES, self._cnn.read(self._online))

    def load_policy(self, state: StateDict) -> None:
        self._heads.load_policy(state)
        self._cnn.write(self._online, networks.under_prefix(FEATURES, state))

    def forward_pass(self, observations: Floats) -> Floats:
        return self._heads.forward_with_snapshots(0, self._cnn.forward(observations, self._online))

    def _extract_features(self, observations: Floats, weights: EncoderWeights) -> Floats:
        """Returns the heads' observations: the encoder's outputs, and then any action mask."""
        return np.hstack((self._cnn.forward(observations, weights), observations[:, self._config.features :]))

    def _saved_weights(self) -> Iterator[tuple[str, EncoderKernels, EncoderWeights]]:
        """Yields each copy of each encoder, after its prefix in a state."""
        for name, encoder in self._encoders.items():
            for copy, weights in encoder.copies.items():
                if copy != networks.TARGET or name in self._targets:
                    yield f"{copy}.{name}", encoder, weights

    def _has_gradients(self, phase: int, batch: Any, progress: float, first: int) -> bool:
        """Computes them, if the phase is due and has a loss."""
        if not self._config.is_due(phase, self.updates):
            return False
        self._compute_gradients(phase, batch, progress, first)
        return self._heads.has_loss

    def _backward(
        self, batch: Any, weights: EncoderWeights, progress: float, snapshot: int = 0, first: int = 0
    ) -> None:
        """Computes all gradients. The batch's observations must be the features of the latest forward pass."""
        self._heads.compute_gradients(batch, progress, snapshot, first=first)
        self._cnn.backward(batch.observations, self._heads.input_gradients(len(batch.observations)), weights)

    def _optimiser_step(self, progress: float, phase: int = 0) -> None:
        config, encoder = self._config, self._encoders[self._encoder_names[phase]]
        clip_scale = self._heads.optimiser_step(phase, encoder.squared_gradient_norm(), progress)
        rate = config.learning_rate.at(progress)
        encoder.optimiser_step(config.optimiser, clip_scale, rate, self._heads.steps(phase))
        if config.moves_target_after(phase, self.updates):  # The heads' kernel has moved its own targets.
            self._update_encoder_targets()

    def _update_encoder_targets(self) -> None:
        for name in self._targets:
            assert isinstance(self._config, OffPolicyConfig)
            self._encoders[name].update_target(self._config.tau)


class ActorCriticImageAgent(ImageAgent, RolloutBufferAgent[ActorCriticConfig]):
    def __init__(self, config: ActorCriticConfig, runtime: Runtime) -> None:
        RolloutBufferAgent.__init__(self, config)
        ImageAgent.__init__(self, config, runtime)

    def _compute_gradients(self, phase: int, batch: Minibatch, progress: float, first: int) -> None:
        features = self._extract_features(batch.observations, self._online)
        self._backward(batch._replace(observations=features), self._online, progress, first=first)


def create_image_agent(config: AgentConfig, runtime: Runtime) -> ImageAgent:
    agent: ImageAgent = registry.load_image_agent(config)(config, runtime)
    return agent

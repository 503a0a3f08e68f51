"""Agents that see pictures: convolution.cl in front of the algorithm's own kernel, with experience on the host."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from triga.kernels import acting, networks
from triga.kernels.algorithms.a3c.settings import A3cConfig
from triga.kernels.algorithms.common.configs import ActorCriticConfig
from triga.kernels.algorithms.dqn.settings import DqnConfig
from triga.kernels.algorithms.ppo.settings import PpoConfig
from triga.kernels.config import FEATURES, AgentConfig
from triga.kernels.interfaces import Batch, Floats, Minibatch, StateDict
from triga.kernels.opencl.cnn import CnnKernels, Weights
from triga.kernels.opencl.network_service import NetworkService
from triga.kernels.opencl.programs import epsilon_of
from triga.kernels.opencl.runtime import Runtime
from triga.kernels.replay.agents import BufferAgent, ReplayBufferAgent, RolloutBufferAgent

_FLOPS_AT_ONCE = 5e9


class _Seeing(BufferAgent):
    def __init__(self, config: AgentConfig, heads: AgentConfig, runtime: Runtime) -> None:
        assert config.cnn
        self.updates_at_once = max(1, int(_FLOPS_AT_ONCE / config.update_flops))
        self._config, self._runtime = config, runtime
        self._heads = NetworkService(replace(heads, cnn=None, features=config.inputs), runtime, is_fed=True)
        self._cnn = CnnKernels(config.cnn, runtime, max(config.batch_size, config.envs))
        self._online = self._cnn.copies[networks.ONLINE]
        self._copies = [copy for copy in networks.COPIES if copy != networks.TARGET or config.targets]
        self._noted: dict[str, list[float]] = {}
        self.load_state(config.initial_state() | self.normaliser.state())

    def _find_gradients(self, batch: Any, progress: float) -> None:
        raise NotImplementedError

    @property
    def updates(self) -> int:
        return self._heads.updates

    def update(self, batch: Any, progress: float) -> bool:
        self._find_gradients(batch, progress)
        limit = self._config.target_kl if isinstance(self._config, PpoConfig) else math.inf
        if limit < math.inf and self._heads.tallied("approx_kl") > 1.5 * limit:
            return False
        self._take_step(progress)
        return True

    def gradients(self, phase: int, batch: Any, progress: float, first: int = 0) -> Mapping[str, Any]:
        self._find_gradients(batch, progress)
        return self._heads.gradient_state() | networks.with_prefix(FEATURES, self._cnn.read(self._cnn.gradient))

    def apply(self, phase: int, gradients: Mapping[str, Any], progress: float) -> None:
        self._heads.load_gradients(gradients)
        self._cnn.write(self._cnn.gradient, networks.under_prefix(FEATURES, dict(gradients)))
        self._take_step(progress)

    def update_target(self) -> None:
        pass  # an on-policy agent has none

    def finish(self) -> None:
        self._runtime.queue.finish()

    def record(self, **statistics: float) -> None:
        for name, value in statistics.items():
            self._noted.setdefault(name, []).append(value)

    def take_statistics(self) -> dict[str, float]:
        noted, self._noted = self._noted, {}
        return self._heads.take_statistics() | {name: sum(values) / len(values) for name, values in noted.items()}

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

    def _see(self, observations: Floats, weights: Weights) -> Floats:
        """The heads' observations: features, and then any mask."""
        return np.hstack((self._cnn.forward(observations, weights), observations[:, self._config.features :]))

    def _pass_back(self, batch: Any, weights: Weights, progress: float, snapshot: int = 0) -> None:
        """`batch` has the heads' observations, which were the last to be seen."""
        slopes = self._heads.find_gradients(batch, progress, snapshot)
        self._cnn.backward(slopes * (batch.observations[:, : self._config.inputs] > 0), weights)

    def _take_step(self, progress: float) -> None:
        config, scale = self._config, self._heads.take_step(self._cnn.squares(), progress)
        uses_rms_prop = isinstance(config, ActorCriticConfig) and bool(config.rms_prop_epsilon)
        self._cnn.take_step(uses_rms_prop, scale, config.learning_rate.at(progress), epsilon_of(config), self.updates)


class DqnImageAgent(_Seeing, ReplayBufferAgent[DqnConfig]):
    """For double Q-learning the heads are given a mask that allows only the online network's choice."""

    def __init__(self, config: DqnConfig, runtime: Runtime) -> None:
        ReplayBufferAgent.__init__(self, config)
        heads = replace(config, double_q=False, masked=config.masked or config.double_q, priorities=None, n_steps=1)
        _Seeing.__init__(self, config, replace(heads, external_batches=False), runtime)

    def choose(self, observations: Floats, step: int) -> Floats:
        return acting.greedy(self.config, self.forward_pass(observations), observations)

    def td_errors(self, count: int) -> Floats:
        return self._heads.errors(count)

    def update_target(self) -> None:
        self._heads.update_target()
        self._cnn.update_target(self.config.tau)

    def _find_gradients(self, batch: Batch, progress: float) -> None:
        config = self.config
        following = self._see(batch.next_observations, self._cnn.copies[networks.TARGET])
        if config.double_q:
            chosen = (self.choose(batch.next_observations, 0) == np.arange(config.choices[0])).astype(np.float32)
            following = np.hstack((following[:, : config.inputs], chosen))
        seen = np.zeros_like(following)
        seen[:, : config.inputs] = self._cnn.forward(batch.observations, self._online)
        self._pass_back(batch._replace(observations=seen, next_observations=following), self._online, progress)


class ActorCriticImageAgent(_Seeing, RolloutBufferAgent[ActorCriticConfig]):
    def __init__(self, config: ActorCriticConfig, runtime: Runtime) -> None:
        RolloutBufferAgent.__init__(self, config)
        _Seeing.__init__(self, config, config, runtime)

    def _find_gradients(self, batch: Minibatch, progress: float) -> None:
        seen = self._see(batch.observations, self._online)
        self._pass_back(batch._replace(observations=seen), self._online, progress)


class A3cImageAgent(ActorCriticImageAgent):
    def __init__(self, config: A3cConfig, runtime: Runtime) -> None:
        super().__init__(config, runtime)
        self._snapshots: dict[int, Weights] = {}

    def save_snapshot(self, snapshot: int) -> None:
        if snapshot not in self._snapshots:
            self._snapshots[snapshot] = self._cnn.new_weights()
        self._cnn.copy_online(self._snapshots[snapshot])
        self._heads.save_snapshot(snapshot)

    def forward_with_snapshots(self, snapshots: NDArray[np.int32], observations: Floats) -> Floats:
        features = np.empty((len(observations), self.config.inputs), np.float32)
        for snapshot in set(snapshots.tolist()):
            own = snapshots == snapshot
            features[own] = self._cnn.forward(observations[own], self._snapshots[snapshot])
        return self._heads.forward_with_snapshots(snapshots, features)

    def train_with_snapshot(self, snapshot: int, batch: Minibatch, progress: float) -> None:
        weights = self._snapshots[snapshot]
        self._pass_back(
            batch._replace(observations=self._see(batch.observations, weights)), weights, progress, snapshot
        )
        self._take_step(progress)


def create_image_agent(config: AgentConfig, runtime: Runtime) -> DqnImageAgent | ActorCriticImageAgent:
    if isinstance(config, DqnConfig):
        return DqnImageAgent(config, runtime)
    assert isinstance(config, ActorCriticConfig)
    return A3cImageAgent(config, runtime) if isinstance(config, A3cConfig) else ActorCriticImageAgent(config, runtime)

"""What the roles may ask of a back end."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]

# Unpadded arrays in torch's layout, so that one back end can load another's.
State: TypeAlias = dict[str, NDArray[Any]]


class Batch(NamedTuple):
    observations: Floats  # [batch, observation size]
    actions: Floats  # [batch, action size]; a discrete action is its index
    next_observations: Floats  # [batch, observation size]
    rewards: Floats  # [batch]
    discounts: Floats  # [batch]; zero where the episode terminated


class Learner(Protocol):
    """An algorithm's steps on one back end. It owns no loop."""

    def act(self, observation: Floats, step: int, exploration: float) -> int:
        """The action's index. Its random draws depend on the seed and `step` alone."""

    def gradients(self, batch: Batch) -> Mapping[str, Any]:
        """The loss's gradient for each parameter, before clipping."""

    def apply(self, gradients: Mapping[str, Any], learning_rate: float) -> None:
        """Clip the gradients and take one optimiser step."""

    def update_target(self) -> None: ...

    def take_statistics(self) -> dict[str, float]:
        """Means over the batches since the last call; empty if there were none."""

    def state(self) -> State: ...

    def load_state(self, state: State) -> None: ...


class Replay(Protocol):
    def insert(
        self, observation: Floats, action: int, next_observation: Floats, reward: float, discount: float
    ) -> None:
        """Copy one transition in, over the oldest one when full."""

    def replay_state(self) -> State: ...

    def load_replay_state(self, state: State) -> None: ...


class Agent(Learner, Replay, Protocol):
    """A learner and its replay on one device.

    `insert`, `update_target` and `learn` may be deferred, in order, until a call needs their result.
    That lets a kernel do all the work of one environment step in one launch.
    """

    def learn(self, updates: int, learning_rate: float) -> None:
        """Sample, compute gradients and apply them, `updates` times."""

    def finish(self) -> None:
        """Return once all deferred work is done."""

"""What the roles may ask of a back end."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]

# Unpadded arrays in torch's layout, so that one back end can load another's.
StateDict: TypeAlias = dict[str, NDArray[Any]]
EPISODES = "episodes"  # the prefix of a Player's environments in a checkpoint


# An observation is its features and then its action mask, if any. An action is one index for each choice, or
# one number for each dimension of a box. Batches hold arrays, or tensors inside a torch agent.


class Transitions(NamedTuple):
    """The columns of stored rows."""

    observations: Any  # [rows, observation size]
    actions: Any  # [rows, action size]
    next_observations: Any  # [rows, observation size]
    rewards: Any  # [rows]
    discounts: Any  # [rows]; zero where the episode terminated
    continues: Any  # [rows]; zero where it ended in any way


class Batch(NamedTuple):
    """A sample of a replay, normalised, and with n steps folded into one."""

    observations: Any
    actions: Any
    next_observations: Any
    rewards: Any
    discounts: Any
    weights: Any  # [batch]; importance weights, all 1 unless the replay is prioritized


class Minibatch(NamedTuple):
    """A part of a rollout."""

    observations: Any
    actions: Any
    advantages: Any  # [batch]
    returns: Any  # [batch]
    values: Any  # [batch]; as they were when it was played
    log_probabilities: Any  # [batch]; likewise


# What happens at each step of the environments. `progress` is the share of the run that is done after it.
STEP_PLAN_DTYPE = np.dtype([("updates_target", "u4"), ("updates", "u4"), ("exploration", "f4"), ("progress", "f4")])
StepPlan: TypeAlias = NDArray[np.void]


class Learner(Protocol):
    """An algorithm's steps on one back end. It owns no loop.

    An update is one phase for each optimiser, in order: the gradients of a loss, and then their application.
    """

    @property
    def updates(self) -> int: ...

    def act(self, observations: Floats, step: int, exploration: float) -> Floats:
        """An action for each environment, valid until the next call. `exploration` is the chance of a random one."""

    def gradients(self, phase: int, batch: Any, progress: float, first: int = 0) -> Mapping[str, Any]:
        """The loss's gradient for each of the phase's parameters, before clipping.

        For a part of a batch, `first` is its place there, so that each sample gets the noise that it would have had.
        """

    def apply(self, phase: int, gradients: Mapping[str, Any], progress: float) -> None:
        """Clip the gradients and take one optimiser step."""

    def update_target(self) -> None: ...

    def take_statistics(self) -> dict[str, float]:
        """Means since the last call."""

    def state(self) -> StateDict: ...

    def load_state(self, state: StateDict) -> None: ...


class SegmentStore(Protocol):
    """Where a large replay's older rows are saved, so that each is written once. See saved_replay.py."""

    @property
    def end(self) -> int:
        """The number that follows its newest row, or zero while it has none."""

    def extend(self, held: range, read: Callable[[range], StateDict]) -> int:
        """Save those of the `held` rows that are due. Returns the number of the first row that is left unsaved."""

    def blocks(self) -> Iterator[StateDict]:
        """The rows that come before those in the state that is being loaded, oldest first."""

    def discard(self) -> None:
        """The replay's rows no longer equal the saved ones, so all of them must be saved again."""


class Replay(Protocol):
    def insert(self, rows: Floats) -> None:
        """Copy in one transition of each environment, over the oldest ones when full."""

    def replay_state(self, segments: SegmentStore | None = None) -> StateDict:
        """Every row that `segments` does not take. A rollout is replaced in each round, so it uses none."""

    def load_replay_state(self, state: StateDict, segments: SegmentStore | None = None) -> None: ...


class Agent(Learner, Replay, Protocol):
    """A learner with its replay or rollout, on one device.

    `insert`, `update_target` and `learn` may be deferred, in order, until a call needs their result.
    That lets a kernel do all the work of one environment step in one launch.
    """

    updates_at_once: int  # about 50 ms of them, so that a long round still answers Stop

    def learn(self, updates: int, progress: float) -> None:
        """Sample, compute gradients and apply them, `updates` times."""

    def finish(self) -> None:
        """Return once all deferred work is done."""


class DistributedAgent(Agent, Protocol):
    """An agent that can be one role of a run whose other roles are elsewhere."""

    def policy(self) -> StateDict:
        """The weights that acting needs."""

    def load_policy(self, state: StateDict) -> None: ...

    def normaliser_state(self) -> StateDict: ...

    def load_normaliser(self, state: StateDict) -> None: ...

    def take_transitions(self) -> Floats:
        """What was inserted since the last call, as it was stored. That must not have passed the capacity."""

    def store_transitions(self, rows: Floats) -> None:
        """Many steps of another agent's rows, as they are: the normaliser neither watches nor scales them."""

    def learn_from(self, rows: Floats, progress: float) -> Floats:
        """Off-policy, with `given`: an update for each batch of raw rows, whose last column is their weight.

        Returns their TD errors.
        """

    def td_errors(self, count: int) -> Floats:
        """Off-policy: those of the last call of `gradients` for the first phase."""

    def next_minibatch(self) -> Minibatch:
        """On-policy: what the next update would have learnt from."""


class A3cServer(Protocol):
    """A3C's device. It has the shared weights, and numbered snapshots of them."""

    @property
    def updates(self) -> int: ...

    def save_snapshot(self, snapshot: int) -> None:
        """Copy the shared weights there."""

    def forward_with_snapshots(self, snapshots: NDArray[np.int32], observations: Floats) -> Floats:
        """For each observation, by its own snapshot: the actor's outputs, a box's log deviations, and the value."""

    def train_with_snapshot(self, snapshot: int, batch: Minibatch, progress: float) -> None:
        """Find the gradient at the snapshot, and apply it to the shared weights."""

    def take_statistics(self) -> dict[str, float]: ...

    def state(self) -> StateDict: ...

    def load_state(self, state: StateDict) -> None: ...


class CompiledEnvAgent(DistributedAgent, Protocol):
    """An agent whose environments are inside its kernel."""

    def reset(self, step: int) -> None: ...

    def episodes_state(self) -> StateDict:
        """The episodes that are under way."""

    def load_episodes_state(self, state: StateDict) -> None: ...

    def play(self, plan: StepPlan, step: int, episodes: int) -> tuple[int, list[list[float]]]:
        """Follow the plan, or less of it, and no further once `episodes` have ended.

        Returns how many of its entries were done, and the return and length of each episode that ended.
        """

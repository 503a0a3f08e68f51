"""The interfaces that each back end implements, and the data that passes through them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from triga.kernels.transitions import Transitions

Floats: TypeAlias = NDArray[np.float32]

# The arrays are unpadded and in torch's layout, so that one back end can load another's.
StateDict: TypeAlias = dict[str, NDArray[Any]]
EPISODES = "episodes"  # the prefix of the compiled environments' state in a checkpoint


# An agent's observation is flat: its features and then its action mask, if any. An action is one index for each
# discrete choice, or one number for each dimension of a Box. A batch holds arrays, or tensors inside a torch agent.


class Batch(NamedTuple):
    """A sample of a replay. It is normalised, and each n-step return is folded into one transition."""

    observations: Any
    actions: Any
    next_observations: Any
    rewards: Any
    discounts: Any
    weights: Any  # [batch]; importance weights, all 1 unless the replay is prioritized


class Minibatch(NamedTuple):
    """A sample of a rollout."""

    observations: Any
    actions: Any
    advantages: Any  # [batch]
    returns: Any  # [batch]
    values: Any  # [batch]; by the networks that collected the rollout
    log_probabilities: Any  # [batch]; by the networks that collected the rollout


class SequenceMinibatch(NamedTuple):
    """A Minibatch of a recurrent agent. Its samples are sequences of consecutive steps, one after another."""

    observations: Any
    actions: Any
    advantages: Any
    returns: Any
    values: Any
    log_probabilities: Any
    states: Any  # the recurrent state before each sample. Only that of a sequence's first sample is used
    starts: Any  # [batch]; 1 at each sequence's first sample, and otherwise 0


# A step plan has an entry for each step of the environments. `progress` is the fraction of the run done after it.
STEP_PLAN_DTYPE = np.dtype(
    [("should_update_target", "u4"), ("updates", "u4"), ("exploration", "f4"), ("progress", "f4")]
)
StepPlan: TypeAlias = NDArray[np.void]
MAX_PLANNED_UPDATES = 2**32 - 1  # in one entry


class Learner(Protocol):
    """An algorithm's acting and learning on one back end. The caller owns the loop.

    An update has one phase for each optimiser, in order. A phase computes the gradients of a loss and applies them.
    """

    @property
    def updates(self) -> int: ...

    def act(self, observations: Floats, step: int, exploration: float) -> Floats:
        """Returns an action for each environment, in an array that is valid until the next call.

        `exploration` is the probability of a random action.
        """

    def gradients(self, phase: int, batch: Any, progress: float, first: int = 0) -> Mapping[str, Any]:
        """Returns the loss's gradient for each of the phase's parameters, before clipping.

        For a part of a batch, `first` is its offset in the batch, so that each sample gets the same noise as there.
        """

    def apply(self, phase: int, gradients: Mapping[str, Any], progress: float) -> None:
        """Clips the gradients and takes one optimiser step."""

    def update_target(self) -> None: ...

    def take_statistics(self) -> dict[str, float]:
        """Returns the mean of each statistic since the last call."""

    def state(self) -> StateDict: ...

    def load_state(self, state: StateDict) -> None: ...


class SegmentStore(Protocol):
    """Saves a large replay's older transitions, so that each is written once. See replay/serialisation.py."""

    @property
    def end(self) -> int:
        """The number after that of the newest saved transition, or zero while there is none."""

    def extend(self, held: range, read: Callable[[range], StateDict]) -> int:
        """Saves those of the `held` transitions that are due. Returns the number of the first one left unsaved."""

    def blocks(self) -> Iterator[StateDict]:
        """Yields the transitions that come before those in the state that is being loaded, oldest first."""

    def discard(self) -> None:
        """Forgets the saved transitions, because the replay's no longer equal them. All are then saved again."""


class Replay(Protocol):
    def insert(self, transitions: Transitions) -> None:
        """Copies in one transition of each environment. When the buffer is full, they overwrite the oldest."""

    def replay_state(self, segments: SegmentStore | None = None) -> StateDict:
        """Returns the transitions that `segments` does not save. A rollout lasts one round, so it uses no segments."""

    def load_replay_state(self, state: StateDict, segments: SegmentStore | None = None) -> None: ...


class Agent(Learner, Replay, Protocol):
    """A learner with its replay or rollout, on one device.

    `insert`, `update_target` and `learn` may be deferred, in order, until a call needs their result.
    That lets a kernel do all the work of one environment step in one launch.
    """

    updates_at_once: int  # as many as take about 50 ms, so that a run can be stopped within a long round

    def learn(self, updates: int, progress: float) -> None:
        """Samples a batch, computes its gradients and applies them, `updates` times."""

    def finish(self) -> None:
        """Returns once all deferred work is done."""


class DistributedAgent(Agent, Protocol):
    """An agent that can serve as one role of a split run."""

    def policy(self) -> StateDict:
        """Returns the weights that acting needs."""

    def load_policy(self, state: StateDict) -> None: ...

    def normaliser_state(self) -> StateDict: ...

    def load_normaliser(self, state: StateDict) -> None: ...

    def take_transitions(self) -> Transitions:
        """Returns the transitions inserted since the last call, as they are stored. They must fit the capacity."""

    def store_transitions(self, transitions: Transitions) -> None:
        """Stores many steps of another agent's transitions as they are. The normaliser does not track or scale them."""

    def learn_from(self, transitions: Transitions, weights: Floats, progress: float) -> Floats:
        """Makes an update for each batch in `transitions`, and returns the TD errors. It needs `external_batches`.

        The transitions are not normalised, and `weights` are their importance weights.
        """

    def learn_from_uniform(self, transitions: Transitions, progress: float) -> None:
        """Does what `learn_from` does with weights of 1. It may be deferred, and may write into `transitions`."""

    def td_errors(self, count: int) -> Floats:
        """Returns an off-policy agent's TD errors from the last call of `gradients` for the first phase."""

    def next_minibatch(self) -> Minibatch:
        """Returns the minibatch that an on-policy agent's next update would have used."""


class A3cServer(Protocol):
    """The device of an asynchronous algorithm. It holds the shared weights, and numbered snapshots of them."""

    @property
    def updates(self) -> int: ...

    def save_snapshot(self, snapshot: int) -> None:
        """Copies the shared weights to the snapshot with this number."""

    def forward_with_snapshots(self, snapshots: NDArray[np.int32], observations: Floats) -> Floats:
        """Runs each observation's forward pass with its own snapshot.

        A row of the result has the actor's outputs, then a Box's log standard deviations, then the value.
        """

    def train_with_snapshot(self, snapshot: int, batch: Minibatch, progress: float) -> None:
        """Computes the gradient at the snapshot, and applies it to the shared weights."""

    def take_statistics(self) -> dict[str, float]: ...

    def state(self) -> StateDict: ...

    def load_state(self, state: StateDict) -> None: ...


class CompiledEnvAgent(DistributedAgent, Protocol):
    """An agent whose environments step inside its kernel."""

    def reset(self, step: int) -> None: ...

    def episodes_state(self) -> StateDict:
        """Returns the state of the episodes that are under way."""

    def load_episodes_state(self, state: StateDict) -> None: ...

    def play(self, plan: StepPlan, step: int, episodes: int) -> tuple[int, list[list[float]]]:
        """Follows the plan from its start. It may stop early, and always stops once `episodes` have ended.

        Returns how many of the plan's entries were done, and the return and length of each episode that ended.
        """

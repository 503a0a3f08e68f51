"""The messages between the roles of a split run. A request is named as a command, and its reply follows it here."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from triga.core.protocol import Cause, Endpoint
from triga.core.spaces import Spaces
from triga.kernels.interfaces import Floats, StateDict
from triga.kernels.replay.sum_tree import TreeSummary
from triga.kernels.transitions import Transitions
from triga.workers.envs.info_metrics import InfoReport
from triga.workers.envs.vec_env import Episode
from triga.workers.policies.evaluation import EvaluationResult
from triga.workers.training.transport.packets import RoleMessage

# Between the coordinator and every role. A role sends Join, gets its setup message, and answers Ready.


class Join(RoleMessage):
    name: str
    device: str
    pid: int
    endpoint: Endpoint | None  # Only replay shards and sum trees listen for other roles.


class Ready(RoleMessage):
    backend: str
    uses_compiled_env: bool = False
    compiled_env_reason: str = ""


class RoleCounters(RoleMessage):
    """A role's running totals. It sends no more until it gets CountersReceived."""

    work: int  # An actor counts steps, a replica updates, a replay samples, and an evaluator episodes.
    seconds_waited: float
    cpu_seconds: float
    clock: float


class CountersReceived(RoleMessage):
    """Lets the role send its next RoleCounters."""


class HostLeaving(RoleMessage):
    """The host of a role that cannot be replaced is leaving the pool, so the run must stop."""


class RoleFailure(RoleMessage):
    cause: Cause
    reason: str
    traceback: str


class Dismiss(RoleMessage):
    """Tells a role to close its environments and links, and to end."""


# Setup messages


class SpacesSetup(RoleMessage):
    """Sets up an evaluator or a learner replica."""

    spaces: Spaces


class ActorSetup(RoleMessage):
    spaces: Spaces
    n_envs: int
    shards: list[Endpoint]  # With none, the actor sends its transitions to the coordinator.


class SumTreeConfig(NamedTuple):
    capacity: int
    alpha: float
    epsilon: float


class SumTreeSetup(RoleMessage):
    tree: SumTreeConfig


class ShardSetup(RoleMessage):
    capacity: int
    transition_dtype: str  # `transitions.encode_dtype` wrote it.
    tree: SumTreeConfig | None  # It is None unless the replay is prioritized.
    tree_endpoint: Endpoint | None  # It is None unless the sum tree is a role of its own.
    has_siblings: bool


# Actors


class LevelChange(NamedTuple):
    entry: int  # The curriculum's level holds once each copy has taken this many steps of the order.
    level: int


class CollectSteps(RoleMessage):
    """Orders an actor to take `steps` steps, which are the run's steps from `first_step` on."""

    order_id: int
    first_step: int
    steps: int
    shard: int
    policy_version: int  # This is the learner's count of updates.
    policy: StateDict  # It is empty if the actor already has this version.
    normaliser: StateDict
    levels: list[LevelChange]  # It is empty without a curriculum, and otherwise begins at entry 0.


class OrderReport(NamedTuple):
    order_id: int
    policy_version: int
    collect_seconds: float
    held_seconds: float  # This includes the time for which the order waited at the actor.
    episodes: list[Episode]
    infos: InfoReport


class StepsCollected(RoleMessage):
    report: OrderReport
    normaliser_before: StateDict
    normaliser_after: StateDict
    transitions: Transitions


class StepsStored(RoleMessage):
    """A replay shard forwards StepsCollected to the coordinator as this, once it has stored the transitions."""

    report: OrderReport
    normaliser_before: StateDict
    normaliser_after: StateDict
    count: int
    summary: TreeSummary | None  # Only a shard that has siblings sends its summary.


# A3C's actors, which only step environments


class ResetEnvs(RoleMessage):
    seeds: list[int]
    level: int  # of the curriculum, or 0 without one


class SetLevel(RoleMessage):
    level: int


class EnvsReset(RoleMessage):
    observations: Floats


class StepEnvs(RoleMessage):
    actions: Floats


class EnvsStepped(RoleMessage):
    transitions: Transitions
    reset_observations: Floats  # There is one for each environment whose episode ended.
    episodes: list[Episode]
    infos: InfoReport


# The evaluator


class EvaluatePolicy(RoleMessage):
    weights: StateDict
    seed_step: int  # With the run's seed, this picks the episodes.
    longest_episode: int


class PolicyEvaluated(RoleMessage):
    result: EvaluationResult


# Learner replicas


class TimeBatch(RoleMessage):
    """Asks how long the gradients of a whole batch take, which decides the replica's share of each batch."""


class BatchTimed(RoleMessage):
    seconds: float


class ComputeGradients(RoleMessage):
    phase: int
    progress: float
    first: int  # This is the index, in the whole batch, of the replica's first sample.
    batch: StateDict  # Only the first phase sends it, and the later ones reuse it.


class GradientsComputed(RoleMessage):
    gradients: StateDict
    td_errors: Floats  # Only the first phase of an off-policy update has any.
    statistics: dict[str, float]


class ApplyGradients(RoleMessage):
    phase: int
    progress: float
    gradients: StateDict


class UpdateTarget(RoleMessage):
    pass


class LoadLearnerState(RoleMessage):
    state: StateDict


# Replay shards


class SampleShard(RoleMessage):
    counter: int
    count: int
    beta: float
    highest_priority: float  # This is the highest in any shard.


class ShardSampled(RoleMessage):
    transitions: Transitions
    weights: Floats
    numbers: NDArray[Any]  # Transitions are numbered in the order of their insertion.
    summary: TreeSummary | None


class UpdatePriorities(RoleMessage):
    numbers: NDArray[Any]
    td_errors: Floats


class CheckpointMessage(RoleMessage):
    """A step in saving or loading a shard. A reply has the `request_id` of its request."""

    request_id: int


class BeginSave(CheckpointMessage):
    """Until EndSave, the shard postpones new transitions."""


class SaveBegun(CheckpointMessage):
    inserted: int
    filled: int
    priorities: StateDict


class ReadBlock(CheckpointMessage):
    first: int
    count: int


class BlockRead(CheckpointMessage):
    block: StateDict


class EndSave(RoleMessage):
    pass


class LoadBlock(CheckpointMessage):
    block: StateDict


class BlockLoaded(CheckpointMessage):
    pass


class EndLoad(CheckpointMessage):
    priorities: Floats  # It is empty unless the replay is prioritized.
    highest_priority: float


class LoadEnded(CheckpointMessage):
    summary: TreeSummary | None


# From a shard to its sum tree: one request for each method of PriorityTree


class InsertLeaves(RoleMessage):
    first: int
    count: int


class UpdateLeaves(RoleMessage):
    slots: NDArray[Any]
    td_errors: Floats


class SampleLeaves(RoleMessage):
    seed: int
    counter: int
    count: int
    beta: float


class LeavesSampled(RoleMessage):
    slots: NDArray[Any]
    weights: Floats


class SummariseTree(RoleMessage):
    pass


class TreeSummarised(RoleMessage):
    summary: TreeSummary


class RaiseHighestPriority(RoleMessage):
    highest_priority: float


class ReadTree(RoleMessage):
    filled: int


class TreeRead(RoleMessage):
    state: StateDict


class LoadTree(RoleMessage):
    leaves: Floats
    highest_priority: float

"""The coordinator's side of a remote replay, in one shard or several. It prefetches batches."""

from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from triga.core import work_sizes
from triga.kernels.config import OffPolicyConfig
from triga.kernels.interfaces import Floats, SegmentStore, StateDict
from triga.kernels.replay.shard import choose_shards, weight_factors
from triga.kernels.replay.sum_tree import TreeSummary
from triga.kernels.transitions import Transitions
from triga.workers.training import messages
from triga.workers.training.coordinator.remote_roles import Peer, RemoteRoles
from triga.workers.training.coordinator.shard_saver import ShardSaver


class _PendingBundle(NamedTuple):
    """Several batches that were requested together."""

    sample_shards: NDArray[np.intp]
    beta: float


class ShardedReplay:
    def __init__(self, config: OffPolicyConfig, roles: RemoteRoles) -> None:
        self._config = config
        self._roles = roles
        self._peers = roles.with_role("replay")
        transition_bytes = config.transition_dtype.itemsize
        self.max_batches = work_sizes.max_bundle_batches(config.batch_size, transition_bytes, bool(config.priorities))
        # A lone shard never sends a summary, and must still get every sample.
        initial = TreeSummary(total=1 if len(self._peers) == 1 else 0, lowest=1, highest=0)
        self._summaries = [initial] * len(self._peers)
        self._steps_assigned = [0] * len(self._peers)
        self._pending: deque[_PendingBundle] = deque()
        self._saver = ShardSaver(config, roles)
        self._counter = 0
        # These describe the bundle in use.
        self._untaken = np.zeros(0, config.transition_dtype)
        self._untaken_weights = np.zeros(0, np.float32)
        self._sample_shards = self._numbers = np.zeros(0, np.int64)
        self._td_errors: list[Floats] = []

    def assign_shard(self, steps: int) -> int:
        """Returns the shard for some new steps: the one that has had the fewest."""
        shard = self._steps_assigned.index(min(self._steps_assigned))
        self._steps_assigned[shard] += steps
        return shard

    def update_summary(self, peer: Peer, summary: TreeSummary | None) -> None:
        if summary:
            self._summaries[peer.assignment.number - 1] = summary

    def begin_at(self, updates: int) -> None:
        """Advances the random counter, so that a resumed run does not repeat its first samples."""
        self._counter = updates * len(self._peers)

    def take_batches(self, max_batches: int, batches_per_request: int, progress: float) -> tuple[Transitions, Floats]:
        """Returns the transitions and importance weights of at least one batch, and of at most `max_batches`."""
        if not len(self._untaken):
            while len(self._pending) <= work_sizes.PREFETCHED_BUNDLES:
                self._request_bundle(min(batches_per_request, self.max_batches), progress)
            self._receive_bundle(self._pending.popleft())
        count = max_batches * self._config.batch_size
        taken = self._untaken[:count], self._untaken_weights[:count]
        self._untaken, self._untaken_weights = self._untaken[count:], self._untaken_weights[count:]
        return taken

    def prioritize(self, td_errors: Floats) -> None:
        """Takes the TD errors of the batches that were taken last. They are sent once the bundle is used up."""
        if not self._config.priorities:
            return
        self._td_errors.append(td_errors)
        if len(self._untaken):
            return
        td_errors, self._td_errors = np.concatenate(self._td_errors), []
        for shard, peer in enumerate(self._peers):
            in_shard = self._sample_shards == shard
            if in_shard.any():
                self._roles.send(peer, messages.UpdatePriorities(self._numbers[in_shard], td_errors[in_shard]))

    def replay_state(self, segments: SegmentStore | None = None) -> StateDict:
        return self._saver.save(segments)

    def load_replay_state(self, state: StateDict, segments: SegmentStore | None = None) -> None:
        for peer, reply in zip(self._peers, self._saver.load(state, segments), strict=True):
            self.update_summary(peer, reply.summary)

    def _request_bundle(self, batches: int, progress: float) -> None:
        config = self._config
        sample_shards = choose_shards(self._summaries, config.seed, self._counter, batches * config.batch_size)
        counts = np.bincount(sample_shards, minlength=len(self._peers)).tolist()
        beta = config.priorities.beta.at(progress) if config.priorities else 0.0
        highest = max(summary.highest for summary in self._summaries)
        for peer, count in zip(self._peers, counts, strict=True):
            self._counter += 1
            if count:
                self._roles.send(peer, messages.SampleShard(self._counter, count, beta, highest))
        self._pending.append(_PendingBundle(sample_shards, beta))

    def _receive_bundle(self, bundle: _PendingBundle) -> None:
        self._sample_shards = sample_shards = bundle.sample_shards
        if len(self._peers) == 1:
            reply = self._roles.wait_for_reply(self._peers[0], messages.ShardSampled)
            self._untaken, self._untaken_weights, self._numbers = reply.transitions, reply.weights, reply.numbers
            return
        transitions = np.empty(len(sample_shards), self._config.transition_dtype)
        weights = np.empty(len(sample_shards), np.float32)
        self._numbers = np.empty_like(sample_shards)
        summaries = list(self._summaries)  # Each shard's weights are rescaled by the summary that came with them.
        for shard, peer in enumerate(self._peers):
            in_shard = sample_shards == shard
            if in_shard.any():
                reply = self._roles.wait_for_reply(peer, messages.ShardSampled)
                self.update_summary(peer, reply.summary)
                summaries[shard] = self._summaries[shard]
                transitions.put(np.flatnonzero(in_shard), reply.transitions)
                weights[in_shard], self._numbers[in_shard] = reply.weights, reply.numbers
        weights *= np.array(weight_factors(summaries, bundle.beta), np.float32)[sample_shards]
        self._untaken, self._untaken_weights = transitions, weights

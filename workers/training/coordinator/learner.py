"""The learner of a split run. It acts as one agent, whether or not its replay and its replicas are remote."""

from dataclasses import replace

import numpy as np

from triga.kernels import networks, normaliser
from triga.kernels.config import AgentConfig, OffPolicyConfig, OnPolicyConfig
from triga.kernels.interfaces import DistributedAgent, SegmentStore, StateDict
from triga.kernels.normaliser import Normaliser
from triga.kernels.replay import rollout, serialisation
from triga.kernels.replay.hindsight_agent import HindsightAgent
from triga.kernels.replay.layout import PREFIX, batch_of
from triga.kernels.transitions import Transitions, fields_of
from triga.workers.training.coordinator.data_parallel import DataParallelLearner
from triga.workers.training.coordinator.sharded_replay import ShardedReplay
from triga.workers.training.roles.learner_replica import replica_config


def learner_config(config: AgentConfig, max_batches: int, is_data_parallel: bool) -> AgentConfig:
    """`max_batches` is the most that a remote replay sends at a time, or zero if the replay is local."""
    if is_data_parallel:
        return replica_config(config)
    if max_batches and isinstance(config, OffPolicyConfig):
        capacity = max_batches * config.batch_size
        return replace(config, external_batches=True, capacity=capacity, priorities=None, n_steps=1)
    return config


class DistributedLearner:
    def __init__(
        self,
        config: AgentConfig,
        agent: DistributedAgent,
        shards: ShardedReplay | None,
        data_parallel: DataParallelLearner | None,
    ) -> None:
        self.agent = agent
        self.data_parallel = data_parallel
        self.has_transitions = isinstance(agent, HindsightAgent)  # That waits for its first episode by itself.
        self.uncounted_steps = 0  # These are the steps of a stored rollout that the run's progress lacks so far.
        self._config = config
        self._shards = shards
        self._normaliser = Normaliser(config)
        self._policy: StateDict = {}
        self._policy_version = -1
        self._round_is_over = False

    @property
    def updates(self) -> int:
        return self.agent.updates

    def policy(self) -> StateDict:
        if self._policy_version != self.updates:
            self._policy_version, self._policy = self.updates, self.agent.policy()
        return self._policy

    def normaliser_state(self) -> StateDict:
        return self._normaliser.state()

    def merge_normaliser(self, before: StateDict, after: StateDict) -> None:
        """Adds the samples that moved an actor's normaliser from one state to the other."""
        if state := self._normaliser.state():
            for name, moments in state.items():
                normaliser.merge_moments(moments, before[name], after[name])
            self._normaliser.load_state(state)
            self.agent.load_normaliser(state)

    def store_transitions(self, transitions: Transitions) -> None:
        self.agent.store_transitions(transitions)
        self.has_transitions |= len(transitions) > 0
        self._round_is_over = False

    def learn(self, updates: int, progress: float, batches_per_request: int = 0) -> None:
        shards, data_parallel = self._shards, self.data_parallel
        if shards:
            while updates:
                updates -= self._learn_from_shards(shards, updates, batches_per_request or updates, progress)
        elif data_parallel:
            while updates and not self._round_is_over:
                self._round_is_over = not data_parallel.update(self.agent.next_minibatch(), progress)
                updates -= 1
        else:
            self.agent.learn(updates, progress)

    def _learn_from_shards(self, shards: ShardedReplay, max_updates: int, per_request: int, progress: float) -> int:
        """Does at least one update, and returns how many it did."""
        if self.data_parallel:
            transitions, weights = shards.take_batches(1, per_request, progress)
            self.data_parallel.update(batch_of(transitions, weights, self._normaliser), progress)
            shards.prioritize(self.data_parallel.td_errors)
        else:
            transitions, weights = shards.take_batches(max_updates, per_request, progress)
            shards.prioritize(self.agent.learn_from(transitions, weights, progress))
        return len(transitions) // self._config.batch_size

    def update_target(self) -> None:
        (self.data_parallel or self.agent).update_target()

    def take_statistics(self) -> dict[str, float]:
        return (self.data_parallel or self.agent).take_statistics()

    def state(self) -> StateDict:
        return self.agent.state()

    def load_state(self, state: StateDict) -> None:
        prefixes = (*networks.COPIES, networks.STEPS, normaliser.PREFIX)
        learner_state = {name: array for name, array in state.items() if name.split(".")[0] in prefixes}
        (self.data_parallel or self.agent).load_state(learner_state)
        self._normaliser.load_state(state)
        self._policy_version = -1

    def replay_state(self, segments: SegmentStore | None = None) -> StateDict:
        state = (self._shards or self.agent).replay_state(segments)
        if self.uncounted_steps:  # A rollout is saved only as far as the run has counted it.
            counted = self._config.capacity - self.uncounted_steps
            for field in fields_of(self._config.transition_dtype):
                state[PREFIX + field.name] = state[PREFIX + field.name][:counted]
            state["replay.position"] = np.array(counted, np.int64)
        return state

    def load_replay_state(self, state: StateDict, segments: SegmentStore | None = None) -> None:
        (self._shards or self.agent).load_replay_state(state, segments)
        self.has_transitions |= len(state["replay.rewards"]) > 0
        if isinstance(self._config, OnPolicyConfig):
            _, minibatches_taken = state[rollout.COUNTERS]
            self._round_is_over = bool(minibatches_taken >= rollout.ROUND_IS_OVER)

    def replace_agent(self, agent: DistributedAgent) -> None:
        """Moves all state to an agent that was built for another number of threads."""
        agent.load_state(self.agent.state())
        if isinstance(self.agent, HindsightAgent):
            self.agent.learner = agent
            return
        if not isinstance(self._config, OffPolicyConfig):
            agent.load_replay_state(self.agent.replay_state())
        elif not self._shards:
            serialisation.copy_replay(self.agent, agent, self._config)
        self.agent = agent

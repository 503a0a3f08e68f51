"""The learner with its replay, as one agent, wherever their parts are."""

from dataclasses import replace

import numpy as np

from triga.kernels import networks, normaliser
from triga.kernels.config import AgentConfig, OffPolicyConfig, OnPolicyConfig
from triga.kernels.interfaces import DistributedAgent, Floats, SegmentStore, StateDict, Transitions
from triga.kernels.normaliser import Normaliser
from triga.kernels.replay import rollout, serialisation
from triga.kernels.replay.layout import batch_from_rows
from triga.workers.training.coordinator.data_parallel import DataParallelLearner
from triga.workers.training.coordinator.sharded_replay import ShardedReplay
from triga.workers.training.roles.learner_replica import replica_config


def learner_config(config: AgentConfig, batches_given: int, in_a_team: bool) -> AgentConfig:
    """`batches_given` is the most that a replay elsewhere sends at a time, or zero."""
    if in_a_team:
        return replica_config(config)
    if batches_given and isinstance(config, OffPolicyConfig):
        return replace(
            config, external_batches=True, capacity=batches_given * config.batch_size, priorities=None, n_steps=1
        )
    return config


class DistributedLearner:
    def __init__(
        self,
        config: AgentConfig,
        agent: DistributedAgent,
        shards: ShardedReplay | None,
        team: DataParallelLearner | None,
    ) -> None:
        self.agent = agent
        self.data_parallel = team
        self.has_transitions = False
        self.uncounted_steps = 0  # on-policy: the stored steps that the run has not counted yet
        self._config = config
        self._shards = shards
        self._normaliser = Normaliser(config)
        self._policy: tuple[int, StateDict] = (-1, {})
        self._round_is_over = False

    @property
    def updates(self) -> int:
        return self.agent.updates

    def policy(self) -> StateDict:
        if self._policy[0] != self.updates:
            self._policy = self.updates, networks.with_prefix(networks.ONLINE, self.agent.policy())
        return self._policy[1]

    def normaliser_state(self) -> StateDict:
        return self._normaliser.state()

    def absorb(self, arrays: StateDict) -> None:
        """What an actor's normaliser saw."""
        if state := self._normaliser.state():
            for name, moments in state.items():
                normaliser.merge_moments(moments, arrays[f"before.{name}"], arrays[name])
            self._normaliser.load_state(state)
            self.agent.load_normaliser(state)

    def store(self, rows: Floats) -> None:
        self.agent.store_transitions(rows)
        self.has_transitions |= len(rows) > 0
        self._round_is_over = False

    def learn(self, updates: int, progress: float, usual: int = 0) -> None:
        """`usual` is how many batches to fetch at a time."""
        config, shards, team = self._config, self._shards, self.data_parallel
        if not (shards or team):
            self.agent.learn(updates, progress)
            return
        while updates and not self._round_is_over:
            if not shards:
                assert team
                self._round_is_over, updates = not team.update(self.agent.next_minibatch(), progress), updates - 1
                continue
            rows = shards.take(1 if team else updates, usual or updates, progress)
            if team:
                team.update(batch_from_rows(rows, config.observation_size, self._normaliser), progress)
            shards.prioritize(team.errors if team else self.agent.learn_from(rows, progress))
            updates -= len(rows) // config.batch_size

    def update_target(self) -> None:
        (self.data_parallel or self.agent).update_target()

    def take_statistics(self) -> dict[str, float]:
        return (self.data_parallel or self.agent).take_statistics()

    def state(self) -> StateDict:
        return self.agent.state()

    def load_state(self, state: StateDict) -> None:
        own = (*networks.COPIES, networks.STEPS, normaliser.PREFIX)
        (self.data_parallel or self.agent).load_state(
            {name: it for name, it in state.items() if name.split(".")[0] in own}
        )
        self._normaliser.load_state(state)
        self._policy = (-1, {})

    def replay_state(self, segments: SegmentStore | None = None) -> StateDict:
        state = (self._shards or self.agent).replay_state(segments)
        if self.uncounted_steps:  # a rollout is saved as far as the run has counted it
            kept = self._config.capacity - self.uncounted_steps
            state |= {f"replay.{name}": state[f"replay.{name}"][:kept] for name in Transitions._fields}
            state["replay.position"] = np.array(kept, np.int64)
        return state

    def load_replay_state(self, state: StateDict, segments: SegmentStore | None = None) -> None:
        (self._shards or self.agent).load_replay_state(state, segments)
        self.has_transitions = len(state["replay.rewards"]) > 0
        if isinstance(self._config, OnPolicyConfig):
            self._round_is_over = bool(state[rollout.PLACE][1] >= rollout.ROUND_IS_OVER)

    def hand_over(self, agent: DistributedAgent) -> None:
        """To one that has another number of threads."""
        agent.load_state(self.agent.state())
        if not isinstance(self._config, OffPolicyConfig):
            agent.load_replay_state(self.agent.replay_state())
        elif not self._shards:
            serialisation.copy_replay(self.agent, agent, self._config)
        self.agent = agent

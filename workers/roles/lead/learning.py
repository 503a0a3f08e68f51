"""The learner with its replay, as one agent, wherever their parts are."""

from dataclasses import replace

import numpy as np

from triga.kernels import networks, normaliser, rollout, saved_replay
from triga.kernels.config import Config, OffPolicyConfig, OnPolicyConfig
from triga.kernels.interfaces import Detachable, Floats, Segments, State, Transitions
from triga.kernels.normaliser import Normaliser
from triga.kernels.replay import given_batch
from triga.workers.roles.lead.shards import Shards
from triga.workers.roles.lead.team import Team
from triga.workers.roles.parts.mate import team_config


def learning_config(config: Config, batches_given: int, in_a_team: bool) -> Config:
    """`batches_given` is the most that a replay elsewhere sends at a time, or zero."""
    if in_a_team:
        return team_config(config)
    if batches_given and isinstance(config, OffPolicyConfig):
        return replace(config, given=True, capacity=batches_given * config.batch_size, priorities=None, n_steps=1)
    return config


class Learning:
    def __init__(self, config: Config, agent: Detachable, shards: Shards | None, team: Team | None) -> None:
        self.agent = agent
        self.team = team
        self.has_rows = False
        self.unlearnt = 0  # on-policy: the stored steps that the run has not counted yet
        self._config = config
        self._shards = shards
        self._normaliser = Normaliser(config)
        self._policy: tuple[int, State] = (-1, {})
        self._round_is_over = False

    @property
    def updates(self) -> int:
        return self.agent.updates

    def policy(self) -> State:
        if self._policy[0] != self.updates:
            self._policy = self.updates, networks.with_prefix(networks.ONLINE, self.agent.policy())
        return self._policy[1]

    def normaliser_state(self) -> State:
        return self._normaliser.state()

    def absorb(self, arrays: State) -> None:
        """What an actor's normaliser saw."""
        if state := self._normaliser.state():
            for name, moments in state.items():
                normaliser.absorb_gain(moments, arrays[f"before.{name}"], arrays[name])
            self._normaliser.load_state(state)
            self.agent.load_normaliser(state)

    def store(self, rows: Floats) -> None:
        self.agent.store(rows)
        self.has_rows |= len(rows) > 0
        self._round_is_over = False

    def learn(self, updates: int, progress: float, usual: int = 0) -> None:
        """`usual` is how many batches to fetch at a time."""
        config, shards, team = self._config, self._shards, self.team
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
                team.update(given_batch(rows, config.observation_size, self._normaliser), progress)
            shards.prioritize(team.errors if team else self.agent.learn_from(rows, progress))
            updates -= len(rows) // config.batch_size

    def update_target(self) -> None:
        (self.team or self.agent).update_target()

    def take_statistics(self) -> dict[str, float]:
        return (self.team or self.agent).take_statistics()

    def state(self) -> State:
        return self.agent.state()

    def load_state(self, state: State) -> None:
        own = (*networks.COPIES, networks.STEPS, normaliser.PREFIX)
        (self.team or self.agent).load_state({name: it for name, it in state.items() if name.split(".")[0] in own})
        self._normaliser.load_state(state)
        self._policy = (-1, {})

    def replay_state(self, segments: Segments | None = None) -> State:
        state = (self._shards or self.agent).replay_state(segments)
        if self.unlearnt:  # a rollout is saved as far as the run has counted it
            kept = self._config.capacity - self.unlearnt
            state |= {f"replay.{name}": state[f"replay.{name}"][:kept] for name in Transitions._fields}
            state["replay.position"] = np.array(kept, np.int64)
        return state

    def load_replay_state(self, state: State, segments: Segments | None = None) -> None:
        (self._shards or self.agent).load_replay_state(state, segments)
        self.has_rows = len(state["replay.rewards"]) > 0
        if isinstance(self._config, OnPolicyConfig):
            self._round_is_over = bool(state[rollout.PLACE][1] >= rollout.ROUND_IS_OVER)

    def hand_over(self, agent: Detachable) -> None:
        """To one that has another number of threads."""
        agent.load_state(self.agent.state())
        if not isinstance(self._config, OffPolicyConfig):
            agent.load_replay_state(self.agent.replay_state())
        elif not self._shards:
            saved_replay.copy(self.agent, agent, self._config)
        self.agent = agent

"""Adds hindsight experience replay to an off-policy agent of any algorithm, on any back end."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from triga.core import work_sizes
from triga.kernels.config import AgentConfig, OffPolicyConfig
from triga.kernels.interfaces import DistributedAgent, SegmentStore, StateDict
from triga.kernels.replay import layout
from triga.kernels.replay.episodes import OpenEpisodes
from triga.kernels.replay.hindsight import Goals, HindsightReplay
from triga.kernels.transitions import Transitions, fields_of

_OPEN = layout.PREFIX + "open."  # In a checkpoint, this is the prefix of the episodes that had not ended.
_MAX_SAMPLES_AT_ONCE = 2**14  # Relabelling this many takes about 50 ms if the environment takes one goal at a time.
_NO_EPISODE_YET = (
    "HER learns only from finished episodes, so updates are left out until the first ends. "
    "To lose none, raise learning_starts to the length of an episode times n_envs."
)


def learner_config(config: AgentConfig) -> AgentConfig:
    """Returns the config of the agent inside a HindsightAgent. Without HER, that is `config` itself."""
    if not (isinstance(config, OffPolicyConfig) and config.hindsight):
        return config
    capacity = math.ceil(_max_batches(config) * config.batch_size / config.envs) * config.envs
    return replace(config, external_batches=True, capacity=capacity)


class HindsightAgent:
    """Keeps the replay, and hands relabelled batches to a learner. Every other attribute is the learner's."""

    def __init__(
        self, config: OffPolicyConfig, learner: DistributedAgent, goals: Goals, warn: Callable[[str], None]
    ) -> None:
        """The learner must be built from `learner_config(config)`."""
        self.learner = learner
        self._config = config
        self._warn = warn
        self._replay = HindsightReplay(config, goals)
        self._open_episodes = OpenEpisodes(config)
        self._max_batches = _max_batches(config)
        self._batches_sampled = 0
        self.updates_at_once = min(learner.updates_at_once, max(1, _MAX_SAMPLES_AT_ONCE // config.batch_size))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.learner, name)

    def insert(self, transitions: Transitions) -> None:
        self.learner.insert(transitions)  # Its normaliser and its action noise follow the steps.
        ended = self._open_episodes.add(transitions)
        if ended is not None:
            self._replay.store(ended)

    def store_transitions(self, transitions: Transitions) -> None:
        """Takes whole episodes, one after another."""
        if len(transitions):
            self._replay.store(transitions)

    def learn(self, updates: int, progress: float) -> None:
        if not self._replay.ring.filled:
            self._warn(_NO_EPISODE_YET)
            return
        while updates:
            batches = min(updates, self._max_batches)
            self.learner.learn_from_uniform(self._replay.sample(self._batches_sampled, batches), progress)
            self._batches_sampled += batches
            updates -= batches

    def load_state(self, state: StateDict) -> None:
        self.learner.load_state(state)
        self._batches_sampled = self.learner.updates

    def replay_state(self, segments: SegmentStore | None = None) -> StateDict:
        return self._replay.state(segments) | layout.field_arrays(self._open_episodes.truncated(), _OPEN)

    def load_replay_state(self, state: StateDict, segments: SegmentStore | None = None) -> None:
        """The environments start new episodes, so those that were open are stored as truncated ones."""
        config = self._config
        self._replay.load_state(state, segments)
        self._open_episodes.clear()
        truncated = np.zeros(len(state[_OPEN + "rewards"]), config.transition_dtype)
        for field in fields_of(truncated.dtype):
            truncated[field.name] = state[_OPEN + field.name]
        truncated["discounts"] = config.gamma  # None of them terminated, and the run may resume with another gamma.
        self.store_transitions(truncated[-config.capacity :])


def _max_batches(config: OffPolicyConfig) -> int:
    return work_sizes.max_bundle_batches(config.batch_size, config.transition_dtype.itemsize, is_prioritized=False)

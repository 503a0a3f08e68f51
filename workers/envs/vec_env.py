"""Several copies of an environment that step together, in this process."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from triga.kernels.config import AgentConfig
from triga.kernels.interfaces import Floats
from triga.kernels.replay.layout import columns
from triga.workers.envs import global_rngs
from triga.workers.envs.adapter import EnvAdapter
from triga.workers.envs.encoding import actions
from triga.workers.envs.info import InfoMeans, read_success


class Episode(NamedTuple):
    episode_return: float
    length: int
    success: float | None = None


class VecEnvConfig(NamedTuple):
    """What stepping needs to know of the agent."""

    observation_size: int
    row_size: int
    gamma: float
    squashed: bool

    @classmethod
    def from_config(cls, config: AgentConfig) -> "VecEnvConfig":
        return cls(config.observation_size, config.transition_size, config.gamma, config.squashed)


class VecEnv(Protocol):
    observations: Floats  # [envs, observation size]: what to act on next
    transitions: Floats  # [envs, row size]: the last step's transitions
    episodes: list[Episode]  # those that have ended, for the caller to take
    infos: InfoMeans

    def reset(self, seeds: Sequence[int], steps_each: int) -> None: ...

    def step(self, chosen: Floats) -> None:
        """A copy whose episode ends is reset at once, after its last observation is in its row."""


class LocalVecEnv:
    def __init__(self, envs: Sequence[EnvAdapter], rules: VecEnvConfig) -> None:
        self.observations = np.zeros((len(envs), rules.observation_size), np.float32)
        self.transitions = np.zeros((len(envs), rules.row_size), np.float32)
        self.episodes: list[Episode] = []
        self.infos = InfoMeans()
        self._envs = envs
        self._gamma = rules.gamma
        self._decode = actions.make_decoder(envs[0].gym_env.action_space, rules.squashed)
        self._before, self._actions, following, *_ = columns(self.transitions, rules.observation_size)
        # Views are made once, and a memory view takes Python numbers several times faster than an array does.
        numbers = [row[-3:].data for row in self.transitions]
        self._tallies = [[0.0, 0] for _ in envs]  # the return and length so far
        self._lanes = list(zip(envs, self.observations, self._actions, following, numbers, self._tallies, strict=True))

    def reset(self, seeds: Sequence[int], steps_each: int) -> None:
        global_rngs.seed_all(seeds[0])  # so that nothing that was drawn before, or before a restart, matters
        for env, observation, seed in zip(self._envs, self.observations, seeds, strict=True):
            env.steps = steps_each
            observation[:] = env.reset(seed)

    def step(self, chosen: Floats) -> None:
        self._before[...] = self.observations
        self._actions[...] = chosen
        for env, observation, action, following, numbers, tally in self._lanes:
            seen, reward, terminated, truncated, info = env.step(self._decode(action))
            following[...] = seen
            # A truncated episode could have gone on, so its last value still counts.
            numbers[0], numbers[1], numbers[2] = reward, 0.0 if terminated else self._gamma, 1.0
            tally[0] += reward
            tally[1] += 1
            if info:
                self.infos.add(info)
            if terminated or truncated:
                numbers[2] = 0.0
                self.episodes.append(Episode(env.episode_return(tally[0]), int(tally[1]), read_success(info)))
                tally[:] = 0.0, 0
                seen = env.reset()
            observation[...] = seen


class _AtariVecEnv(LocalVecEnv):
    """Episodes keep a game's own score and length. The rows have clipped rewards, and end with each life."""

    def step(self, chosen: Floats) -> None:
        super().step(chosen)
        for env, row in zip(self._envs, self.transitions, strict=True):
            if env.atari.clip_reward:
                row[-3] = np.sign(row[-3])
            if env.atari.has_lost_life:
                row[-2:] = 0


def create_local_vec_env(envs: Sequence[EnvAdapter], rules: VecEnvConfig) -> LocalVecEnv:
    return (_AtariVecEnv if envs[0].atari else LocalVecEnv)(envs, rules)

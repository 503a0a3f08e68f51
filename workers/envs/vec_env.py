"""The interface of several copies of an environment that step together, and its implementation in one process."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from triga.kernels.config import AgentConfig
from triga.kernels.interfaces import Floats
from triga.kernels.transitions import TransitionDtype, Transitions, flat_view
from triga.workers.envs import global_rngs
from triga.workers.envs.adapter import EnvAdapter
from triga.workers.envs.encoding.actions import make_decoder
from triga.workers.envs.info_metrics import InfoMeans, read_success


class Episode(NamedTuple):
    episode_return: float
    length: int
    success: float | None = None
    level: int = 0  # The curriculum's level when it began.


class VecEnvConfig(NamedTuple):
    """The parts of an agent's config that stepping needs."""

    transition_dtype: TransitionDtype
    gamma: float
    squashed: bool

    @classmethod
    def from_config(cls, config: AgentConfig) -> "VecEnvConfig":
        return cls(config.transition_dtype, config.gamma, config.squashed)


class VecEnv(Protocol):
    """Each step writes into the same arrays, so a caller may hold on to them."""

    observations: Floats  # [envs, observation size]: what to act on next
    transitions: Transitions  # [envs]: the last step
    episodes: list[Episode]  # Episodes are appended as they end, and the caller clears the list.
    infos: InfoMeans

    def reset(self, seeds: Sequence[int], steps_per_env: int) -> None:
        """`steps_per_env` is how many steps each copy has taken so far, from which error messages count on."""

    def set_level(self, level: int) -> None:
        """Give every copy a curriculum's level. It may be called before `reset`."""

    def step(self, actions: Floats) -> None:
        """A copy whose episode ends is reset at once, and its transition has the episode's last observation."""


class LocalVecEnv:
    def __init__(self, envs: Sequence[EnvAdapter], config: VecEnvConfig) -> None:
        self.transitions = np.zeros(len(envs), config.transition_dtype)
        flat = flat_view(self.transitions)
        self.observations = np.zeros(flat["observations"].shape, np.float32)
        self.episodes: list[Episode] = []
        self.infos = InfoMeans()
        self._envs = envs
        self._gamma = config.gamma
        self._decode = make_decoder(envs[0].gym_env.action_space, config.squashed)
        # The views of the fields are kept, since looking one up costs as much as writing it. A memoryview takes Python
        # numbers several times faster than an array does.
        self._acted_on, self._actions = flat["observations"], flat["actions"]
        self._outcomes: list[Any] = [flat[name].data for name in ("rewards", "discounts", "continues")]
        totals = [[0.0, 0] for _ in envs]  # Each has the current episode's return and length.
        views = self.observations, self._actions, flat["next_observations"]
        self._per_env = list(zip(range(len(envs)), envs, *views, totals, strict=True))
        if "infos" in (flat.dtype.names or ()):
            for env, words in zip(envs, flat["infos"], strict=True):
                env.copy_infos_to(words)

    def reset(self, seeds: Sequence[int], steps_per_env: int) -> None:
        global_rngs.seed_all(seeds[0])  # Nothing that was drawn earlier, or before a restart, may matter.
        for env, observation, seed in zip(self._envs, self.observations, seeds, strict=True):
            env.steps = steps_per_env
            observation[:] = env.reset(seed)

    def set_level(self, level: int) -> None:
        for env in self._envs:
            env.set_level(level)

    def step(self, actions: Floats) -> None:
        self._acted_on[...] = self.observations
        self._actions[...] = actions
        rewards, discounts, continues = self._outcomes
        for index, env, observation, action, next_observation, totals in self._per_env:
            new_observation, reward, terminated, truncated, info = env.step(self._decode(action))
            next_observation[...] = new_observation
            # A truncated episode could have gone on, so it keeps its discount and bootstraps.
            rewards[index], discounts[index], continues[index] = reward, 0.0 if terminated else self._gamma, 1.0
            totals[0] += reward
            totals[1] += 1
            if info:
                self.infos.add(info)
            if terminated or truncated:
                continues[index] = 0.0
                episode_return, success = env.episode_return(totals[0]), read_success(info)
                self.episodes.append(Episode(episode_return, int(totals[1]), success, env.episode_level))
                totals[:] = 0.0, 0
                new_observation = env.reset()
            observation[...] = new_observation


class _AtariVecEnv(LocalVecEnv):
    """Reports a game's own score and length, but stores clipped rewards and ends a transition at each lost life."""

    def step(self, actions: Floats) -> None:
        super().step(actions)
        rewards, discounts, continues = self._outcomes
        for index, env in enumerate(self._envs):
            if env.atari.clip_reward:
                rewards[index] = np.sign(rewards[index])
            if env.atari.has_lost_life:
                discounts[index] = continues[index] = 0.0


def create_local_vec_env(envs: Sequence[EnvAdapter], config: VecEnvConfig) -> LocalVecEnv:
    return _AtariVecEnv(envs, config) if envs[0].atari else LocalVecEnv(envs, config)

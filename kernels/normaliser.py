"""Running statistics that scale observations and rewards, as Stable-Baselines3's VecNormalize does."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from triga.kernels.config import AgentConfig
from triga.kernels.interfaces import Floats, StateDict, Transitions

PREFIX = "normaliser"
_EPSILON = 1e-8


class Normaliser:
    """Each set of moments is rows of count, mean and variance. Rewards are scaled by those of the running return."""

    def __init__(self, config: AgentConfig) -> None:
        self._config = config
        self._limits = config.normalisation
        self.observation_moments = np.tile([[1e-4], [0.0], [1.0]], config.features)
        self.return_moments = np.array([[1e-4], [0.0], [1.0]])
        self._returns = np.zeros(config.envs)

    def track_observations(self, observations: Floats) -> None:
        if self._limits.observations:
            _absorb(self.observation_moments, observations[:, : self._config.features])

    def track_rewards(self, step: Transitions, envs: Any = ...) -> None:
        """`envs` says whose rows these are, if they are not every environment's."""
        if self._limits.rewards:
            returns = self._returns[envs] * self._config.gamma + step.rewards
            _absorb(self.return_moments, returns[:, None])
            self._returns[envs] = returns * step.continues

    def normalise_observations(self, raw: Floats) -> Floats:
        if not (limit := self._limits.observations):
            return raw
        scaled, features = raw.copy(), np.s_[..., : self._config.features]
        shift = self.observation_moments[1].astype(np.float32)
        scaled[features] = np.clip((raw[features] - shift) * inverse_std(self.observation_moments), -limit, limit)
        return scaled

    def normalise_rewards(self, raw: Floats) -> Floats:
        limit = self._limits.rewards
        return np.clip(raw * inverse_std(self.return_moments), -limit, limit) if limit else raw

    def state(self) -> StateDict:
        return {name: moments.copy() for name, moments in self._in_use().items()}

    def load_state(self, state: StateDict) -> None:
        for name, moments in self._in_use().items():
            moments[:] = state[name]

    def _in_use(self) -> StateDict:
        both = {f"{PREFIX}.observations": self.observation_moments, f"{PREFIX}.returns": self.return_moments}
        return {name: moments for (name, moments), limit in zip(both.items(), self._limits, strict=True) if limit}


def merge_moments(moments: NDArray[np.float64], before: NDArray[np.float64], after: NDArray[np.float64]) -> None:
    """Take in the samples that moved another normaliser's moments from `before` to `after`."""

    def sums(other: NDArray[np.float64]) -> NDArray[np.float64]:
        count, offset = other[0], other[1] - moments[1]
        return np.array([count, count * offset, count * (other[2] + offset**2)])

    count, offsets, squares = sums(moments) + sums(after) - sums(before)
    moments[:] = count, moments[1] + offsets / count, np.maximum(0, squares / count - (offsets / count) ** 2)


def inverse_std(moments: NDArray[np.float64]) -> Floats:
    return np.asarray(1 / np.sqrt(moments[2] + _EPSILON), np.float32)


def _absorb(moments: NDArray[np.float64], samples: NDArray[np.floating]) -> None:
    """Chan, Golub and LeVeque's update."""
    count, mean, variance = moments
    added, offsets = len(samples), samples - mean
    shift = offsets.sum(0) / (count + added)
    variance[:] = (variance * count + (offsets**2).sum(0)) / (count + added) - shift**2
    mean += shift
    count += added

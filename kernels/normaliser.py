"""Running statistics that scale observations and rewards, as Stable-Baselines3's VecNormalize does."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from triga.kernels.config import AgentConfig
from triga.kernels.interfaces import Floats, StateDict
from triga.kernels.transitions import Transitions

PREFIX = "normaliser"
_EPSILON = 1e-8


class Normaliser:
    """Each array of moments has three rows: count, mean and variance. Rewards are scaled by the return's moments."""

    def __init__(self, config: AgentConfig) -> None:
        self._config = config
        self._limits = config.normalisation
        self._vector_size = config.vector_size  # Images and masks are left alone.
        self.observation_moments = np.tile([[1e-4], [0.0], [1.0]], config.vector_size)
        self.return_moments = np.array([[1e-4], [0.0], [1.0]])
        self._returns = np.zeros(config.envs)

    def track_observations(self, observations: Floats) -> None:
        if self._limits.observations:
            _update_moments(self.observation_moments, observations[:, : self._vector_size])

    def track_rewards(self, step: Transitions, envs: Any = ...) -> None:
        """`envs` indexes the environments that the transitions come from. The default is all of them."""
        if self._limits.rewards:
            returns = self._returns[envs] * self._config.gamma + step["rewards"]
            _update_moments(self.return_moments, returns[:, None])
            self._returns[envs] = returns * step["continues"]

    def normalise_observations(self, raw: Floats) -> Floats:
        limit = self._limits.observations
        if not limit:
            return raw
        scaled, features = raw.copy(), np.s_[..., : self._vector_size]
        mean = self.observation_moments[1].astype(np.float32)
        scaled[features] = np.clip((raw[features] - mean) * inverse_std(self.observation_moments), -limit, limit)
        return scaled

    def normalise_rewards(self, raw: Floats) -> Floats:
        limit = self._limits.rewards
        return np.clip(raw * inverse_std(self.return_moments), -limit, limit) if limit else raw

    def state(self) -> StateDict:
        return {name: moments.copy() for name, moments in self._moments_in_use().items()}

    def load_state(self, state: StateDict) -> None:
        for name, moments in self._moments_in_use().items():
            moments[:] = state[name]

    def _moments_in_use(self) -> StateDict:
        moments = {}
        if self._limits.observations:
            moments[f"{PREFIX}.observations"] = self.observation_moments
        if self._limits.rewards:
            moments[f"{PREFIX}.returns"] = self.return_moments
        return moments


def merge_moments(moments: NDArray[np.float64], before: NDArray[np.float64], after: NDArray[np.float64]) -> None:
    """Adds to `moments` the samples that moved another normaliser's moments from `before` to `after`."""

    def sums_about_mean(other: NDArray[np.float64]) -> NDArray[np.float64]:
        count, offset = other[0], other[1] - moments[1]
        return np.array([count, count * offset, count * (other[2] + offset**2)])

    count, offsets, squares = sums_about_mean(moments) + sums_about_mean(after) - sums_about_mean(before)
    moments[:] = count, moments[1] + offsets / count, np.maximum(0, squares / count - (offsets / count) ** 2)


def inverse_std(moments: NDArray[np.float64]) -> Floats:
    return np.asarray(1 / np.sqrt(moments[2] + _EPSILON), np.float32)


def _update_moments(moments: NDArray[np.float64], samples: NDArray[np.floating]) -> None:
    """Adds a batch of samples in place, by the update of Chan, Golub and LeVeque."""
    count, mean, variance = moments
    added, offsets = len(samples), samples - mean
    shift = offsets.sum(0) / (count + added)
    variance[:] = (variance * count + (offsets**2).sum(0)) / (count + added) - shift**2
    mean += shift
    count += added

"""Variants of Gymnasium's classic control tasks, which have the spaces that some presets need."""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv, PendulumEnv

_USUAL_FORCE = 10.0  # newtons, as in CartPole
_FORCE_RANGE = 4.0  # The force may be this many times smaller or larger.
_FORCE_COST = 0.02  # for each newton


class MixedCartPole(CartPoleEnv):
    """An action is a direction, and a force from 2.5 N at -1 to 40 N at 1. A step earns 1, less 0.02 a newton."""

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(render_mode=render_mode)
        self._directions = self.action_space
        self.action_space: Any = spaces.Dict(direction=self._directions, force=spaces.Box(-1, 1, (1,), np.float32))

    def step(self, action: Any) -> Any:
        self.force_mag = _USUAL_FORCE * _FORCE_RANGE ** float(action["force"][0])
        # CartPole checks its argument against the action space.
        mixed, self.action_space = self.action_space, self._directions
        try:
            observation, reward, *rest = super().step(action["direction"])
        finally:
            self.action_space = mixed
        return observation, reward - _FORCE_COST * self.force_mag, *rest


class NoisyPendulum(PendulumEnv):
    """An observation has Pendulum's exact `state`, and `sensors` that measure it with Gaussian noise.

    The noise's standard deviation is `noise` times the largest value of each feature.
    """

    def __init__(self, render_mode: str | None = None, noise: float = 0.1) -> None:
        if type(noise) not in (int, float) or not 0 <= noise <= 100:
            raise ValueError(f"noise must be a number from 0 to 100. It is {noise!r}.")
        super().__init__(render_mode)
        state: Any = self.observation_space
        self._deviations = noise * state.high
        self.observation_space: Any = spaces.Dict(sensors=spaces.Box(-np.inf, np.inf, state.shape), state=state)

    def _get_obs(self) -> Any:
        state = super()._get_obs()
        errors = self._deviations * self.np_random.standard_normal(len(state), np.float32)
        return {"sensors": state + errors, "state": state}

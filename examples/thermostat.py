"""An environment of your own: keep a room near 21 °C, with a heater that is on or off.

triga check Thermostat-v0 --env-module examples/thermostat.py
triga train examples/thermostat.yaml --env-module examples/thermostat.py
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

COMFORTABLE = 21.0


class Thermostat(gymnasium.Env[np.ndarray, int]):
    def __init__(self, leak: float = 0.05) -> None:
        self.leak = leak
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
        self.action_space = spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.inside = self.np_random.uniform(15, 27)
        self.outside = self.np_random.uniform(0, 15)
        return self._observation(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.inside += 1.5 * action - self.leak * (self.inside - self.outside)
        error = abs(self.inside - COMFORTABLE)
        # Each number becomes a chart, and is_success at an episode's end becomes rollout/success_rate.
        info = {"degrees_off": error, "heating": action, "is_success": error < 1.5}
        return self._observation(), -error / 5, False, False, info

    def _observation(self) -> np.ndarray:
        return np.array([(self.inside - COMFORTABLE) / 5, self.outside / 15], np.float32)


gymnasium.register("Thermostat-v0", Thermostat, max_episode_steps=50)

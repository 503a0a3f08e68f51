"""Environments for the tests of wrappers, global generators and large observations. It is also an --env-module."""

import random
import sys

import gymnasium
import numpy as np
from gymnasium import spaces


class Drain(gymnasium.Env):
    """A level falls for 20 steps, and saying whether it is in the upper half scores 1. So 20 is perfect."""

    metadata = {"render_modes": ["rgb_array"]}
    action_space = spaces.Discrete(2)

    def __init__(self, top=1100.0, dtype="float32", render_mode=None):
        self.top, self.dtype = top, dtype
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), np.dtype(dtype).type)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._observe(), {}

    def step(self, action):
        reward = float(action == (self.time < 10))
        self.time += 1
        return self._observe(), reward, self.time == 20, False, {}

    def render(self):
        return np.zeros((2, 2, 3), np.uint8)

    def _observe(self):
        return np.array([self.top - self.time - 20 * (self.time >= 10), 0], self.dtype)


class Noisy(gymnasium.Env):
    """It draws from a global generator when it is made, at each step and when it renders."""

    metadata = Drain.metadata
    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,), np.float32), spaces.Discrete(2)

    def __init__(self, source="numpy", render_mode=None):
        self.draw = {"numpy": np.random.rand, "random": random.random, "torch": _draw_with_torch}[source]
        self.layout = self.draw()

    def reset(self, *, seed=None, options=None):
        return np.float32([self.draw(), self.layout]), {}

    def step(self, action):
        return np.float32([self.draw(), self.layout]), self.draw() + self.layout + int(action), False, False, {}

    def render(self):
        return np.full((2, 2, 3), 255 * self.draw(), np.uint8)


class Sampling(gymnasium.Env):
    """It samples its spaces, two of which all instances share."""

    observation_space, action_space = spaces.Dict(x=spaces.Box(-1, 1, (2,))), spaces.Discrete(2)

    def __init__(self):
        self.prizes = spaces.Box(0, 1, ())

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        reward = self.prizes.sample() + (action == self.action_space.sample())
        return self.observation_space.sample(), reward, False, False, {}


def _draw_with_torch():
    return sys.modules["torch"].rand(()).item()


def normalized_drain(**arguments):
    return gymnasium.wrappers.NormalizeObservation(Drain(**arguments))


gymnasium.register("Drain-v0", Drain)
gymnasium.register("NormalizedDrain-v0", normalized_drain)
gymnasium.register("Noisy-v0", Noisy, max_episode_steps=4)
gymnasium.register("Sampling-v0", Sampling, max_episode_steps=4)

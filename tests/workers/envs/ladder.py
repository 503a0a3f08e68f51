"""Environments whose returns are known in advance, for curricula and stopping rules. It serves as an --env-module."""

import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Ladder(gymnasium.Env):
    """Each step's reward is `height`, whatever the action. `seen` has the height at each step."""

    observation_space = spaces.Box(-1, 1, (4,), np.float32)
    action_space = spaces.Discrete(2)
    made = []

    def __init__(self, height=7, length=10, delay=0.0):
        self.height, self.length, self.delay = height, length, delay
        self.goal, self.size, self.clock, self.simulator = np.zeros(2, np.float32), (1, 1), 0, object()
        self.seen = []
        self.made.append(self)

    @property
    def fixed(self):
        return 1

    def set_height(self, height):
        if height < 0:
            raise ValueError("it is under the ground")
        self.height = height

    def set_actions(self, count):
        self.action_space = spaces.Discrete(count)

    def place(self, x, y):
        self.goal[:] = x, y

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return np.zeros(4, np.float32), {}

    def step(self, action):
        if self.delay:
            time.sleep(self.delay)
        self.clock += 1
        self.seen.append(self.height)
        return np.zeros(4, np.float32), float(self.height), self.clock == self.length, False, {"height": self.height}


class Recital(Ladder):
    """Episodes have one step. An instance that is given `returns` plays them in order, and repeats the last."""

    def __init__(self, returns=(0,)):
        super().__init__(length=1)
        self.returns = list(returns)

    def step(self, action):
        self.height = self.returns.pop(0) if len(self.returns) > 1 else self.returns[0]
        return super().step(action)


class Forwarding(gymnasium.Wrapper):
    """It forwards reads as wrappers did before Gymnasium 1.0, so a careless write would stay on it."""

    def __getattr__(self, name):
        return getattr(self.env, name)


gymnasium.register("Ladder-v0", Ladder)
gymnasium.register("WrappedLadder-v0", lambda **arguments: Forwarding(Ladder(**arguments)))
gymnasium.register("Recital-v0", Recital)

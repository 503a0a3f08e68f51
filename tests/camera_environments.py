"""Environments with images. Release 0.1.0 trained on Glimpse-v0 for tests/releases/images-0.1.0."""

import copy

import gymnasium
import numpy as np
from gymnasium import spaces

GREY = spaces.Box(0, 255, (20, 20, 1), np.uint8)
SPACES = {
    "image": GREY,
    "dict": spaces.Dict(camera=GREY, speed=spaces.Box(-1, 1, (2,))),
    "nested": spaces.Tuple(
        (
            spaces.Dict(front=spaces.Box(0, 255, (21, 23, 3), np.uint8), gear=spaces.Discrete(3)),
            spaces.Box(0, 255, (20, 22), np.uint8),
            spaces.Box(1e9, 1e9 + 50, (1,), np.float64),
        )
    ),
}


class Glimpse(gymnasium.Env):
    """Observes samples of one of SPACES, and rewards a large action."""

    def __init__(self, space="dict"):
        self.observation_space, self.action_space = copy.deepcopy(SPACES[space]), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action[0]), False, False, {}


gymnasium.register("Glimpse-v0", Glimpse, max_episode_steps=4)

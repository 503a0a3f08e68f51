"""Environments with any spaces, and feature extractors of a user's own."""

import gymnasium
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

VECTOR = spaces.Box(-2, 2, (3,))
TWO_FORCES = spaces.Box(np.float32([-1, 0]), np.float32([3, 2]))
IMAGE = spaces.Box(0, 255, (1, 8, 8), np.uint8)
MIXED = spaces.Dict(vector=VECTOR, cell=spaces.Discrete(3), switches=spaces.MultiDiscrete([2, 3]))


class RandomTask(gymnasium.Env):
    """Its observations and rewards are random, and its episodes terminate or are truncated in turn."""

    def __init__(self, observation_space=VECTOR, action_space=TWO_FORCES):
        self.observation_space, self.action_space = observation_space, action_space
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(np.asarray(action, self.action_space.dtype)), action
        self.steps += 1
        return self._observe(), self.np_random.normal(), self.steps % 14 == 7, self.steps % 14 == 0, {}

    def _observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()


class MaskedTask(RandomTask):
    """One option of the first choice is forbidden at each step."""

    def action_masks(self):
        space = self.action_space
        options = space.nvec.sum() if isinstance(space, spaces.MultiDiscrete) else space.n * (1 + len(space.shape))
        return np.arange(options) != self.steps % 2

    def step(self, action):
        assert np.ravel(action)[0] != self.steps % 2
        return super().step(action)


class ResidualExtractor(BaseFeaturesExtractor):
    def __init__(self, observation_space, norm=nn.LayerNorm):
        super().__init__(observation_space, 6)
        self.first, self.second = nn.Linear(observation_space.shape[0], 6), nn.Linear(6, 6)
        self.norm = norm(6)
        self.scale = 1.0

    def forward(self, observations):
        x = self.first(observations * self.scale)
        return x + self.second(self.norm(x).tanh())


class SmallCnn(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 18)
        self.layers = nn.Sequential(nn.Conv2d(1, 2, 3, stride=2), nn.Tanh(), nn.Flatten())

    def forward(self, images):
        return self.layers(images)

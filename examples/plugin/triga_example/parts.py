"""A feature extractor and a wrapper. Each takes the arguments that the spec gives it."""

import gymnasium
import numpy as np
import torch
from torch import Tensor, nn


class FourierFeatures(nn.Module):
    """The features are sines of learnt projections of a Box observation (Li and Pathak, 2021)."""

    def __init__(self, observation_space: gymnasium.spaces.Box, width: int = 64) -> None:
        super().__init__()
        self.projection = nn.Linear(gymnasium.spaces.flatdim(observation_space), width)

    def forward(self, observations: Tensor) -> Tensor:
        return torch.sin(self.projection(observations.flatten(1)))


class NoisySensors(gymnasium.ObservationWrapper):
    def __init__(self, env: gymnasium.Env, deviation: float = 0.01) -> None:
        super().__init__(env)
        self.deviation = deviation

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation + self.np_random.normal(0, self.deviation, observation.shape)

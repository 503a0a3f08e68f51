"""Feature extractors, as users of Stable-Baselines3 write them."""

import gymnasium
import torch
from torch import nn


class CombinedExtractor(nn.Module):
    """A small network for each key of a Dict, whose outputs are concatenated."""

    def __init__(self, observation_space, width=16):
        super().__init__()
        extractors = {}
        for key, subspace in observation_space.spaces.items():
            if isinstance(subspace, gymnasium.spaces.Discrete):
                extractors[key] = nn.Linear(int(subspace.n), 4, bias=False)
            else:
                size = gymnasium.spaces.flatdim(subspace)
                extractors[key] = nn.Sequential(nn.Flatten(), nn.Linear(size, width), nn.LeakyReLU())
        self.extractors = nn.ModuleDict(extractors)

    def forward(self, observations):
        encoded = [extractor(observations[key]) for key, extractor in self.extractors.items()]
        return torch.cat(encoded, dim=1)


class ResidualBlock(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, x):
        out = self.down(nn.functional.gelu(self.up(self.norm(x))))
        out += x
        return out


class ResidualExtractor(nn.Module):
    """Residual blocks that normalise their inputs, as in SimBa (Lee et al., 2025)."""

    def __init__(self, observation_space, width=32, blocks=2):
        super().__init__()
        self.embedding = nn.Linear(observation_space.shape[0], width)
        self.blocks = nn.Sequential(*[ResidualBlock(width) for _ in range(blocks)])
        self.norm = nn.LayerNorm(width)

    def forward(self, observations):
        return self.norm(self.blocks(self.embedding(observations)))


class RegularisedExtractor(nn.Module):
    def __init__(self, observation_space, width=32, dropout=0.1):
        super().__init__()
        self.net = nn.Sequential(
            nn.Flatten(),
            nn.Linear(gymnasium.spaces.flatdim(observation_space), width),
            nn.BatchNorm1d(width),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(width, width),
            nn.ELU(),
        )

    def forward(self, observations):
        return self.net(observations)


class SmallCnn(nn.Module):
    """For small grids, such as MinAtar's, with the channels first."""

    def __init__(self, observation_space, channels=8, features_dim=32):
        super().__init__()
        self.cnn = nn.Sequential(
            nn.Conv2d(observation_space.shape[0], channels, kernel_size=3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(channels, 2 * channels, kernel_size=3, stride=2, padding=1),
            nn.ReLU(),
            nn.Flatten(),
        )
        with torch.no_grad():
            n_flatten = self.cnn(torch.as_tensor(observation_space.sample()[None]).float()).shape[1]
        self.linear = nn.Sequential(nn.Linear(n_flatten, features_dim), nn.ReLU())

    def forward(self, observations):
        return self.linear(self.cnn(observations))

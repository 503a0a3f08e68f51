"""State-dependent exploration (Raffin et al., 2021).

An action's noise is the actor's last hidden layer, times a matrix of normal weights with learnt deviations.
"""

import numpy as np
from torch import Tensor

from triga.kernels import random_numbers
from triga.kernels.config import AgentConfig
from triga.kernels.interfaces import Floats


def log_deviations(latent: Tensor, log_std: Tensor) -> Tensor:
    """Of each sample's actions. `latent` is [batch, units], and `log_std` [dimensions, units]."""
    return 0.5 * (latent**2 @ (2 * log_std).exp().T + 1e-6).log()


def exploration_noise(config: AgentConfig, latent: Tensor, log_std: Tensor, step: int) -> Floats:
    """For acting. An environment's matrix is drawn again at each round, and every so many steps within one."""
    assert config.sde
    age = step // config.envs % config.sde.round_length % config.sde.sample_freq
    normals = random_numbers.normals(
        config.seed, random_numbers.Stream.POLICY, step - age * config.envs, len(latent), *log_std.shape
    )
    return np.asarray(np.einsum("eu,edu->ed", latent.cpu().numpy(), normals * log_std.detach().exp().cpu().numpy()))

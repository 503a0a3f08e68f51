"""State-dependent exploration (Raffin et al., 2021).

An action's noise is the actor's last hidden layer, times a matrix of normal weights with learnt standard deviations.
"""

import numpy as np
from torch import Tensor

from triga.kernels import acting, random_numbers
from triga.kernels.config import AgentConfig
from triga.kernels.interfaces import Floats


def log_deviations(latent: Tensor, log_std: Tensor) -> Tensor:
    """Returns the log standard deviations of each sample's actions.

    `latent` is [batch, units], and `log_std` is [dimensions, units].
    """
    return 0.5 * (latent**2 @ (2 * log_std).exp().T + 1e-6).log()


def exploration_noise(config: AgentConfig, latent: Tensor, log_std: Tensor, step: int) -> Floats:
    """Returns the noise for acting. Each environment has its own matrix, which is resampled as `config.sde` says."""
    assert config.sde
    steps_since_sample = step // config.envs % config.sde.round_length % config.sde.sample_freq
    sampled_at = step - steps_since_sample * config.envs
    normals = random_numbers.normals(config.seed, acting.noise_stream(config), sampled_at, len(latent), *log_std.shape)
    matrices = normals * log_std.detach().exp().cpu().numpy()
    return np.asarray(np.einsum("eu,edu->ed", latent.cpu().numpy(), matrices))

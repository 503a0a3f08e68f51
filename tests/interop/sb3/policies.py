"""Triga policies with random weights, for the tests of conversion."""

import copy

import numpy as np
from gymnasium import spaces

from triga.core.checkpoints import Checkpoint
from triga.core.spaces import Preprocessing, Spaces
from triga.core.spec import parse_spec
from triga.interop.sb3.exporting import to_sb3
from triga.kernels import acting
from triga.kernels.normaliser import Normaliser
from triga.workers.envs.encoding import actions as action_encoding
from triga.workers.envs.encoding import images, space_json
from triga.workers.envs.encoding import observations as observation_encoding
from triga.workers.policies.loading import from_checkpoint


def samples(space, count=25):
    space = copy.deepcopy(space)
    space.seed(7)
    return [space.sample() for _ in range(count)]


def make_policy(algorithm, observations, actions, masked=False, offsets=None, **settings):
    """A checkpoint with random weights and targets, and a normaliser that has seen some observations."""
    small = (
        {"buffer_size": 50, "batch_size": 4, "learning_starts": 4}
        if algorithm in ("dqn", "sac", "tqc", "crossq", "td3", "ddpg")
        else {"n_steps": 4, "n_envs": 1, "ortho_init": False}
    )
    if algorithm == "ppo":
        small |= {"batch_size": 4, "n_epochs": 2}
    hyperparameters = small | {"net_arch": [7, 5]} | settings
    spec = parse_spec({"env": "Sampled-v0", "algorithm": algorithm, "steps": 100, "hyperparameters": hyperparameters})
    described = Spaces(
        observations="",
        actions="",
        masks="action_masks()" if masked else None,
        preprocessing=Preprocessing(offsets=offsets or {}),
        **observation_encoding.describe(observations),
        **images.describe(observations),
        **action_encoding.describe(actions),
    )
    config, generator = spec.settings.config(described, spec.steps, 1), np.random.default_rng(0)
    arrays = {
        name: generator.normal(0, (1.5 / array[0].size) ** 0.5 if array.ndim > 1 else 0.1, array.shape).astype(
            np.float32
        )
        for name, array in config.initial_state().items()
        if name.startswith(("online", "target"))
    }
    arrays |= {name: np.exp(10 * array) for name, array in arrays.items() if name.endswith("renorm.running_var")}
    arrays |= {name: 1 + array for name, array in arrays.items() if name.endswith("renorm.weight")}
    arrays |= {name: np.array(40) for name in arrays if name.endswith("renorm.steps")}
    metadata = {"spec": spec.model_dump(), "spaces": described.model_dump(), "seed": 1, "step": 40}
    metadata |= {"observation_space": space_json.to_json(observations), "action_space": space_json.to_json(actions)}
    normaliser = Normaliser(config)
    encode = from_checkpoint(Checkpoint(arrays | normaliser.state(), metadata))._encode
    seen = np.array([encode(observation) for observation in samples(observations, 7)])
    normaliser.track_observations(seen)
    normaliser.return_moments[:, 0] = 30, 0.5, 4
    if config.choices and not config.rnns:  # Centred scores make the best action depend on the observation.
        scores = acting.NumpyActor(config, arrays).outputs(normaliser.normalise_observations(seen))
        arrays[f"online.actor.{len(config.networks['actor'].layers) - 1}.bias"] -= scores.mean(0)
    return Checkpoint(arrays | normaliser.state(), metadata)


def model_file(**settings):
    """A Stable-Baselines3 zip file for CartPole."""
    return to_sb3(make_policy("a2c", spaces.Box(-5, 5, (4,)), spaces.Discrete(2), **settings)).model

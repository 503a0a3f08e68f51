"""Real Stable-Baselines3 models with random weights, for the tests of conversion."""

import copy

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

VECTOR = spaces.Box(-3, 3, (4,))
MATRIX = spaces.Box(-2, 4, (2, 3), np.float64)
IMAGE = spaces.Box(0, 255, (36, 40, 3), np.uint8)
TINY_IMAGE = spaces.Box(0, 255, (4, 5, 3), np.uint8)
MIXED = spaces.Dict(
    cell=spaces.Discrete(3),
    flags=spaces.MultiBinary(2),
    grid=spaces.MultiDiscrete([2, 3]),
    position=VECTOR,
    wide=MATRIX,
)
# Gymnasium sorts the keys, so a vector part lies before, between and after the images.
CAMERAS = spaces.Dict(
    arm=VECTOR, front=IMAGE, gear=spaces.Discrete(3), rear=spaces.Box(0, 255, (37, 36, 1), np.uint8), wheels=MATRIX
)
TORQUES = spaces.Box(np.float32([2, -1]), np.float32([6, 0]))
THREE = spaces.Discrete(3)


class Sampled(gymnasium.Env):
    """Observes samples of its space, for episodes of five steps."""

    def __init__(self, observation_space, action_space, masked=False):
        self.observation_space, self.action_space = copy.deepcopy((observation_space, action_space))
        self.observation_space.seed(0)
        self.steps = 0
        if masked:
            self.action_masks = lambda: mask_for(action_space, self.steps)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        return self.observation_space.sample(), float(np.sum(action)), self.steps % 5 == 0, False, {}


def cases(actions_by_algorithm, observation_spaces):
    """The quick tests have each algorithm with each of its action spaces. The long ones add every observation space."""
    pairs = [(algorithm, space) for algorithm, actions in actions_by_algorithm.items() for space in actions]
    for number, (algorithm, actions) in enumerate(pairs):
        for row, observations in enumerate(observation_spaces):
            marks = () if row == number % len(observation_spaces) else pytest.mark.long
            name = getattr(algorithm, "__name__", algorithm)
            yield pytest.param(algorithm, observations, actions, marks=marks, id=f"{name}-{number}-{row}")


def mask_for(space, number):
    """Forbids one option of each choice."""
    choices = (
        [2] * space.n
        if isinstance(space, spaces.MultiBinary)
        else np.ravel(getattr(space, "nvec", None) if hasattr(space, "nvec") else space.n)
    )
    return np.concatenate([np.arange(count) != number % count for count in choices])


def vec_env(observation_space, action_space, masked=False):
    return DummyVecEnv([lambda: Sampled(observation_space, action_space, masked)])


def make_model(algorithm, observation_space, action_space, policy=None, normalize=None, **arguments):
    """`normalize` has the arguments of a VecNormalize, which then gets statistics of its own."""
    env = vec_env(observation_space, action_space, algorithm is MaskablePPO)
    if normalize is not None:
        env = VecNormalize(env, **normalize)
        env.reset()
        for _ in range(12):
            env.step(np.array([env.action_space.sample()]))
    if issubclass(algorithm, OffPolicyAlgorithm):
        arguments = {"buffer_size": 50, "batch_size": 4, "learning_starts": 4} | arguments
    arguments["policy_kwargs"] = {"net_arch": [7, 5]} | arguments.get("policy_kwargs", {})
    policy = policy or ("MultiInputPolicy" if isinstance(observation_space, spaces.Dict) else "MlpPolicy")
    model = algorithm(policy, env, seed=1, device="cpu", **arguments)
    with torch.no_grad():
        for parameter in model.policy.parameters():
            parameter.normal_(0, (1.5 / parameter[0].numel()) ** 0.5 if parameter.ndim > 1 else 0.1)
    return model


def save(model, folder, statistics="vecnormalize.pkl"):
    model.save(folder / "model.zip")
    if model.get_vec_normalize_env() and statistics:
        (folder / statistics).parent.mkdir(exist_ok=True)
        model.get_vec_normalize_env().save(folder / statistics)
    return folder / "model.zip"


def require_same_actions(model, policy, observations, normaliser=None, start=0):
    """Also requires that the actions depend on the observation, so that agreement means something."""
    normaliser = normaliser or model.get_vec_normalize_env()
    found = []
    for number, observation in enumerate(observations):
        mask = mask_for(model.action_space, number) if isinstance(model, MaskablePPO) else None
        given = normaliser.normalize_obs(observation) if normaliser else observation
        expected, _ = model.predict(given, deterministic=True, **({} if mask is None else {"action_masks": mask}))
        found.append(policy.predict(observation, action_mask=mask))
        assert np.shape(found[-1]) == expected.shape
        np.testing.assert_allclose(found[-1], expected + start, rtol=0, atol=1e-5)
    assert len(np.unique(found, axis=0)) > 1

"""Each class learns what Stable-Baselines3's own does from the same buffer, round after round."""

import copy
import math
import warnings

import numpy as np
import pytest
import sb3_contrib
import stable_baselines3
import torch
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from tests.sb3.tasks import IMAGE, MIXED, TWO_FORCES, VECTOR, MaskedTask, RandomTask, ResidualExtractor, SmallCnn
from triga import sb3
from triga.sb3 import batches

THREE = spaces.Discrete(3)
SMALL = {"net_arch": [8, 8], "activation_fn": nn.Tanh}
RESIDUAL = {"features_extractor_class": ResidualExtractor}
BATCH_NORM = RESIDUAL | {"features_extractor_kwargs": {"norm": nn.BatchNorm1d}, "optimizer_class": torch.optim.SGD}
ROLLOUT = {"n_steps": 12}
EPOCHS = ROLLOUT | {"batch_size": 8, "n_epochs": 2, "ent_coef": 0.01}
REPLAY = {"batch_size": 8, "learning_starts": 16, "train_freq": 12, "gradient_steps": 3, "buffer_size": 100}
NO_NOISE = REPLAY | {"target_policy_noise": 0.0, "tau": 0.3}


def cosine(progress_remaining):
    return 1e-3 + 1e-2 * math.sin(math.pi * progress_remaining / 2)


def case(name, algorithm, settings, policy=(), observations=VECTOR, actions=TWO_FORCES, is_long=True):
    arguments = (algorithm, settings, SMALL | dict(policy), observations, actions)
    return pytest.param(*arguments, id=f"{algorithm}-{name}", marks=[pytest.mark.long] if is_long else [])


CASES = [
    case("extractor", "PPO", EPOCHS, RESIDUAL, is_long=False),
    case("short batch", "PPO", EPOCHS | {"batch_size": 10, "clip_range_vf": 0.01, "clip_range": cosine}, actions=THREE),
    case("target_kl", "PPO", EPOCHS | {"target_kl": 1e-4, "n_epochs": 6}, RESIDUAL),
    case("dict", "PPO", EPOCHS, observations=MIXED, actions=spaces.MultiDiscrete([2, 3])),
    case("bits", "PPO", EPOCHS, observations=THREE, actions=spaces.MultiBinary(3)),
    case("images", "PPO", EPOCHS, {"features_extractor_class": SmallCnn}, IMAGE, spaces.Box(-1, 1, (2, 2))),
    case("two extractors", "PPO", EPOCHS, RESIDUAL | {"share_features_extractor": False}),
    case("batch norm", "PPO", EPOCHS, BATCH_NORM),
    case("gSDE", "PPO", EPOCHS | {"use_sde": True}, {"squash_output": True, "use_expln": True, "full_std": False}),
    case("plain", "A2C", ROLLOUT, actions=THREE),
    case("gSDE", "A2C", ROLLOUT | {"use_sde": True, "normalize_advantage": True}, {"optimizer_class": RMSpropTFLike}),
    case("discrete", "MaskablePPO", EPOCHS, actions=THREE),
    case("dict", "MaskablePPO", EPOCHS, observations=MIXED, actions=spaces.MultiDiscrete([3, 2])),
    case("bits", "MaskablePPO", EPOCHS, actions=spaces.MultiBinary(2)),
    case("plain", "DQN", REPLAY | {"target_update_interval": 20}, actions=THREE, is_long=False),
    case("n-step", "DQN", REPLAY | {"n_steps": 3}, actions=THREE),
    case("dict", "DQN", REPLAY, {"optimizer_class": torch.optim.AdamW}, MIXED, THREE),
    case("batch norm", "DQN", REPLAY | {"target_update_interval": 20}, BATCH_NORM, actions=THREE),
    case("plain", "SAC", REPLAY | {"target_update_interval": 2, "tau": 0.3}),
    case("fixed", "SAC", REPLAY | {"ent_coef": 0.3, "tau": 0.3}, RESIDUAL | {"share_features_extractor": True}),
    case("AdamW", "SAC", REPLAY, {"n_critics": 3, "optimizer_class": torch.optim.AdamW}, MIXED),
    case("gSDE", "SAC", REPLAY | {"use_sde": True}),
    case("plain", "TQC", REPLAY | {"target_update_interval": 2, "tau": 0.3}),
    case("dict", "TQC", REPLAY | {"top_quantiles_to_drop_per_net": 1}, {"n_critics": 3, "n_quantiles": 4}, MIXED),
    case("gSDE", "TQC", REPLAY | {"use_sde": True, "ent_coef": 0.3, "n_steps": 3}, {"n_quantiles": 5}),
    case("plain", "CrossQ", REPLAY | {"policy_delay": 2}, {"renorm_warmup_steps": 2, "batch_norm_momentum": 0.2}),
    case("gSDE", "CrossQ", REPLAY | {"use_sde": True, "ent_coef": 0.3}, {"use_expln": True, "net_arch": [8]}),
    case("no batch norm", "CrossQ", REPLAY, RESIDUAL | {"batch_norm": False}),
    case("plain", "TD3", NO_NOISE),
    case("shared", "TD3", NO_NOISE, RESIDUAL | {"share_features_extractor": True}),
    case("plain", "DDPG", REPLAY | {"tau": 0.3}),
]


class Twin(BaseCallback):
    """Gives Stable-Baselines3's own model each buffer, and compares the two models after each round."""

    def __init__(self, reference, is_on_policy):
        super().__init__()
        self.reference, self.is_on_policy, self.rounds = reference, is_on_policy, 0

    def _on_training_start(self):
        self.reference.set_logger(Logger(None, []))
        self.reference.policy.load_state_dict(self.model.policy.state_dict())
        self.reference._vec_normalize_env = self.model.get_vec_normalize_env()
        self.initial = copy.deepcopy(self.model.policy.state_dict())
        self.train, self.model.train = self.model.train, self.train_both

    def _on_step(self):
        if self.is_on_policy:
            self.compare_estimates(**self.locals)
        elif isinstance(self.reference, stable_baselines3.DQN):
            self.reference._on_step()
        return True

    @torch.no_grad()
    def compare_estimates(self, /, obs_tensor, actions, values, log_probs, action_masks, **others):
        masks = {} if action_masks is None else {"action_masks": action_masks}
        actions = torch.tensor(actions).reshape(len(actions), -1)
        actions = actions.flatten() if isinstance(self.model.action_space, spaces.Discrete) else actions
        expected = self.model.policy.evaluate_actions(obs_tensor, actions, **masks)
        torch.testing.assert_close((values, log_probs), expected[:2], atol=2e-4, rtol=1e-3)

    def train_both(self, **arguments):
        model, reference = self.model, self.reference
        name = "rollout_buffer" if self.is_on_policy else "replay_buffer"
        setattr(reference, name, copy.deepcopy(getattr(model, name)))
        reference._current_progress_remaining = model._current_progress_remaining
        for train in (reference.train, self.train):
            np.random.seed(self.rounds)
            train(**arguments)
        self.rounds += 1
        for name, expected in reference.policy.state_dict().items():
            change = (expected - self.initial[name]).double().norm()
            assert (model.policy.state_dict()[name] - expected).double().norm() <= 2e-3 * change + 1e-6, name
        logged = {name: value for name, value in model.logger.name_to_value.items() if name.startswith("train/")}
        expected = {name: value for name, value in reference.logger.name_to_value.items() if name.startswith("train/")}
        assert logged == pytest.approx(expected, rel=2e-3, abs=2e-5)


@pytest.fixture
def same_random_numbers(monkeypatch):
    """Both libraries draw the same samples from a replay, and SAC's noise becomes a function of its distribution."""

    def sample_indices(size, count):
        return 2 * np.random.randint(0, size // 2, count) + np.random.randint(0, 2, count)

    def rsample(normal, shape=()):
        noise = (3 * normal.loc + normal.scale).detach().sin()
        return (normal.loc + normal.scale * noise).expand(*shape, *normal.loc.shape)

    monkeypatch.setattr(batches, "sample_indices", sample_indices)
    monkeypatch.setattr(torch.distributions.Normal, "rsample", rsample)


@pytest.mark.parametrize(("algorithm", "settings", "policy_kwargs", "observations", "actions"), CASES)
def test_the_weights_and_logged_values_agree(
    same_random_numbers, algorithm, settings, policy_kwargs, observations, actions
):
    task = MaskedTask if algorithm == "MaskablePPO" else RandomTask
    library = sb3_contrib if hasattr(sb3_contrib, algorithm) else stable_baselines3
    env = make_vec_env(lambda: task(observations, actions), 2, seed=1)
    env = VecNormalize(env, norm_obs=observations is VECTOR)
    policy = "MultiInputPolicy" if observations is MIXED else "MlpPolicy"
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # It is about the short batch.
        model, reference = (
            getattr(module, algorithm)(policy, env, cosine, policy_kwargs=dict(policy_kwargs), seed=2, **settings)
            for module in (sb3, library)
        )
    twin = Twin(reference, is_on_policy="learning_starts" not in settings)
    model.learn(96, twin)
    assert (model.backend, model.backend_reason, twin.rounds) == ("opencl", None, 4)

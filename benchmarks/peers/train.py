"""Trains a spec from standard input with Stable-Baselines3, sb3-contrib or SBX, in the peers' environment.

A setting that the spec leaves out has the peer's own default.
"""

import importlib
import inspect
import json
import math
import sys
import tempfile
import time
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common import noise
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.vec_env import (
    SubprocVecEnv,
    VecFrameStack,
    VecNormalize,
    VecTransposeImage,
    sync_envs_normalization,
)

from triga.workers.envs import wrappers

_WARM_UP_CALLS = 2  # JAX compiles during these first calls of a method.
_CLASS_NAMES = {"ppo_lstm": "RecurrentPPO", "crossq": "CrossQ"}
_POLICY_SETTINGS = ("net_arch", "n_critics", "ortho_init", "log_std_init", "n_quantiles")
_LSTM_SETTINGS = ("lstm_hidden_size", "n_lstm_layers", "enable_critic_lstm", "shared_lstm", "lstm_kwargs")
_TRIGA_ONLY_DEFAULTS = {
    "double_q": False,
    "prioritized_replay": False,
    "features_extractor": None,
    "action_masks": "auto",
    "rnn_type": "lstm",
}
_TRIGA_ONLY_DEFAULTS |= {"precision": "float32", "layer_norm": False, "dropout_rate": 0, "critic_only_keys": []}
# SBX lacks these, and so does a little less work.
_NOT_IN_SBX = {"max_grad_norm", "target_update_interval"}


def time_first_calls(owner: Any, name: str, durations: list[float]) -> None:
    """Appends the seconds of a method's first calls to `durations`, and then restores the method."""
    original = getattr(owner, name)
    calls = 0

    def timed(*arguments: Any, **keywords: Any) -> Any:
        nonlocal calls
        began, recorded_before = time.perf_counter(), len(durations)
        result = original(*arguments, **keywords)
        # The call's time includes any durations that were recorded during it, so it replaces them.
        durations[recorded_before:] = [time.perf_counter() - began]
        calls += 1
        if calls == _WARM_UP_CALLS:
            setattr(owner, name, original)
        return result

    setattr(owner, name, timed)


def time_jax_compilation(durations: list[float]) -> None:
    """Appends the seconds of whatever JAX compiles, which it may also do outside the first calls."""

    def listen(event: str, seconds: float, **_: Any) -> None:
        if "/compile/" in event:
            durations.append(seconds)

    importlib.import_module("jax.monitoring").register_event_duration_secs_listener(listen)


class EvaluationCallback(BaseCallback):
    """Evaluates after a round's updates, as Triga does."""

    def __init__(self, env: Any, every: int, episodes: int) -> None:
        super().__init__()
        self.env, self.every, self.episodes = env, every, episodes
        self.means: list[float] = []

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        if self.every and self.model.num_timesteps // self.every > len(self.means):
            self.evaluate()

    def evaluate(self) -> None:
        if isinstance(self.env, VecNormalize):
            sync_envs_normalization(self.model.get_env(), self.env)
        self.means.append(float(evaluate_policy(self.model, self.env, self.episodes)[0]))


def to_schedule(value: Any) -> Any:
    if isinstance(value, str) and value.startswith("lin_"):
        return lambda remaining: max(0.0, remaining) * float(value[4:])
    return value


def uses_images(spec: dict[str, Any]) -> bool:
    return bool(spec["hyperparameters"].get("cnn") == "nature")


def make_env(spec: dict[str, Any], copies: int, seed: int, training: bool) -> Any:
    if uses_images(spec):
        vec_env_class = SubprocVecEnv if training and spec["env_processes"] else None
        env = make_atari_env(f"ale_py:{spec['env']}", copies, seed, vec_env_cls=vec_env_class)
        return VecTransposeImage(VecFrameStack(env, 4))
    env = make_vec_env(lambda: make_wrapped_env(spec), copies, seed)
    settings = spec["hyperparameters"]
    if normalize := settings.get("normalize"):
        arguments = {} if normalize is True else normalize
        return VecNormalize(env, training, gamma=settings.get("gamma", 0.99), **arguments)
    return env


def make_wrapped_env(spec: dict[str, Any]) -> Any:
    """The wrappers are Triga's own, so that both sides step the same code."""
    env = gymnasium.make(spec["env"], **spec.get("env_kwargs", {}))
    for wrapper in spec.get("wrappers", []):
        ((name, arguments),) = wrapper.items() if isinstance(wrapper, dict) else [(wrapper, {})]
        env = getattr(wrappers, name)(env, **arguments)
    return env


def find_class(module: Any, name: str) -> Any:
    """Returns the class that a spec names, such as LeakyReLU for leaky_relu."""
    classes = {key.lower(): value for key, value in vars(module).items() if isinstance(value, type)}
    return classes[name.replace("_", "")]


def make_model(library: str, spec: dict[str, Any], logs: str | None, device: str) -> Any:
    class_name = _CLASS_NAMES.get(spec["algorithm"], spec["algorithm"].upper())
    model_class = getattr(importlib.import_module(library), class_name)
    seed = spec["seeds"][0]
    settings = {name: to_schedule(value) for name, value in spec["hyperparameters"].items() if name != "normalize"}
    env = make_env(spec, settings.pop("n_envs", 1), seed, training=True)
    for name, default in _TRIGA_ONLY_DEFAULTS.items():
        assert settings.pop(name, default) == default
    extractor_arguments = settings.get("features_extractor_kwargs")
    unused = ("prioritized", "features", "cnn", "stats_window_size")
    settings = {name: value for name, value in settings.items() if not name.startswith(unused)}
    if isinstance(settings.get("train_freq"), list):
        settings["train_freq"] = tuple(settings["train_freq"])

    policy = {name: settings.pop(name) for name in (*_POLICY_SETTINGS, *_LSTM_SETTINGS) if name in settings}
    if settings.pop("use_expln", False):
        policy["use_expln"] = True
    if extractor_arguments:
        policy["features_extractor_kwargs"] = extractor_arguments
    if spec["algorithm"] == "qrdqn":  # The example plug-in has ReLU and torch's default Adam.
        assert settings.pop("kappa") == 1
        settings["activation_fn"] = "relu"
        policy["optimizer_class"] = torch.optim.Adam
    activation = settings.pop("activation_fn", None)
    if library == "sbx":
        unsupported = _NOT_IN_SBX - set(inspect.signature(model_class).parameters)
        settings = {name: value for name, value in settings.items() if name not in unsupported}
    if activation and library == "sbx":
        policy["activation_fn"] = getattr(importlib.import_module("flax.linen"), activation)
    elif activation:
        policy["activation_fn"] = find_class(torch.nn.modules.activation, activation)
    optimiser, arguments = settings.pop("optimizer_class", "auto"), settings.pop("optimizer_kwargs", {})
    if optimiser != "auto":
        policy["optimizer_class"] = (
            RMSpropTFLike if optimiser == "rmsprop_tf_like" else find_class(torch.optim, optimiser)
        )
    if arguments:
        policy["optimizer_kwargs"] = arguments
    if "policy_delay" not in inspect.signature(model_class).parameters:
        assert settings.pop("policy_delay", 1) == 1
    noise_type, deviation = settings.pop("noise_type", "none"), settings.pop("noise_std", 0.1)
    if noise_type != "none":
        noise_class = noise.NormalActionNoise if noise_type == "normal" else noise.OrnsteinUhlenbeckActionNoise
        settings["action_noise"] = noise_class(
            np.zeros(env.action_space.shape), np.full(env.action_space.shape, deviation)
        )
    if settings.pop("replay_buffer_class", None) == "HerReplayBuffer":
        settings["replay_buffer_class"] = HerReplayBuffer
    default_network = "MlpLstmPolicy" if spec["algorithm"] == "ppo_lstm" else "MlpPolicy"
    network = settings.pop("policy", "CnnPolicy" if uses_images(spec) else default_network)
    return model_class(network, env, seed=seed, device=device, tensorboard_log=logs, policy_kwargs=policy, **settings)


def main(library: str, threads: int, device: str) -> None:
    spec = json.load(sys.stdin)
    torch.set_num_threads(threads)
    with tempfile.TemporaryDirectory() as logs:
        model = make_model(library, spec, logs, device)
        every, episodes = spec["evaluation"]["every"], spec["evaluation"]["episodes"]
        evaluations = EvaluationCallback(make_env(spec, 1, spec["seeds"][0] + 1000, training=False), every, episodes)
        warm_up_seconds: list[float] = []
        if library == "sbx":
            time_jax_compilation(warm_up_seconds)
        acting_method = "forward" if hasattr(model, "rollout_buffer") else "predict"
        time_first_calls(model.policy, acting_method, warm_up_seconds)
        time_first_calls(model, "_setup_learn", warm_up_seconds)
        if not uses_images(spec):  # On images, a call of `train` is seconds of real work.
            time_first_calls(model, "train", warm_up_seconds)
        began = time.perf_counter()
        model.learn(spec["steps"], evaluations)
        seconds = time.perf_counter() - began - sum(warm_up_seconds)
    evaluations.evaluate()
    updates = model._n_updates
    if hasattr(model, "n_epochs"):  # PPO counts epochs, and not minibatches.
        updates *= math.ceil(model.n_steps * model.n_envs / model.batch_size)
    result = {"steps": model.num_timesteps, "updates": updates, "train_seconds": seconds}
    print(json.dumps({**result, "eval_mean": evaluations.means[-1], "evaluations": evaluations.means}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])

"""Trains a resolved spec, from standard input, with Stable-Baselines3 or SBX. Runs in the peers' environment."""

import importlib
import inspect
import json
import sys
import tempfile
import time
from typing import Any

import numpy as np
import torch
from stable_baselines3.common import noise
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import (
    SubprocVecEnv,
    VecFrameStack,
    VecNormalize,
    VecTransposeImage,
    sync_envs_normalization,
)

_FIRST_CALLS = 2  # in which JAX compiles
_POLICY_SETTINGS = ("net_arch", "n_critics", "ortho_init", "log_std_init")
_ONLY_TRIGAS = {"double_q": False, "prioritized_replay": False, "features_extractor": None, "action_masks": "auto"}
_ONLY_TRIGAS |= {"precision": "float32"}
# SBX lacks these, and so does a little less work.
_NOT_IN_SBX = {"max_grad_norm", "target_update_interval"}


def leave_out_first_calls(owner: Any, name: str, spent: list[float]) -> None:
    original, calls = getattr(owner, name), []

    def timed(*arguments: Any, **keywords: Any) -> Any:
        began, before = time.perf_counter(), len(spent)
        result = original(*arguments, **keywords)
        spent[before:] = [time.perf_counter() - began]
        calls.append(1)
        if len(calls) == _FIRST_CALLS:
            setattr(owner, name, original)
        return result

    setattr(owner, name, timed)


def leave_out_compiling(spent: list[float]) -> None:
    """Whatever JAX compiles outside those calls."""

    def listen(event: str, seconds: float, **_: Any) -> None:
        if "/compile/" in event:
            spent.append(seconds)

    importlib.import_module("jax.monitoring").register_event_duration_secs_listener(listen)


class Evaluations(BaseCallback):
    """After a round's updates, as Triga evaluates."""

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


def schedule(value: Any) -> Any:
    if isinstance(value, str) and value.startswith("lin_"):
        return lambda remaining: max(0.0, remaining) * float(value[4:])
    return value


def sees_pictures(spec: dict[str, Any]) -> bool:
    return bool(spec["hyperparameters"].get("cnn") == "nature")


def make_env(spec: dict[str, Any], copies: int, seed: int, training: bool) -> Any:
    if sees_pictures(spec):
        kind = SubprocVecEnv if training and spec["env_processes"] else None
        return VecTransposeImage(
            VecFrameStack(make_atari_env(f"ale_py:{spec['env']}", copies, seed, vec_env_cls=kind), 4)
        )
    env, settings = make_vec_env(spec["env"], copies, seed, env_kwargs=spec["env_kwargs"]), spec["hyperparameters"]
    return (
        VecNormalize(env, training, gamma=settings["gamma"], **settings["normalize"]) if settings["normalize"] else env
    )


def make_model(library: str, spec: dict[str, Any], logs: str | None, device: str) -> Any:
    kind, seed = getattr(importlib.import_module(library), spec["algorithm"].upper()), spec["seeds"][0]
    settings = {name: schedule(value) for name, value in spec["hyperparameters"].items() if name != "normalize"}
    env = make_env(spec, settings.pop("n_envs"), seed, training=True)
    for name, default in _ONLY_TRIGAS.items():
        assert settings.pop(name, default) == default
    unused = ("prioritized", "features", "cnn", "stats_window_size")
    settings = {name: value for name, value in settings.items() if not name.startswith(unused)}
    if isinstance(settings.get("train_freq"), list):
        settings["train_freq"] = tuple(settings["train_freq"])

    policy = {name: settings.pop(name) for name in _POLICY_SETTINGS if name in settings}
    activation = settings.pop("activation_fn")
    if library == "sbx":
        policy["activation_fn"] = getattr(importlib.import_module("flax.linen"), activation)
        lacking = _NOT_IN_SBX - set(inspect.signature(kind).parameters)
        settings = {name: value for name, value in settings.items() if name not in lacking}
    else:
        policy["activation_fn"] = {"relu": torch.nn.ReLU, "tanh": torch.nn.Tanh}[activation]
    noise_type, deviation = settings.pop("noise_type", "none"), settings.pop("noise_std", 0)
    if noise_type != "none":
        process = noise.NormalActionNoise if noise_type == "normal" else noise.OrnsteinUhlenbeckActionNoise
        settings["action_noise"] = process(np.zeros(env.action_space.shape), np.full(env.action_space.shape, deviation))
    network = "CnnPolicy" if sees_pictures(spec) else "MlpPolicy"
    return kind(network, env, seed=seed, device=device, tensorboard_log=logs, policy_kwargs=policy, **settings)


def main(library: str, threads: int, device: str) -> None:
    spec = json.load(sys.stdin)
    torch.set_num_threads(threads)
    with tempfile.TemporaryDirectory() as logs:
        model = make_model(library, spec, logs, device)
        every, episodes = spec["evaluation"]["every"], spec["evaluation"]["episodes"]
        evaluations = Evaluations(make_env(spec, 1, spec["seeds"][0] + 1000, training=False), every, episodes)
        warming: list[float] = []
        if library == "sbx":
            leave_out_compiling(warming)
        acting = "forward" if hasattr(model, "rollout_buffer") else "predict"
        # On pictures a call of train is seconds of real work.
        for owner, name in [(model.policy, acting), (model, "_setup_learn")] + [(model, "train")] * (
            not sees_pictures(spec)
        ):
            leave_out_first_calls(owner, name, warming)
        began = time.perf_counter()
        model.learn(spec["steps"], evaluations)
        seconds = time.perf_counter() - began - sum(warming)
    evaluations.evaluate()
    # PPO counts epochs.
    per_count = -(-model.n_steps * model.n_envs // model.batch_size) if spec["algorithm"] == "ppo" else 1
    result = {"steps": model.num_timesteps, "updates": model._n_updates * per_count, "train_seconds": seconds}
    print(json.dumps({**result, "eval_mean": evaluations.means[-1], "evaluations": evaluations.means}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])

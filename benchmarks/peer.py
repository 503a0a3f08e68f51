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
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization

_FIRST_CALLS = 2  # in which JAX compiles
_POLICY_SETTINGS = ("net_arch", "n_critics", "ortho_init", "log_std_init")
_ONLY_TRIGAS = {"double_q": False, "prioritized_replay": False, "features_extractor": None, "action_masks": "auto"}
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


def make_env(spec: dict[str, Any], copies: int, seed: int, training: bool) -> Any:
    env, settings = make_vec_env(spec["env"], copies, seed), spec["hyperparameters"]
    return (
        VecNormalize(env, training, gamma=settings["gamma"], **settings["normalize"]) if settings["normalize"] else env
    )


def make_model(library: str, spec: dict[str, Any], logs: str) -> Any:
    kind, seed = getattr(importlib.import_module(library), spec["algorithm"].upper()), spec["seeds"][0]
    settings = {name: schedule(value) for name, value in spec["hyperparameters"].items() if name != "normalize"}
    env = make_env(spec, settings.pop("n_envs"), seed, training=True)
    for name, default in _ONLY_TRIGAS.items():
        assert settings.pop(name, default) == default
    unused = ("prioritized", "features", "stats_window_size")
    settings = {name: value for name, value in settings.items() if not name.startswith(unused)}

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
    return kind("MlpPolicy", env, seed=seed, device="cpu", tensorboard_log=logs, policy_kwargs=policy, **settings)


def main(library: str) -> None:
    spec = json.load(sys.stdin)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as logs:
        model = make_model(library, spec, logs)
        every, episodes = spec["evaluation"]["every"], spec["evaluation"]["episodes"]
        evaluations = Evaluations(make_env(spec, 1, spec["seeds"][0] + 1000, training=False), every, episodes)
        warming: list[float] = []
        if library == "sbx":
            leave_out_compiling(warming)
        acting = "forward" if hasattr(model, "rollout_buffer") else "predict"
        for owner, name in ((model, "train"), (model.policy, acting), (model, "_setup_learn")):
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
    main(sys.argv[1])

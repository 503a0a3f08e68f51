"""Trains a resolved spec, from standard input, with Stable-Baselines3 or SBX. Runs in the peers' environment."""

import importlib
import json
import sys
import tempfile
import time
from typing import Any

import torch
from stable_baselines3.common.evaluation import evaluate_policy

_FIRST_CALLS = 2  # in which JAX compiles


def leave_out_first_calls(owner: Any, name: str, spent: list[float]) -> None:
    original, calls = getattr(owner, name), []

    def timed(*arguments: Any, **keywords: Any) -> Any:
        began = time.perf_counter()
        result = original(*arguments, **keywords)
        spent.append(time.perf_counter() - began)
        calls.append(1)
        if len(calls) == _FIRST_CALLS:
            setattr(owner, name, original)
        return result

    setattr(owner, name, timed)


def main(library: str) -> None:
    spec = json.load(sys.stdin)
    settings = spec["hyperparameters"]
    assert (settings.pop("activation_fn"), settings.pop("double_q")) == ("relu", False)
    if library == "sbx":  # it has neither, and so does a little less work
        del settings["max_grad_norm"], settings["stats_window_size"]
    torch.set_num_threads(1)
    policy = {"net_arch": settings.pop("net_arch")}
    with tempfile.TemporaryDirectory() as logs:
        model = importlib.import_module(library).DQN(
            "MlpPolicy",
            spec["env"],
            seed=spec["seeds"][0],
            device="cpu",
            tensorboard_log=logs,
            policy_kwargs=policy,
            **settings,
        )
        warming: list[float] = []
        for owner, name in ((model, "train"), (model.policy, "predict"), (model, "_setup_learn")):
            leave_out_first_calls(owner, name, warming)
        began = time.perf_counter()
        model.learn(spec["steps"])
        seconds = time.perf_counter() - began - sum(warming)
    mean, _ = evaluate_policy(model, model.get_env(), spec["evaluation"]["episodes"])
    result = {
        "steps": model.num_timesteps,
        "updates": model._n_updates,
        "train_seconds": seconds,
        "eval_mean": float(mean),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[1])

"""Trains a resolved spec from standard input with `triga.sb3`, as a script would: with Monitor and an EvalCallback."""

import json
import math
import sys
import time
from typing import Any

import torch
from stable_baselines3.common import callbacks
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy

from benchmarks.peers.train import make_env, make_model

EVALUATIONS = 5


class OwnCallback(BaseCallback):
    """Stands for a script's own callback that leaves the networks alone, such as a curriculum's."""

    def _on_step(self) -> bool:
        return True


def train(spec: dict[str, Any], has_own_callback: bool) -> dict[str, Any]:
    def evaluate_and_time(*args: Any, **kwargs: Any) -> Any:
        began = time.perf_counter()
        result = evaluate_policy(*args, **kwargs)
        evaluation_times.append(time.perf_counter() - began)
        return result

    evaluation_times: list[float] = []
    callbacks.evaluate_policy = evaluate_and_time
    torch.set_num_threads(1)
    model = make_model("triga.sb3", spec, None, "cpu")
    evaluation_env = make_env(spec, 1, spec["seeds"][0] + 1000, training=False)
    evaluations = EvalCallback(evaluation_env, eval_freq=spec["steps"] // model.n_envs // EVALUATIONS, verbose=0)
    began = time.perf_counter()
    model._current_kernel()
    compiled = time.perf_counter()
    model.learn(spec["steps"], [evaluations, OwnCallback()] if has_own_callback else evaluations)
    seconds = time.perf_counter() - compiled - sum(evaluation_times)
    assert model.backend == "opencl", model.backend_reason
    updates = model._n_updates
    if hasattr(model, "n_epochs"):  # PPO counts epochs, and not minibatches.
        updates *= math.ceil(model.n_steps * model.n_envs / model.batch_size)
    eval_mean, _ = evaluate_policy(model, evaluation_env, spec["evaluation"]["episodes"])
    result = {"steps": model.num_timesteps, "updates": updates, "train_seconds": seconds, "eval_mean": eval_mean}
    return result | {"compile_seconds": compiled - began, "evaluation_seconds": sum(evaluation_times)}


if __name__ == "__main__":
    print(json.dumps(train(json.load(sys.stdin), "--own-callback" in sys.argv)))

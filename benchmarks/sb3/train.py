"""Trains a resolved spec from standard input with `triga.sb3`, as a script would: with Monitor and an EvalCallback."""

import json
import math
import sys
import time
from typing import Any

import torch
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy

from benchmarks.peers.train import make_env, make_model

EVALUATIONS = 5


class TimedEvalCallback(EvalCallback):
    seconds = 0.0

    def _on_step(self) -> bool:
        if self.n_calls % self.eval_freq:
            return super()._on_step()
        began = time.perf_counter()
        continues = super()._on_step()
        self.seconds += time.perf_counter() - began
        return continues


def train(spec: dict[str, Any]) -> dict[str, Any]:
    torch.set_num_threads(1)
    model = make_model("triga.sb3", spec, None, "cpu")
    evaluation_env = make_env(spec, 1, spec["seeds"][0] + 1000, training=False)
    evaluations = TimedEvalCallback(evaluation_env, eval_freq=spec["steps"] // model.n_envs // EVALUATIONS, verbose=0)
    began = time.perf_counter()
    model._current_kernel()
    compiled = time.perf_counter()
    model.learn(spec["steps"], evaluations)
    seconds = time.perf_counter() - compiled - evaluations.seconds
    assert model.backend == "opencl", model.backend_reason
    updates = model._n_updates
    if spec["algorithm"] == "ppo":  # PPO counts epochs, and not minibatches.
        updates *= math.ceil(model.n_steps * model.n_envs / model.batch_size)
    eval_mean, _ = evaluate_policy(model, evaluation_env, spec["evaluation"]["episodes"])
    result = {"steps": model.num_timesteps, "updates": updates, "train_seconds": seconds, "eval_mean": eval_mean}
    return result | {"compile_seconds": compiled - began, "evaluation_seconds": evaluations.seconds}


if __name__ == "__main__":
    print(json.dumps(train(json.load(sys.stdin))))

"""Pong beside Stable-Baselines3, A3C beside a plain one in torch, and the two ways to step Atari."""

import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from benchmarks import common
from tests.harness import ROOT
from triga.core.spec import parse_spec
from triga.workers.envs.adapter import EnvAdapter, EnvConfig

ROUNDS = 3
PONG = "PongNoFrameskip-v4"
# RL Zoo's settings. DQN's replay is filled for less long, and then each step is the same work.
ON_PONG = {
    "ppo": (4096, {"n_envs": 8, "n_steps": 128, "n_epochs": 4, "batch_size": 256, "ent_coef": 0.01}),
    "dqn": (
        2400,
        {"buffer_size": 100_000, "learning_starts": 100, "target_update_interval": 1000, "exploration_final_eps": 0.01},
    ),
}
_BRIEFLY = {"evaluation": {"every": 0, "episodes": 1}}
Side = Callable[[dict[str, Any]], dict[str, Any]]


def pong_spec(algorithm: str, times: int = 1) -> dict[str, Any]:
    steps, settings = ON_PONG[algorithm]
    document = {"env": PONG, "algorithm": algorithm, "steps": times * steps, **_BRIEFLY}
    return parse_spec(document | {"hyperparameters": {"cnn": "nature", **settings}}).model_dump()


def in_turn(title: str, spec: dict[str, Any], ours: Side, theirs: Side, is_same_work: bool = True) -> list[float]:
    """Our speed over theirs, in each round."""
    pairs = [[side({**spec, "seeds": [seed]}) for side in (ours, theirs)] for seed in range(1, ROUNDS + 1)]
    work = {(run["steps"], run["updates"]) for pair in pairs for run in pair}
    assert len(work) == 1 or not is_same_work, f"the sides did different work: {work}"
    print(f"\n{title}: {spec['steps']:,} steps; median (range) of {ROUNDS}")
    rates = [[run["steps"] / run["train_seconds"] for run in pair] for pair in pairs]
    used = ", ".join(sorted({pair[0]["backend"] for pair in pairs}))
    for place, name in enumerate((f"Triga, on {used}", "The other")):
        each = statistics.median(pair[place]["steps"] / pair[place]["updates"] for pair in pairs)
        print(f"  {name:<24}{common.spread([it[place] for it in rates], ',.0f')} steps/s, {each:.1f} steps an update")
    return [ours / theirs for ours, theirs in rates]


def holds(ratios: list[float], target: float, aim: str = "") -> bool:
    claim = f"Triga is {common.spread(ratios, '.2f')} times as fast; the target is {target}{aim}"
    return common.verdict(statistics.median(ratios) >= target, claim)


def pong() -> bool:
    verdicts = []
    for algorithm in ON_PONG:
        for threads in sorted({1, len(common.cores())}):
            core = common.cores()[-1] if threads == 1 else None
            ratios = in_turn(
                f"{algorithm.upper()} on Pong beside Stable-Baselines3, on {threads} core(s)",
                pong_spec(algorithm),
                lambda spec, core=core, threads=threads: common.train(spec, core, threads),
                lambda spec, core=core, threads=threads: common.train_peer("stable_baselines3", spec, core, threads),
            )
            verdicts.append(holds(ratios, 1, ", and the aim 1.5"))
    return all(verdicts)


def a3c() -> bool:
    cores, verdicts = len(common.cores()), []
    baseline = [common.PEERS_PYTHON, "-P", str(ROOT / "benchmarks/plain_a3c.py")]
    for env, steps, cnn, processes in (("CartPole-v1", 40_000, "none", 0), (PONG, 12_000, "small", cores)):
        document = {"env": env, "algorithm": "a3c", "steps": steps, "hyperparameters": {"cnn": cnn}, **_BRIEFLY}
        ratios = in_turn(
            f"A3C with 16 agents on {env} beside a plain one, on {cores} cores",
            parse_spec(document | {"env_processes": processes}).model_dump(),
            common.train,
            lambda spec: common.last_line_of(baseline, spec, None),
            is_same_work=False,
        )
        verdicts.append(holds(ratios, 2))
    return all(verdicts)


def emulators() -> bool:
    allowed = common.cores()
    os.sched_setaffinity(0, allowed[-1:])  # before the vector environment starts its thread
    try:
        seconds = _steps_in_turn()
    finally:
        os.sched_setaffinity(0, allowed)
    print("\nA step of Pong with its preprocessing, among 8 copies on one core; median (range) of 5")
    for name, spent in zip(("Triga's wrapper", "ale-py's vector environment"), seconds.T, strict=True):
        print(f"  {name}: {common.spread(1e6 * spent, '.0f')} µs")
    ours, theirs = np.median(seconds, 0)
    return common.verdict(ours <= theirs, "the one that Triga uses is the faster")


def _steps_in_turn(rounds: int = 5, steps: int = 300, copies: int = 8) -> np.ndarray:
    """Each side's seconds for a step, in each round."""
    own = [EnvAdapter(EnvConfig(PONG, keeps_image_bytes=True)) for _ in range(copies)]
    vector = gymnasium.make_vec("ALE/Pong-v5", copies, num_threads=1, repeat_action_probability=0.0)
    steppers = (lambda row: [env.step(action) for env, action in zip(own, row, strict=True)], vector.step)
    seconds = np.zeros((rounds, len(steppers)))
    for seed in range(rounds):
        vector.reset(seed=seed)
        for env in own:
            env.reset(seed)
        for row in np.random.default_rng(seed).integers(6, size=(steps, copies)):
            for side, step in enumerate(steppers):
                began = time.perf_counter()
                step(row)
                seconds[seed, side] += time.perf_counter() - began
    return seconds / (steps * copies)

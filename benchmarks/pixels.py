"""Pong beside Stable-Baselines3, A3C beside a plain one in torch, and the two ways to step Atari."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from benchmarks import common
from tests.harness import ROOT
from triga.workers.envs.adapter import Environment, Recipe
from triga.workers.spec import parse_spec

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
    own = [Environment(Recipe(PONG, keeps_bytes=True)) for _ in range(8)]
    vector = gymnasium.make_vec("ALE/Pong-v5", len(own), num_threads=1, repeat_action_probability=0.0)
    seconds: dict[str, list[float]] = {"Triga's wrapper": [], "ale-py's vector environment": []}
    steppers = (lambda row: [env.step(action) for env, action in zip(own, row, strict=True)], vector.step)
    for seed in range(5):
        vector.reset(seed=seed)
        for env in own:
            env.reset(seed)
        for step, spent in zip(steppers, seconds.values(), strict=True):
            actions, began = np.random.default_rng(seed).integers(6, size=(300, len(own))), time.perf_counter()
            for row in actions:
                step(row)
            spent.append(1e6 * (time.perf_counter() - began) / actions.size)
    print("\nA step of Pong with its preprocessing, among 8 copies on one thread; median (range) of 5")
    for name, spent in seconds.items():
        print(f"  {name}: {common.spread(spent, '.0f')} µs")
    ours, theirs = map(statistics.median, seconds.values())
    return common.verdict(ours <= theirs, "the one that Triga uses is the faster")

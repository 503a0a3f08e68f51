"""Compares Pong with Stable-Baselines3's, A3C with a plain one in torch, and two ways to step Atari."""

import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from benchmarks import common
from triga.core.spec import parse_spec
from triga.workers.envs.adapter import EnvAdapter, EnvConfig

ROUNDS = 3
PONG = "PongNoFrameskip-v4"
# These are steps and RL Zoo's settings. DQN starts to learn sooner, and each step after that is the same work.
PONG_WORKLOADS = {
    "ppo": (4096, {"n_envs": 8, "n_steps": 128, "n_epochs": 4, "batch_size": 256, "ent_coef": 0.01}),
    "dqn": (
        2400,
        {"buffer_size": 100_000, "learning_starts": 100, "target_update_interval": 1000, "exploration_final_eps": 0.01},
    ),
}
_ONE_EVALUATION = {"evaluation": {"every": 0, "episodes": 1}}
TrainFunction = Callable[[dict[str, Any]], dict[str, Any]]


def pong_spec(algorithm: str, length_factor: int = 1) -> dict[str, Any]:
    steps, settings = PONG_WORKLOADS[algorithm]
    document = {"env": PONG, "algorithm": algorithm, "steps": length_factor * steps, **_ONE_EVALUATION}
    return parse_spec(document | {"hyperparameters": {"cnn": "nature", **settings}}).model_dump()


def compare_speeds(
    title: str, spec: dict[str, Any], train: TrainFunction, train_peer: TrainFunction, is_same_work: bool = True
) -> list[float]:
    """Trains with Triga and with a peer in turn, and returns Triga's speed over the peer's in each round."""
    triga_runs, peer_runs = [], []
    for seed in range(1, ROUNDS + 1):
        triga_runs.append(train({**spec, "seeds": [seed]}))
        peer_runs.append(train_peer({**spec, "seeds": [seed]}))
    if is_same_work:
        work = {(run["steps"], run["updates"]) for run in triga_runs + peer_runs}
        assert len(work) == 1, f"the sides did different work: {work}"
    print(f"\n{title}: {spec['steps']:,} steps; median (range) of {ROUNDS}")
    backends = ", ".join(sorted({run["backend"] for run in triga_runs}))
    triga_rates = _report_rates(f"Triga, on {backends}", triga_runs)
    peer_rates = _report_rates("The peer", peer_runs)
    return common.ratios(triga_rates, peer_rates)


def _report_rates(name: str, runs: list[dict[str, Any]]) -> list[float]:
    rates = [common.steps_per_second(run) for run in runs]
    steps_per_update = statistics.median(run["steps"] / run["updates"] for run in runs)
    print(f"  {name:<24}{common.spread(rates, ',.0f')} steps/s, {steps_per_update:.1f} steps an update")
    return rates


def speed_verdict(ratios: list[float], target: float, remark: str = "") -> bool:
    claim = f"Triga is {common.spread(ratios, '.2f')} times as fast; the target is {target}{remark}"
    return common.verdict(statistics.median(ratios) >= target, claim)


def run_pong() -> bool:
    verdicts = []
    for algorithm in PONG_WORKLOADS:
        for threads in sorted({1, len(common.cores())}):
            core = common.cores()[-1] if threads == 1 else None
            ratios = compare_speeds(
                f"{algorithm.upper()} on Pong beside Stable-Baselines3, on {threads} core(s)",
                pong_spec(algorithm),
                partial(common.train, core=core, threads=threads),
                partial(common.train_peer, "stable_baselines3", core=core, threads=threads),
            )
            verdicts.append(speed_verdict(ratios, 1, ", and the aim 1.5"))
    return all(verdicts)


def run_a3c() -> bool:
    cores = len(common.cores())
    verdicts = []
    for env, steps, cnn, processes in (("CartPole-v1", 40_000, "none", 0), (PONG, 12_000, "small", cores)):
        document = {"env": env, "algorithm": "a3c", "steps": steps, "hyperparameters": {"cnn": cnn}, **_ONE_EVALUATION}
        ratios = compare_speeds(
            f"A3C with 16 agents on {env} beside a plain one, on {cores} cores",
            parse_spec(document | {"env_processes": processes}).model_dump(),
            common.train,
            partial(common.run_for_json, common.peer_command("plain_a3c.py"), core=None),
            is_same_work=False,
        )
        verdicts.append(speed_verdict(ratios, 2))
    return all(verdicts)


def run_emulators() -> bool:
    cores = common.cores()
    os.sched_setaffinity(0, cores[-1:])  # This must precede the start of the vector environment's thread.
    try:
        adapter_seconds, vector_seconds = _time_steps().T
    finally:
        os.sched_setaffinity(0, cores)
    print("\nA step of Pong with its preprocessing, among 8 copies on one core; median (range) of 5")
    print(f"  Triga's wrapper: {common.spread(1e6 * adapter_seconds, '.0f')} µs")
    print(f"  ale-py's vector environment: {common.spread(1e6 * vector_seconds, '.0f')} µs")
    is_faster = np.median(adapter_seconds) <= np.median(vector_seconds)
    return common.verdict(is_faster, "the one that Triga uses is the faster")


def _time_steps(rounds: int = 5, steps: int = 300, copies: int = 8) -> np.ndarray:
    """Returns the seconds of one step, with a row for each round, and columns for Triga's wrapper and ale-py's."""
    adapters = [EnvAdapter(EnvConfig(PONG, image_starts=[0])) for _ in range(copies)]
    vector_env = gymnasium.make_vec("ALE/Pong-v5", copies, num_threads=1, repeat_action_probability=0.0)

    def step_adapters(actions: np.ndarray) -> list[Any]:
        return [env.step(action) for env, action in zip(adapters, actions, strict=True)]

    seconds = np.zeros((rounds, 2))
    for seed in range(rounds):
        vector_env.reset(seed=seed)
        for env in adapters:
            env.reset(seed)
        for actions in np.random.default_rng(seed).integers(6, size=(steps, copies)):
            for column, step in enumerate((step_adapters, vector_env.step)):
                began = time.perf_counter()
                step(actions)
                seconds[seed, column] += time.perf_counter() - began
    return seconds / (steps * copies)

"""Trying an environment with random actions, before any training."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from triga.workers.algorithms import ALGORITHMS
from triga.workers.envs.adapter import Environment
from triga.workers.envs.faults import EnvironmentFault
from triga.workers.envs.info import InfoMeans
from triga.workers.problems import BadInput
from triga.workers.spaces import Spaces

_TRIAL_STEPS = 2000
_TRIAL_SECONDS = 10.0
_REPEATED_STEPS = 20


@dataclass
class Findings:
    spaces: Spaces
    obstacles: dict[str, str | None]  # for each algorithm, why it does not fit
    steps: int = 0
    episodes: int = 0
    steps_per_second: float = 0.0
    metrics: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def probe(env_id: str, kwargs: Mapping[str, Any]) -> Spaces:
    """The spaces, once one reset and one step have worked."""
    env = Environment(env_id, kwargs)
    try:
        if env.spaces.observation_size:
            env.reset(seed=0)
            env.step_with(env.gymnasium.action_space.sample())
    except EnvironmentFault as fault:
        raise BadInput.at("env", str(fault)) from fault
    finally:
        env.close()
    return env.spaces


def check(env_id: str, kwargs: Mapping[str, Any]) -> Findings:
    env = Environment(env_id, kwargs)
    findings = Findings(env.spaces, {name: _obstacle(name, env.spaces) for name in ALGORITHMS})
    try:
        if env.spaces.observation_size:
            _play(env, findings)
            if not all(map(np.array_equal, _opening(env), _opening(env))):
                findings.warnings.append(
                    "The same seed and actions gave different observations, so runs may not repeat. "
                    "Call super().reset(seed=seed), and draw from self.np_random."
                )
    except EnvironmentFault as fault:
        findings.faults.append(str(fault))
    finally:
        findings.warnings.extend(filter(None, [env.close()]))
    return findings


def _obstacle(algorithm: str, spaces: Spaces) -> str | None:
    try:
        ALGORITHMS[algorithm]().config(spaces, steps=1, seed=0)
    except BadInput as error:
        return error.problems[0].message
    return None


def _play(env: Environment, findings: Findings) -> None:
    actions, infos = env.gymnasium.action_space, InfoMeans()
    actions.seed(0)
    env.reset(seed=0)
    rewards, spent = set(), 0.0
    while findings.steps < _TRIAL_STEPS and spent < _TRIAL_SECONDS:
        action = actions.sample()
        began = time.perf_counter()
        _, reward, terminated, truncated, info = env.step_with(action)
        infos.add(info)
        if terminated or truncated:
            findings.episodes += 1
            env.reset()
        spent += time.perf_counter() - began
        findings.steps += 1
        rewards.add(reward)
    findings.steps_per_second = findings.steps / spent
    findings.metrics = sorted(infos.take())
    if not findings.episodes and env.time_limit is None:
        findings.warnings.append(
            f"No episode ended in {findings.steps:,} steps, and there is no time limit. "
            "Set one with env_kwargs: {max_episode_steps: 1000}."
        )
    if rewards == {0.0}:
        findings.warnings.append("Every reward was 0, so random play gives an agent nothing to learn from.")


def _opening(env: Environment) -> list[Any]:
    env.gymnasium.action_space.seed(1)
    seen = [env.reset(seed=1)]
    for _ in range(_REPEATED_STEPS):
        observation, _, terminated, truncated, _ = env.step_with(env.gymnasium.action_space.sample())
        seen.append(observation)
        if terminated or truncated:
            break
    return seen

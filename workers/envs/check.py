"""Trying an environment with random actions, before any training."""

import contextlib
import copy
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np
from pydantic import ValidationError

from triga.kernels.config import World
from triga.kernels.interfaces import Floats
from triga.workers.algorithms import ALGORITHMS, plugin_names, settings_of
from triga.workers.envs import actions, generators, ineffective_wrappers, loading, native, remarks
from triga.workers.envs.adapter import Environment, Recipe
from triga.workers.envs.faults import EnvironmentFault
from triga.workers.envs.info import InfoMeans
from triga.workers.envs.normalize_wrappers import REMEDY
from triga.workers.problems import BadInput, Problem
from triga.workers.spaces import Spaces
from triga.workers.spec import Spec

_TRIAL_STEPS = 2000
_TRIAL_SECONDS = 10.0
_REPEATED_STEPS = 20
_GLANCE_STEPS, _GLANCE_SECONDS = 15, 0.02


@dataclass
class Findings:
    spaces: Spaces
    obstacles: dict[str, str | None]  # for each algorithm, why it does not fit
    in_kernel: bool = False
    steps: int = 0
    episodes: int = 0
    steps_per_second: float = 0.0
    metrics: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def probe_spec(spec: Spec, times: list[float]) -> tuple[Environment, list[Problem]]:
    """Probe a spec's environment as training and evaluation have it. Raises BadInput if no run could use it.

    The problems that it returns refuse only a new launch: a run that 0.1.0 began can go on in spite of them.
    """
    recipe, with_masks = Recipe(spec.env, spec.env_kwargs, spec.wrappers), bool(spec.settings.action_masks)
    try:
        env = probe(recipe, with_masks, times)
        problems = ineffective_wrappers.problems(spec, env)
    except BadInput as error:
        if not any(REMEDY in problem.message for problem in error.problems):
            raise
        env = probe(recipe._replace(preprocessing=None), with_masks, times)
        problems = list(error.problems)
    if spec.evaluation.env_kwargs:
        kwargs = loading.overridden_kwargs(spec.env, spec.env_kwargs, spec.evaluation.env_kwargs)
        try:
            evaluated = probe(recipe._replace(kwargs=kwargs, preprocessing=env.spaces.preprocessing), with_masks)
            evaluated.require_spaces_of(env, "")
        except BadInput as error:
            raise BadInput.at("evaluation.env_kwargs", error.problems[0].message) from error
    return env, problems


def probe(recipe: Recipe, with_masks: bool = True, times: list[float] | None = None) -> Environment:
    """The environment, closed again, once one reset and one step have worked.

    With `times` it takes a few more, and leaves there the wall and processor seconds of a usual one.
    """
    env = Environment(recipe)
    try:
        if with_masks:
            env.find_masks()
        if env.spaces.features:
            space = _seeded_action_space(env, 0)
            observation, _, terminated, truncated, _ = env.step(_random_action(env, space, env.reset(seed=0)))
            if times is not None:
                times[:] = _glance(env, space, env.reset() if terminated or truncated else observation)
    except EnvironmentFault as fault:
        raise BadInput.at("env", str(fault)) from fault
    finally:
        env.close()
    return env


def _glance(env: Environment, space: gymnasium.Space[Any], observation: Floats) -> list[float]:
    spent: list[tuple[float, float]] = []
    with contextlib.suppress(EnvironmentFault):  # a fault this late is the run's to report
        while len(spent) < _GLANCE_STEPS and sum(wall for wall, _ in spent) < _GLANCE_SECONDS:
            action, wall, busy = _random_action(env, space, observation), time.perf_counter(), time.process_time()
            observation, _, terminated, truncated, _ = env.step(action)
            spent.append((time.perf_counter() - wall, time.process_time() - busy))
            observation = env.reset() if terminated or truncated else observation
    wall, busy = np.median(spent or [(0, 0)], axis=0).tolist()
    return [wall, min(wall, busy)]


def check(env_id: str, kwargs: Mapping[str, Any]) -> Findings:
    env = Environment(Recipe(env_id, kwargs))
    findings = Findings(env.spaces, {name: _obstacle(name, env.spaces) for name in (*ALGORITHMS, *plugin_names())})
    try:
        env.find_masks()
        findings.spaces, findings.notes = env.spaces, remarks.notes(env)
        findings.warnings.extend(remarks.training_warnings(env))
        findings.in_kernel = isinstance(native.world_of(env), World)
        if env.spaces.features:
            _play(env, findings)
            findings.warnings.extend(filter(None, [env.lost_digits(), _why_it_does_not_repeat(env)]))
    except EnvironmentFault as fault:
        findings.faults.append(fault.with_users_traceback())
    finally:
        findings.warnings.extend(filter(None, [env.close()]))
    return findings


def _obstacle(algorithm: str, spaces: Spaces) -> str | None:
    try:
        settings_of(algorithm)().config(spaces, steps=1, seed=0)
    except BadInput as error:
        return error.problems[0].message
    except ValidationError:
        return "It has settings without a default, so only a spec can tell."
    return None


def _seeded_action_space(env: Environment, seed: int) -> gymnasium.Space[Any]:
    """A copy, since an environment may make its own anew in reset, or draw from it."""
    space = copy.deepcopy(env.gymnasium.action_space)
    space.seed(seed)
    return space


def _random_action(env: Environment, space: gymnasium.Space[Any], observation: Floats) -> Any:
    if not env.spaces.masks:
        return space.sample()
    masks = np.split(observation[env.spaces.features :], np.cumsum(env.spaces.choices[:-1], dtype=int))
    picks = [space.np_random.choice(np.flatnonzero(mask)) for mask in masks]
    return actions.decoder(space, squashed=False)(np.array(picks, np.float32))


def _play(env: Environment, findings: Findings) -> None:
    space = _seeded_action_space(env, 0)
    env.watch_digits()
    observation, infos = env.reset(seed=0), InfoMeans()
    rewards, spent = set(), 0.0
    while findings.steps < _TRIAL_STEPS and spent < _TRIAL_SECONDS:
        action = _random_action(env, space, observation)
        began = time.perf_counter()
        observation, reward, terminated, truncated, info = env.step(action)
        infos.add(info)
        if terminated or truncated:
            findings.episodes += 1
            observation = env.reset()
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


def _why_it_does_not_repeat(env: Environment) -> str | None:
    first = _opening(env, global_seed=1)
    if not np.array_equal(first, _opening(env, global_seed=1)):
        return (
            "The same seed and actions gave different observations or rewards, so runs may not repeat. "
            "Call super().reset(seed=seed), and draw from self.np_random."
        )
    if not np.array_equal(first, _opening(env, global_seed=2)):
        return (
            "It draws from a global generator. Triga seeds those, so runs repeat, but env_processes changes what each "
            "copy draws. Draw from self.np_random to avoid that."
        )
    return None


@generators.preserved()
def _opening(env: Environment, global_seed: int) -> list[float]:
    """The numbers in an episode's first observations and rewards."""
    space = _seeded_action_space(env, 1)
    generators.seed_all(global_seed)
    observation = env.reset(seed=1)
    seen: list[float] = observation.tolist()
    for _ in range(_REPEATED_STEPS):
        observation, reward, terminated, truncated, _ = env.step(_random_action(env, space, observation))
        seen += [*observation.tolist(), reward]
        if terminated or truncated:
            break
    return seen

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

from triga.core.errors import BadInput, Problem
from triga.core.spaces import Spaces
from triga.core.spec import Spec
from triga.kernels.algorithms.registry import BUILT_IN_ALGORITHMS
from triga.kernels.config import CompiledEnv
from triga.kernels.interfaces import Floats
from triga.workers.envs import compiled, global_rngs, loading
from triga.workers.envs.adapter import EnvAdapter, EnvConfig
from triga.workers.envs.encoding import actions
from triga.workers.envs.errors import EnvError
from triga.workers.envs.info import InfoMeans
from triga.workers.envs.wrapper_stack import ineffective_wrappers, wrapper_notes
from triga.workers.envs.wrapper_stack.normalize_wrappers import REMEDY
from triga.workers.plugins.algorithms import load_algorithm, plugin_names

_TRIAL_STEPS = 2000
_TRIAL_SECONDS = 10.0
_REPEATED_STEPS = 20
_GLANCE_STEPS, _GLANCE_SECONDS = 15, 0.02


@dataclass
class EnvReport:
    spaces: Spaces
    incompatibilities: dict[str, str | None]  # for each algorithm, why it does not fit
    has_compiled_env: bool = False
    steps: int = 0
    episodes: int = 0
    steps_per_second: float = 0.0
    metrics: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def probe_spec(spec: Spec, times: list[float]) -> tuple[EnvAdapter, list[Problem]]:
    """Probe a spec's environment as training and evaluation have it. Raises BadInput if no run could use it.

    The problems that it returns refuse only a new launch: a run that 0.1.0 began can go on in spite of them.
    """
    recipe, with_masks = EnvConfig(spec.env, spec.env_kwargs, spec.wrappers), bool(spec.settings.action_masks)
    try:
        env = probe_env(recipe, with_masks, times)
        problems = ineffective_wrappers.find_errors(spec, env)
    except BadInput as error:
        if not any(REMEDY in problem.message for problem in error.problems):
            raise
        env = probe_env(recipe._replace(preprocessing=None), with_masks, times)
        problems = list(error.problems)
    if spec.evaluation.env_kwargs:
        kwargs = loading.override_kwargs(spec.env, spec.env_kwargs, spec.evaluation.env_kwargs)
        try:
            evaluated = probe_env(recipe._replace(kwargs=kwargs, preprocessing=env.spaces.preprocessing), with_masks)
            evaluated.require_same_spaces(env, "")
        except BadInput as error:
            raise BadInput.at("evaluation.env_kwargs", error.problems[0].message) from error
    return env, problems


def probe_env(recipe: EnvConfig, with_masks: bool = True, times: list[float] | None = None) -> EnvAdapter:
    """The environment, closed again, once one reset and one step have worked.

    With `times` it takes a few more, and leaves there the wall and processor seconds of a usual one.
    """
    env = EnvAdapter(recipe)
    try:
        if with_masks:
            env.find_masks()
        if env.spaces.features:
            space = _seeded_action_space(env, 0)
            observation, _, terminated, truncated, _ = env.step(_random_action(env, space, env.reset(seed=0)))
            if times is not None:
                times[:] = _glance(env, space, env.reset() if terminated or truncated else observation)
    except EnvError as fault:
        raise BadInput.at("env", str(fault)) from fault
    finally:
        env.close()
    return env


def _glance(env: EnvAdapter, space: gymnasium.Space[Any], observation: Floats) -> list[float]:
    spent: list[tuple[float, float]] = []
    with contextlib.suppress(EnvError):  # a fault this late is the run's to report
        while len(spent) < _GLANCE_STEPS and sum(wall for wall, _ in spent) < _GLANCE_SECONDS:
            action, wall, busy = _random_action(env, space, observation), time.perf_counter(), time.process_time()
            observation, _, terminated, truncated, _ = env.step(action)
            spent.append((time.perf_counter() - wall, time.process_time() - busy))
            observation = env.reset() if terminated or truncated else observation
    wall, busy = np.median(spent or [(0, 0)], axis=0).tolist()
    return [wall, min(wall, busy)]


def check_env(env_id: str, kwargs: Mapping[str, Any]) -> EnvReport:
    env = EnvAdapter(EnvConfig(env_id, kwargs))
    findings = EnvReport(
        env.spaces, {name: _obstacle(name, env.spaces) for name in (*BUILT_IN_ALGORITHMS, *plugin_names())}
    )
    try:
        env.find_masks()
        findings.spaces, findings.notes = env.spaces, wrapper_notes.notes(env)
        findings.warnings.extend(wrapper_notes.training_warnings(env))
        findings.has_compiled_env = isinstance(compiled.find_compiled_env(env), CompiledEnv)
        if env.spaces.features:
            _play(env, findings)
            findings.warnings.extend(filter(None, [env.precision_warning(), _why_it_does_not_repeat(env)]))
    except EnvError as fault:
        findings.faults.append(fault.with_user_traceback())
    finally:
        findings.warnings.extend(filter(None, [env.close()]))
    return findings


def _obstacle(algorithm: str, spaces: Spaces) -> str | None:
    try:
        load_algorithm(algorithm).settings().config(spaces, steps=1, seed=0)
    except BadInput as error:
        return error.problems[0].message
    except ValidationError:
        return "It has settings without a default, so only a spec can tell."
    return None


def _seeded_action_space(env: EnvAdapter, seed: int) -> gymnasium.Space[Any]:
    """A copy, since an environment may make its own anew in reset, or draw from it."""
    space = copy.deepcopy(env.gym_env.action_space)
    space.seed(seed)
    return space


def _random_action(env: EnvAdapter, space: gymnasium.Space[Any], observation: Floats) -> Any:
    if not env.spaces.masks:
        return space.sample()
    masks = np.split(observation[env.spaces.features :], np.cumsum(env.spaces.choices[:-1], dtype=int))
    picks = [space.np_random.choice(np.flatnonzero(mask)) for mask in masks]
    return actions.make_decoder(space, squashed=False)(np.array(picks, np.float32))


def _play(env: EnvAdapter, findings: EnvReport) -> None:
    space = _seeded_action_space(env, 0)
    env.monitor_precision()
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
    findings.metrics = sorted(infos.take_means())
    if not findings.episodes and env.time_limit is None:
        findings.warnings.append(
            f"No episode ended in {findings.steps:,} steps, and there is no time limit. "
            "Set one with env_kwargs: {max_episode_steps: 1000}."
        )
    if rewards == {0.0}:
        findings.warnings.append("Every reward was 0, so random play gives an agent nothing to learn from.")


def _why_it_does_not_repeat(env: EnvAdapter) -> str | None:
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


@global_rngs.preserve_state()
def _opening(env: EnvAdapter, global_seed: int) -> list[float]:
    """The numbers in an episode's first observations and rewards."""
    space = _seeded_action_space(env, 1)
    global_rngs.seed_all(global_seed)
    observation = env.reset(seed=1)
    seen: list[float] = observation.tolist()
    for _ in range(_REPEATED_STEPS):
        observation, reward, terminated, truncated, _ = env.step(_random_action(env, space, observation))
        seen += [*observation.tolist(), reward]
        if terminated or truncated:
            break
    return seen

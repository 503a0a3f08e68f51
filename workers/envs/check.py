"""Tries an environment with random actions before any training: briefly at a launch, or longer for `triga check`."""

import contextlib
import copy
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from pydantic import ValidationError

from triga.core.errors import BadInput, Problem
from triga.core.spaces import Spaces
from triga.core.spec import Spec
from triga.kernels import encoders
from triga.kernels.algorithms.registry import BUILT_IN_ALGORITHMS
from triga.kernels.interfaces import Floats
from triga.workers.envs import compiled, global_rngs, level_check
from triga.workers.envs.adapter import EnvAdapter, EnvConfig
from triga.workers.envs.encoding import actions
from triga.workers.envs.errors import EnvError
from triga.workers.envs.goals.trial import GoalTrial
from triga.workers.envs.info_metrics import InfoMeans
from triga.workers.envs.wrapper_stack import ineffective_wrappers, wrapper_notes
from triga.workers.envs.wrapper_stack.normalize_wrappers import REMEDY
from triga.workers.plugins.algorithms import load_algorithm, plugin_names

_CHECK_STEPS, _CHECK_SECONDS = 2000, 10.0
_TIMING_STEPS, _TIMING_SECONDS = 15, 0.02
_REPEATED_STEPS = 20


class StepTime(NamedTuple):
    """The median seconds of one step."""

    wall: float = 0.0
    processor: float = 0.0


class SpecProbe(NamedTuple):
    env: EnvAdapter  # It is closed.
    step_time: StepTime
    launch_errors: list[Problem]  # These refuse only a new launch. A run that 0.1.0 began can go on in spite of them.


@dataclass
class EnvReport:
    """What `triga check` prints."""

    spaces: Spaces
    incompatibilities: dict[str, str | None]  # For each algorithm, why it does not fit, or None.
    has_compiled_env: bool = False
    steps: int = 0
    episodes: int = 0
    steps_per_second: float = 0.0
    metrics: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def warn(self, warning: str | None) -> None:
        if warning:
            self.warnings.append(warning)


def probe_spec(spec: Spec) -> SpecProbe:
    """Probe a spec's environment as training and evaluation have it. Raises BadInput if no run could use it."""
    config = EnvConfig(spec.env, spec.env_kwargs, spec.wrappers, curriculum=spec.curriculum)
    with_masks = bool(spec.settings.action_masks)
    try:
        env, step_time = _probe(config, with_masks, spec)
        launch_errors = ineffective_wrappers.find_errors(spec, env)
    except BadInput as error:
        if not any(REMEDY in problem.message for problem in error.problems):
            raise
        # NormalizeObservation cannot be replaced. A run of 0.1.0 goes on with that wrapper running.
        env, step_time = _probe(config._replace(preprocessing=None), with_masks, spec)
        launch_errors = list(error.problems)
    if spec.evaluation.env_kwargs:
        evaluation_config = config.for_evaluation(spec.evaluation.env_kwargs)._replace(
            preprocessing=env.spaces.preprocessing
        )
        try:
            probe_env(evaluation_config, with_masks).require_same_spaces(env, "")
        except BadInput as error:
            raise BadInput.at("evaluation.env_kwargs", error.problems[0].message) from error
    return SpecProbe(env, step_time, launch_errors)


def probe_env(config: EnvConfig, with_masks: bool = True) -> EnvAdapter:
    """Make the environment, reset it and step it once. It is returned closed."""
    env, _ = _probe(config, with_masks)
    return env


def check_env(env_id: str, kwargs: Mapping[str, Any]) -> EnvReport:
    """Take some thousands of random steps, and report all that they show."""
    env = EnvAdapter(EnvConfig(env_id, kwargs))
    algorithms = (*BUILT_IN_ALGORITHMS, *plugin_names())
    report = EnvReport(env.spaces, {name: _incompatibility(name, env.spaces) for name in algorithms})
    try:
        env.find_masks()
        report.spaces = env.spaces
        report.notes = wrapper_notes.notes(env)
        report.warnings += wrapper_notes.training_warnings(env)
        report.has_compiled_env = compiled.find_compiled_env(env).compiled_env is not None
        if env.spaces.features:
            _take_random_steps(env, report)
            report.warn(env.precision_warning())
            report.warn(_repeatability_warning(env))
    except EnvError as error:
        report.faults.append(error.with_user_traceback())
    finally:
        report.warn(env.close())
    return report


def try_goals(env: EnvAdapter, spec: Spec) -> GoalTrial:
    """Raises BadInput if the spec's HER cannot work with the environment."""
    return GoalTrial(env, spec, partial(_random_action, env, _seeded_action_space(env, 0)))


def _probe(config: EnvConfig, with_masks: bool, spec: Spec | None = None) -> tuple[EnvAdapter, StepTime]:
    """With the spec that trains on it, this also times the steps, and tries any levels and goals."""
    env, step_time = EnvAdapter(config), StepTime()
    try:
        if spec and env.spaces.features:
            level_check.check_levels(env)
        if with_masks:
            env.find_masks()
        if env.spaces.features:
            space = _seeded_action_space(env, 0)
            observation = env.reset(seed=0)
            observation, _, terminated, truncated, _ = env.step(_random_action(env, space, observation))
            if spec:
                step_time = _time_steps(env, space, env.reset() if terminated or truncated else observation)
            if spec and spec.has_hindsight:
                env.keep_image_bytes(encoders.image_starts(spec.settings.cnn_for(env.spaces)))
                try_goals(env, spec)
    except EnvError as error:
        raise BadInput.at("env", str(error)) from error
    finally:
        env.close()
    return env, step_time


def _time_steps(env: EnvAdapter, space: gymnasium.Space[Any], observation: Floats) -> StepTime:
    wall_times: list[float] = []
    processor_times = []
    with contextlib.suppress(EnvError):  # An error after the first step does not refuse a launch: the run reports it.
        while len(wall_times) < _TIMING_STEPS and sum(wall_times) < _TIMING_SECONDS:
            action = _random_action(env, space, observation)
            wall_start, processor_start = time.perf_counter(), time.process_time()
            observation, _, terminated, truncated, _ = env.step(action)
            wall_times.append(time.perf_counter() - wall_start)
            processor_times.append(time.process_time() - processor_start)
            if terminated or truncated:
                observation = env.reset()
    if not wall_times:
        return StepTime()
    wall = median(wall_times)
    return StepTime(wall, min(wall, median(processor_times)))


def _incompatibility(algorithm: str, spaces: Spaces) -> str | None:
    try:
        load_algorithm(algorithm).settings().config(spaces, steps=1, seed=0)
    except BadInput as error:
        return error.problems[0].message
    except ValidationError:
        return "It has settings without a default, so only a spec can tell."
    return None


def _seeded_action_space(env: EnvAdapter, seed: int) -> gymnasium.Space[Any]:
    """This is a copy, since an environment may replace its own in reset, or draw from it."""
    space = copy.deepcopy(env.gym_env.action_space)
    space.seed(seed)
    return space


def _random_action(env: EnvAdapter, space: gymnasium.Space[Any], observation: Floats) -> Any:
    if not env.spaces.masks:
        return space.sample()
    return actions.sample_allowed(space, observation[env.spaces.features :])


def _take_random_steps(env: EnvAdapter, report: EnvReport) -> None:
    space = _seeded_action_space(env, 0)
    env.monitor_precision()
    observation, infos = env.reset(seed=0), InfoMeans()
    rewards, seconds = set(), 0.0
    while report.steps < _CHECK_STEPS and seconds < _CHECK_SECONDS:
        action = _random_action(env, space, observation)
        began = time.perf_counter()
        observation, reward, terminated, truncated, info = env.step(action)
        infos.add(info)
        if terminated or truncated:
            report.episodes += 1
            observation = env.reset()
        seconds += time.perf_counter() - began
        report.steps += 1
        rewards.add(reward)
    report.steps_per_second = report.steps / seconds
    report.metrics = sorted(infos.take_means())
    if not report.episodes and env.time_limit is None:
        report.warn(
            f"No episode ended in {report.steps:,} steps, and there is no time limit. "
            "Set one with env_kwargs: {max_episode_steps: 1000}."
        )
    if rewards == {0.0}:
        report.warn("Every reward was 0, so random play gives an agent nothing to learn from.")


def _repeatability_warning(env: EnvAdapter) -> str | None:
    trajectory = _short_trajectory(env, global_seed=1)
    if not np.array_equal(trajectory, _short_trajectory(env, global_seed=1)):
        return (
            "The same seed and actions gave different observations or rewards, so runs may not repeat. "
            "Call super().reset(seed=seed), and draw from self.np_random."
        )
    if not np.array_equal(trajectory, _short_trajectory(env, global_seed=2)):
        return (
            "It draws from a global generator. Triga seeds those, so runs repeat, but env_processes changes what each "
            "copy draws. Draw from self.np_random to avoid that."
        )
    return None


@global_rngs.preserve_state()
def _short_trajectory(env: EnvAdapter, global_seed: int) -> list[float]:
    """The numbers in an episode's first observations and rewards."""
    space = _seeded_action_space(env, 1)
    global_rngs.seed_all(global_seed)
    observation = env.reset(seed=1)
    numbers: list[float] = observation.tolist()
    for _ in range(_REPEATED_STEPS):
        observation, reward, terminated, truncated, _ = env.step(_random_action(env, space, observation))
        numbers += [*observation.tolist(), reward]
        if terminated or truncated:
            break
    return numbers

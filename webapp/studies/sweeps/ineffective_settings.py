"""Refuses a study whose settings would do nothing, or whose trials would be the same run under different labels."""

import itertools
import random
from collections.abc import Iterator, Mapping
from typing import Any

from triga.core import spec_review
from triga.core.errors import BadInput, Problem
from triga.core.spaces import Spaces
from triga.core.spec import Spec, parse_spec
from triga.kernels.algorithms.common.off_policy import OffPolicySettings
from triga.webapp.studies import spec_paths
from triga.webapp.studies.models import StudyStep
from triga.webapp.studies.pipelines.pipeline_file import StepDefinition
from triga.webapp.studies.spec_paths import prefix_errors, value_at
from triga.webapp.studies.sweeps import search_space
from triga.webapp.studies.sweeps.search_space import Params, SearchSpace

_MAX_COMBINATIONS = 64  # of the other settings, under which one setting's values are compared


def require_effect(definition: StepDefinition, steps: Mapping[str, StudyStep]) -> None:
    """`steps` holds this step and those before it, as they were admitted."""
    env_spaces = steps[definition.name].probe_answer.spaces
    assert env_spaces
    spec, sources = definition.spec, definition.options.sources
    space = definition.sweep.space if definition.sweep else {}
    errors = _ineffective_in_every_trial(spec, space)
    if sources:  # A step is not refused for a setting that it inherits.
        inherited, document = steps[sources[0]].spec, spec.model_dump()
        errors = [error for error in errors if value_at(inherited, error.field) != value_at(document, error.field)]
    if errors:
        with prefix_errors("set" if sources else "spec"):
            raise BadInput(*errors)
    if spec.is_plugin:
        return
    if space and _no_trial_updates(spec, space):
        advice = "Raise steps, or lower learning_starts or train_freq."
        raise BadInput.at("search", f"No trial would make an update. {advice}")
    for path in space:
        if path.startswith("hyperparameters."):
            with prefix_errors(f"search.{spec_paths.short_name(path)}"):
                _require_different_runs(spec, space, path, env_spaces)


def find_hindsight_trial(spec: Spec, space: SearchSpace) -> Spec | None:
    """Returns a trial for which the search switches HER on. The step's own probe has then not looked for goals."""
    if spec.has_hindsight or "hyperparameters.replay_buffer_class" not in space:
        return None
    trials = (_parse_trial(spec, space, params) for params in _combinations(space))
    return next((trial for trial in trials if trial and trial.has_hindsight), None)


def _ineffective_in_every_trial(spec: Spec, space: SearchSpace) -> list[Problem]:
    errors = [error for error in spec_review.ineffective_settings(spec) if error.field not in space]
    for params in _combinations(space):
        if not errors:
            break
        if trial := _parse_trial(spec, space, params):
            fields = {error.field for error in spec_review.ineffective_settings(trial)}
            errors = [error for error in errors if error.field in fields]
    return errors


def _no_trial_updates(spec: Spec, space: SearchSpace) -> bool:
    trials = (_parse_trial(spec, space, params) for params in _combinations(space))
    return all(
        trial and isinstance(trial.settings, OffPolicySettings) and trial.settings.updates_in(trial.steps) == 0
        for trial in trials
    )


def _require_different_runs(spec: Spec, space: SearchSpace, path: str, env_spaces: Spaces) -> None:
    """Two values of the setting may give the same run in some trials, but not in all."""
    groups = [search_space.boundary_values(space[path])]  # of values that nothing has told apart yet
    other_axes = {other: axis for other, axis in space.items() if other != path}
    compared_under = None
    for params in _combinations(other_axes):
        trials = {number: _parse_trial(spec, space, params | {path: number}) for group in groups for number in group}
        if not any(trials.values()):
            continue
        configs = {number: _effective_config(trial, env_spaces) for number, trial in trials.items() if trial}
        groups = [same for group in groups for same in _group_equal(group, configs)]
        if not groups:
            return
        compared_under = params
    if compared_under is None:
        return
    pair = [compared_under | {path: number} for number in groups[0][:2]]
    values = [search_space.to_settings(space, params, spec.model_dump())[path] for params in pair]
    both = " and ".join(spec_paths.format_value(value)[:60] for value in values)
    cause = _explain_equal_runs([_parse_trial(spec, space, params) for params in pair], spec_paths.short_name(path))
    raise BadInput.at("", f"{both} would give the same run. {cause}")


def _explain_equal_runs(trials: list[Spec | None], name: str) -> str:
    for trial in filter(None, trials):
        for setting in spec_review.ineffective_hyperparameters(trial):
            if setting.name == name:
                return setting.message
        if name in spec_review.replaced_by_starting_weights(trial):
            return "The first weights come from init_from. Leave out one of the two."
        for warning in trial.settings.warnings(trial.steps):
            if name in warning.settings:
                return warning.message
        if name == "buffer_size" and trial.hyperparameters[name] >= trial.total_steps:
            return f"Both hold all {trial.total_steps:,} steps. Give sizes below that, or raise steps."
        if name == "target_update_interval" and getattr(trial.settings, "copies_target_before_each_round", False):
            return "Both copy the network before every round of updates. Give intervals above train_freq times n_envs."
    return "With this environment and the other settings, nothing depends on the difference. Keep one."


def _effective_config(trial: Spec, env_spaces: Spaces) -> object:
    """Returns all that decides a trial's run, or None if the trial cannot run."""
    settings = trial.settings
    unused = [setting.name for setting in spec_review.ineffective_hyperparameters(trial)]
    unused += spec_review.replaced_by_starting_weights(trial)
    settings = settings.model_copy(update={name: type(settings).model_fields[name].default for name in unused})
    try:
        config = settings.config(env_spaces, trial.steps, seed=0)
    except BadInput:
        return None
    # These do not reach the configuration that a server can build.
    others = settings.model_dump(include={"features_extractor", "features_extractor_kwargs", "stats_window_size"})
    return config, settings.planned_values(trial.steps), others


def _group_equal(numbers: list[float], configs: dict[float, Any]) -> Iterator[list[float]]:
    """Yields each group of two or more numbers that have the same config."""
    remaining = [number for number in numbers if configs.get(number) is not None]
    while remaining:
        same = [number for number in remaining if configs[number] == configs[remaining[0]]]
        remaining = [number for number in remaining if number not in same]
        if len(same) > 1:
            yield same


def _combinations(space: SearchSpace) -> Iterator[Params]:
    """Returns every combination of the axes' boundary values, or a fixed sample if there are many."""
    values = [search_space.boundary_values(axis) for axis in space.values()]
    combinations = list(itertools.islice(itertools.product(*values), _MAX_COMBINATIONS + 1))
    if len(combinations) > _MAX_COMBINATIONS:
        rng = random.Random(0)
        combinations = [tuple(map(rng.choice, values)) for _ in range(_MAX_COMBINATIONS)]
    return (dict(zip(space, combination, strict=True)) for combination in combinations)


def _parse_trial(spec: Spec, space: SearchSpace, params: Params) -> Spec | None:
    try:
        return parse_spec(search_space.apply_params(space, params, spec.model_dump()), [spec.algorithm])
    except BadInput:
        return None

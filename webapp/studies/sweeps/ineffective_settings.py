"""Refuses a study whose settings would do nothing, or whose trials would be the same run under different labels."""

import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from triga.core import spec_review
from triga.core.errors import BadInput, Problem
from triga.core.spaces import Spaces
from triga.core.spec import Spec, parse_spec
from triga.kernels.algorithms.common.off_policy import OffPolicySettings
from triga.webapp.studies import spec_paths
from triga.webapp.studies.models import Step
from triga.webapp.studies.pipelines.pipeline_file import StepDefinition
from triga.webapp.studies.spec_paths import Draw, Range, Space
from triga.webapp.studies.sweeps.sweep_file import within

_MOST_DRAWS = 64  # of the other settings, under which a setting's values are compared


def require_effect(outline: StepDefinition, steps: Mapping[str, Step], path: str) -> None:
    """`steps` holds this step and those before it, as they were admitted. `path` names the step in its file."""
    sources, found = outline.options.sources, steps[outline.name].answer.spaces
    assert found
    inherited = steps[sources[0]].spec if sources else None
    spec, space = outline.spec, outline.sweep.space if outline.sweep else {}
    document = spec.model_dump()
    problems = [
        problem
        for problem in _ineffective_in_every_trial(spec, space)
        if not inherited
        or spec_paths.value_at(inherited, problem.field) != spec_paths.value_at(document, problem.field)
    ]
    if problems:
        with within(f"{path}.{'set' if inherited else 'spec'}".strip(".")):
            raise BadInput(*problems)
    if spec.is_plugin:
        return
    if space and _makes_no_update(spec, space):
        with within(f"{path}.search".strip(".")):
            raise BadInput.at("", "No trial would make an update. Raise steps, or lower learning_starts or train_freq.")
    for setting in space:
        if setting.startswith("hyperparameters."):
            with within(f"{path}.search.{spec_paths.short_name(setting)}".strip(".")):
                _require_different_runs(spec, space, setting, found)


def _ineffective_in_every_trial(spec: Spec, space: Space) -> list[Problem]:
    problems = [problem for problem in spec_review.ineffective_settings(spec) if problem.field not in space]
    for draw in _draws(space):
        if not problems:
            break
        trial = _trial(spec, space, draw)
        if trial:
            fields = {problem.field for problem in spec_review.ineffective_settings(trial)}
            problems = [problem for problem in problems if problem.field in fields]
    return problems


def _makes_no_update(spec: Spec, space: Space) -> bool:
    """Whether that is so for every trial."""
    trials = (_trial(spec, space, draw) for draw in _draws(space))
    return all(
        trial and isinstance(trial.settings, OffPolicySettings) and trial.settings.updates_in(trial.steps) == 0
        for trial in trials
    )


def _require_different_runs(spec: Spec, space: Space, setting: str, found: Spaces) -> None:
    """Two values may give the same run in some trials, but not in all."""
    groups: list[list[float]] = [list(_numbers(space[setting]))]  # of values that nothing has told apart yet
    others = {path: axis for path, axis in space.items() if path != setting}
    compared = None
    for draw in _draws(others):
        trials = {number: _trial(spec, space, draw | {setting: number}) for group in groups for number in group}
        if not any(trials.values()):
            continue
        meanings = {number: trial and _meaning(trial, found) for number, trial in trials.items()}
        groups = [same for group in groups for same in _equal_ones(group, meanings)]
        if not groups:
            return
        compared = draw
    if compared is None:
        return
    draws = [compared | {setting: number} for number in groups[0][:2]]
    first, second = (spec_paths.settings_of(space, draw, spec.model_dump())[setting] for draw in draws)
    both = f"{spec_paths.text_of(first)[:60]} and {spec_paths.text_of(second)[:60]} would give the same run."
    raise BadInput.at("", f"{both} {_cause([_trial(spec, space, draw) for draw in draws], setting)}")


def _cause(trials: list[Spec | None], setting: str) -> str:
    name = spec_paths.short_name(setting)
    for trial in filter(None, trials):
        for each in spec_review.ineffective_hyperparameters(trial):
            if each.name == name:
                return each.message
        if name in spec_review.replaced_by_starting_weights(trial):
            return "The first weights come from init_from. Leave out one of the two."
        for warning in trial.settings.warnings(trial.steps):
            if name in warning:
                return warning
        if name == "buffer_size" and trial.hyperparameters[name] >= trial.total_steps:
            return f"Both hold all {trial.total_steps:,} steps. Give sizes below that, or raise steps."
        if name == "target_update_interval" and getattr(trial.settings, "copies_target_before_each_round", False):
            return "Both copy the network before every round of updates. Give intervals above train_freq times n_envs."
    return "With this environment and the other settings, nothing depends on the difference. Keep one."


def _meaning(trial: Spec, found: Spaces) -> object:
    """All that decides a trial's run. None if the trial cannot run."""
    settings = trial.settings
    unused = [each.name for each in spec_review.ineffective_hyperparameters(trial)]
    unused += spec_review.replaced_by_starting_weights(trial)
    settings = settings.model_copy(update={name: type(settings).model_fields[name].default for name in unused})
    try:
        config = settings.config(found, trial.steps, seed=0)
    except BadInput:
        return None
    # These do not reach the configuration that a server can build.
    others = settings.model_dump(include={"features_extractor", "features_extractor_kwargs", "stats_window_size"})
    return config, settings.planned_values(trial.steps), others


def _equal_ones(numbers: list[float], meanings: dict[float, object]) -> Iterator[list[float]]:
    """The groups of two or more numbers that have one meaning."""
    waiting = [number for number in numbers if meanings[number] is not None]
    while waiting:
        same = [number for number in waiting if meanings[number] == meanings[waiting[0]]]
        waiting = [number for number in waiting if number not in same]
        if len(same) > 1:
            yield same


def _numbers(axis: Range | list[Any]) -> Sequence[float]:
    """Each place in a list, or the ends of a range."""
    return range(len(axis)) if isinstance(axis, list) else (axis.tidy(axis.low), axis.tidy(axis.high))


def _draws(space: Space) -> Iterator[Draw]:
    """Every combination of those numbers, or a fixed sample if there are many."""
    numbers = {path: list(_numbers(axis)) for path, axis in space.items()}
    combinations = list(itertools.islice(itertools.product(*numbers.values()), _MOST_DRAWS + 1))
    if len(combinations) > _MOST_DRAWS:
        generator = random.Random(0)
        combinations = [tuple(map(generator.choice, numbers.values())) for _ in range(_MOST_DRAWS)]
    return (dict(zip(numbers, combination, strict=True)) for combination in combinations)


def _trial(spec: Spec, space: Space, draw: Draw) -> Spec | None:
    document = spec.model_dump()
    try:
        return parse_spec(
            spec_paths.with_settings(document, spec_paths.settings_of(space, draw, document)), [spec.algorithm]
        )
    except BadInput:
        return None

"""Checks a sweep against its spec, and fills in its defaults."""

import json
from bisect import bisect_right
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from triga.core.errors import BadInput, shorten
from triga.core.fields import validate
from triga.core.spec import Spec, parse_spec
from triga.webapp.studies import spec_paths
from triga.webapp.studies.sweeps import deduplication, search_space
from triga.webapp.studies.sweeps.search_space import SearchAxis, SearchRange, SearchSpace
from triga.webapp.studies.sweeps.sweep_file import MAX_CHOICES, MAX_RUNS, MAX_TRIALS, PbtSettings, Sweep

_DEFAULT_TRIALS, _DEFAULT_POPULATION = 20, 8
_SEARCHABLE_SECTIONS = ("hyperparameters", "env_kwargs", "stop", "curriculum")


def resolve_sweep(sweep: Sweep, spec: Spec, algorithms: Collection[str]) -> Sweep:
    """Returns the sweep with full paths in `search`, and with every default filled in. Raises BadInput."""
    if sweep.method == "pbt" and sweep.halving:
        raise BadInput.at("halving", "Population-based training replaces its poor trials itself. Leave this out.")
    if sweep.pbt and sweep.method != "pbt":
        raise BadInput.at("pbt", f"This is for method: pbt, and the method is {sweep.method}.")
    search: dict[str, Any] = {}
    for name, axis in spec_paths.flatten_sections(sweep.search, _SEARCHABLE_SECTIONS).items():
        path = spec_paths.full_path(name)
        with spec_paths.prefix_errors(f"search.{name}"[:200]):
            if path in search:
                raise BadInput.at("", "This setting is given twice.")
            if sweep.method == "pbt" and spec_paths.is_fixed_by_checkpoint(path):
                raise BadInput.at("", "A population shares checkpoints, so this must be the same for all.")
            search[path] = _resolve_axis(path, axis, spec, algorithms)
    sweep = _replace(sweep, search=search, seeds=len(spec.seeds))
    if sweep.method == "pbt" and not sweep.pbt:
        sweep = _replace(sweep, pbt=PbtSettings().model_dump())
    _check_first_stage(sweep, spec, algorithms)
    trials = _count_trials(sweep, spec.steps)
    _check_size(sweep, trials)
    default_parallel = max(4, trials // 4) if sweep.method == "tpe" else None  # TPE learns only from ended trials.
    return _replace(sweep, trials=trials, parallel=sweep.parallel or default_parallel)


def _replace(sweep: Sweep, **changes: Any) -> Sweep:
    return Sweep.model_validate(sweep.model_dump() | changes)


def _check_first_stage(sweep: Sweep, spec: Spec, algorithms: Collection[str]) -> None:
    first_score, *later_scores = sweep.scoring_steps(spec.steps)
    if not later_scores:
        return
    first_update = _latest_first_update(spec, sweep.space, algorithms)
    if first_score < first_update:
        cause = f"Trials would be scored at step {first_score:,}, before the first update at {first_update:,}."
        field = "pbt.rounds" if sweep.pbt else "halving"
        raise BadInput.at(field, f"{cause} Give it more steps, or fewer {sweep.stage_name}s.")


def _latest_first_update(spec: Spec, space: SearchSpace, algorithms: Collection[str]) -> int:
    """Returns the step by which every trial has made an update. Only a worker knows that for a plug-in."""
    if spec.is_plugin:
        return 1
    document = spec.model_dump()
    trials = [spec]
    for path, axis in space.items():
        numbers = range(len(axis)) if isinstance(axis, list) else [axis.snap(axis.high)]
        for number in numbers:
            with suppress(BadInput):
                trials.append(parse_spec(_apply_value(path, axis, number, document), algorithms))
    steps = [trial.hyperparameters.get("learning_starts", 0) + trial.settings.steps_per_round for trial in trials]
    return int(max(steps))


def _count_trials(sweep: Sweep, steps: int) -> int:
    if sweep.method == "grid":
        wanted = search_space.grid_size(sweep.space)
        if sweep.trials not in (None, wanted):
            raise BadInput.at("trials", f"The grid has {wanted:,}. Leave this out, or use method: random for fewer.")
    else:
        wanted = sweep.trials or _default_trials(sweep)
        wanted = min(wanted, deduplication.count_combinations(sweep.space) or wanted)
    if not sweep.budget.steps or wanted > MAX_TRIALS:
        return wanted

    def total_steps(trials: int) -> int:
        stages = sweep.model_copy(update={"trials": trials}).search_stages(steps)
        return sum(stage.runs * stage.length for stage in stages)

    affordable = bisect_right(range(1, wanted + 1), sweep.budget.steps, key=total_steps)
    fewest = wanted if sweep.method == "grid" else 1
    if affordable < fewest:
        raise BadInput.at("budget.steps", f"{'The grid' if fewest > 1 else 'One trial'} takes {total_steps(fewest):,}.")
    return affordable


def _default_trials(sweep: Sweep) -> int:
    if sweep.pbt:
        return _DEFAULT_POPULATION
    return min(MAX_TRIALS, MAX_RUNS // (sweep.seeds or 1)) if sweep.budget.steps else _DEFAULT_TRIALS


def _check_size(sweep: Sweep, trials: int) -> None:
    runs = trials * (sweep.seeds or 1) * (sweep.pbt.rounds if sweep.pbt else 1)
    if trials > MAX_TRIALS or runs > MAX_RUNS:
        remark = ", counting each round" if sweep.pbt else ""
        size = f"This sweep has {trials:,} trials and {runs:,} runs{remark}."
        field = "search" if sweep.method == "grid" else "trials"
        raise BadInput.at(field, f"{size} The limits are {MAX_TRIALS:,} and {MAX_RUNS:,}.")
    if sweep.pbt and deduplication.count_combinations(sweep.space) == 1:
        raise BadInput.at("search", "A population needs at least 2 combinations of settings.")
    if sweep.pbt and trials < 2:
        raise BadInput.at("trials", "A population has at least 2.")


def _resolve_axis(path: str, given: Any, spec: Spec, algorithms: Collection[str]) -> Any:
    section, _, name = path.partition(".")
    if section not in _SEARCHABLE_SECTIONS or not name:
        sections = "hyperparameters, env_kwargs, stop and curriculum"
        raise BadInput.at("", f"A sweep varies {sections}. For the rest, make a pipeline of sweeps.")
    if section == "curriculum" and (not spec.curriculum or name in ("attribute", "method")):
        raise BadInput.at(
            "", "All trials are scored on one task, so spec.curriculum must name its attribute or method."
        )
    document = spec.model_dump()
    axis: SearchAxis
    if isinstance(given, list) and 0 < len(given) <= MAX_CHOICES:
        axis = given
    elif isinstance(given, dict):
        axis = _read_range(path, given, spec, algorithms)
    else:
        example = "{low: 1e-4, high: 1e-2, log: true}"
        raise BadInput.at("", f"Must be a list of 1 to {MAX_CHOICES} values, or a range such as {example}.")
    for number in search_space.boundary_values(axis):
        if message := _find_error(path, _apply_value(path, axis, number, document), algorithms):
            raise BadInput.at("", message)
    if isinstance(axis, list):
        _require_distinct(path, axis, document, algorithms)
        if path == "curriculum.values" and any(values[-1] != axis[0][-1] for values in axis):
            raise BadInput.at("", "Trials are scored on their last value, so every list must end with the same one.")
        return axis
    return axis.model_dump()


def _read_range(path: str, given: dict[str, Any], spec: Spec, algorithms: Collection[str]) -> SearchRange:
    """Unless the file says so, a range is of whole numbers where its setting takes no fractions."""
    axis = validate(SearchRange, given)
    if axis.whole is not None:
        return axis
    document = spec.model_dump()
    if path.startswith(("stop.", "curriculum.")) or (path.startswith("hyperparameters.") and not spec.is_plugin):
        takes_fractions = not _find_error(path, _apply_value(path, axis, axis.low + 0.5, document), algorithms)
    else:  # The server does not know the setting's type.
        has_integer_ends = isinstance(given["low"], int) and isinstance(given["high"], int)
        takes_fractions = isinstance(spec_paths.value_at(document, path), float) or not has_integer_ends
    return axis.model_copy(update={"whole": axis.low.is_integer() and axis.high.is_integer() and not takes_fractions})


def _apply_value(path: str, axis: SearchAxis, number: float, document: dict[str, Any]) -> dict[str, Any]:
    return search_space.apply_params({path: axis}, {path: number}, document)


def _find_error(path: str, document: dict[str, Any], algorithms: Collection[str]) -> str:
    """Returns the spec's error at that path, or "". A clash with another setting is ignored, as that may vary too."""
    try:
        parse_spec(document, algorithms)
    except BadInput as refusal:
        for error in refusal.problems:
            if f"{error.field}.".startswith(f"{path}.") or path.startswith(f"{error.field}."):
                return error.message
    return ""


def _require_distinct(path: str, values: list[Any], document: dict[str, Any], algorithms: Collection[str]) -> None:
    """Compares the values as the spec reads them, so `relu` and `ReLU` are one."""
    value_by_spec: dict[str, Any] = {}
    for index, value in enumerate(values):
        changed = _apply_value(path, values, index, document)
        with suppress(BadInput):  # It clashes with another setting, which may vary too.
            changed = parse_spec(changed, algorithms).model_dump()
        key = json.dumps(changed, sort_keys=True)
        if key in value_by_spec:
            both = " and ".join(shorten(spec_paths.format_value(same)) for same in (value_by_spec[key], value))
            raise BadInput.at("", f"{both} are the same setting, which would give the same trial twice. Keep one.")
        value_by_spec[key] = value

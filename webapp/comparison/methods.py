"""Finds how experiments differ, and which of them count as one method."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from django.db.models import prefetch_related_objects

from triga.core.documents import write_yaml
from triga.core.errors import BadInput, did_you_mean, shorten
from triga.core.iterables import group_by
from triga.core.metric_points import TRAINING_RETURN
from triga.core.spec import with_current_defaults
from triga.kernels.algorithms.registry import algorithm_title
from triga.webapp.experiments.models import Experiment, Run
from triga.webapp.metrics import returns

BY_EXPERIMENT, BY_SETTINGS = "experiment", "settings"
_ABSENT = "—"
_NOT_SETTINGS = ("name", "seeds", "version")
# One method needs other values of these on another task.
_TASK_KEYS = ("env", "env_kwargs", "steps", "stop", "curriculum", "env_module")

SettingsByExperiment = dict[int, dict[str, Any]]  # The inner keys are dotted paths.
Differences = dict[str, list[str]]  # For each setting that differs, each experiment's value as text.


def collect_settings(runs: Sequence[Run]) -> SettingsByExperiment:
    """Returns each experiment's spec, with the inputs that a spec does not hold and the steps that its runs have."""
    by_experiment = group_by(runs, lambda run: run.experiment)
    prefetch_related_objects(list(by_experiment), "code", "module_snapshot", "starting_weights")
    settings = {
        experiment.pk: _flatten(_document_of(experiment) | _inputs_outside_spec(experiment, seeds))
        for experiment, seeds in by_experiment.items()
    }
    # Under `cnn: auto`, an experiment of release 0.1.0 may flatten images that a later one gives a network.
    probed = [experiment for experiment in by_experiment if experiment.probed_workload]
    has_cnn = {experiment.pk: experiment.workload.shapes.cnn_flops > 0 for experiment in probed}
    envs_with_cnn = {settings[pk]["env"] for pk in has_cnn if has_cnn[pk]}
    for pk in has_cnn:
        if not has_cnn[pk] and settings[pk]["env"] in envs_with_cnn and settings[pk].get("cnn") == "auto":
            settings[pk]["cnn"] = "none"
    return settings


def differing_keys(settings: SettingsByExperiment, experiments: Collection[int]) -> list[str]:
    documents = [settings[experiment] for experiment in experiments]
    keys = dict.fromkeys(key for document in documents for key in document if key not in _NOT_SETTINGS)
    return [key for key in keys if any(document.get(key) != documents[0].get(key) for document in documents)]


def find_differences(settings: SettingsByExperiment) -> Differences:
    """The settings that all experiments have come first."""
    differences = {}
    for key in differing_keys(settings, settings.keys()):
        values = [document.get(key) for document in settings.values()]
        # Writing YAML is slow, so each distinct value is written once.
        distinct = {repr(value): value for value in values if value is not None}
        texts = {identity: write_yaml(value, one_line=True) for identity, value in distinct.items()}
        differences[key] = [texts.get(repr(value), _ABSENT) for value in values]
    return dict(sorted(differences.items(), key=lambda item: _ABSENT in item[1]))


def default_grouping(experiments: Sequence[Experiment], env_of: Mapping[int, str]) -> str:
    """On several environments, one method is an algorithm, unless that would pool experiments that differ."""
    if len(set(env_of.values())) == 1:
        return BY_EXPERIMENT
    pairs = Counter((env_of[experiment.pk], _algorithm_label(experiment)) for experiment in experiments)
    return "algorithm" if max(pairs.values()) == 1 else BY_SETTINGS


def label_experiments(
    experiments: Sequence[Experiment], env_of: Mapping[int, str], differences: Differences, by: str
) -> list[str]:
    """Returns each experiment's label. Experiments with the same label are one method."""
    names = [experiment.name for experiment in experiments]
    if by == BY_EXPERIMENT:
        counts = Counter(names)
        pairs = zip(names, experiments, strict=True)
        return [f"{name} #{experiment.pk}" if counts[name] > 1 else name for name, experiment in pairs]
    if by == "name":
        return names
    if by == "algorithm":
        return [_algorithm_label(experiment) for experiment in experiments]
    if by == BY_SETTINGS:
        return _label_by_settings(experiments, env_of, differences)
    if by not in differences:
        given = f"It is {shorten(by)}.{did_you_mean(by, differences)}"
        raise BadInput.at("by", f"Must be experiment, name, settings, or a setting that differs. {given}")
    return [f"{by} {value}" for value in differences[by]]


def format_totals(totals: Sequence[int]) -> str:
    """Formats the total steps of a run's stages, such as "10,000 then 20,000"."""
    return " then ".join(f"{total:,}" for total in totals)


def _document_of(experiment: Experiment) -> dict[str, Any]:
    document: dict[str, Any] = experiment.document
    return document if experiment.source else with_current_defaults(document)


def _inputs_outside_spec(experiment: Experiment, runs: Sequence[Run]) -> dict[str, Any]:
    if experiment.source:
        metric = returns.return_metric_of(experiment)
        return {"source": experiment.source, "return_metric": None if metric == TRAINING_RETURN else metric}
    distinct_totals = sorted({tuple(run.stage_totals) for run in runs})
    is_one_stage = len(distinct_totals) == 1 and len(distinct_totals[0]) == 1
    steps = runs[0].target_steps if is_one_stage else " or ".join(map(format_totals, distinct_totals))
    inputs: dict[str, Any] = {"steps": steps}
    if experiment.code:
        inputs |= {"code": experiment.code.digest[:12], "code_modules": experiment.code_modules or None}
    if experiment.module_snapshot:
        inputs["env_module"] = experiment.module_snapshot.digest[:12]
    if experiment.starting_weights:
        inputs["starting_weights"] = experiment.starting_weights.digest[:12] or experiment.starting_weights.file.name
    return inputs


def _algorithm_label(experiment: Experiment) -> str:
    """Another tool's implementation is not Triga's, and an experiment that names no algorithm stands alone."""
    algorithm = algorithm_title(str(experiment.document.get("algorithm") or ""))
    return f"{algorithm or experiment.name} ({experiment.source})" if experiment.source else algorithm


def _label_by_settings(
    experiments: Sequence[Experiment], env_of: Mapping[int, str], differences: Differences
) -> list[str]:
    """Experiments on one environment share a label only if Triga trained them with the same settings."""

    def varying_keys(keys: Collection[str], indices: Sequence[int]) -> list[str]:
        return [key for key in keys if len({differences[key][index] for index in indices}) > 1]

    def describe(keys: Sequence[str], index: int) -> list[str]:
        return [f"{key} {differences[key][index]}" for key in keys if differences[key][index] != _ABSENT]

    trained = [index for index, experiment in enumerate(experiments) if not experiment.source]
    task_keys = [key for key in differences if key.partition(".")[0] in _TASK_KEYS]
    method_keys = varying_keys([key for key in differences if key not in task_keys], trained)
    labels = [f"{experiment.name} ({experiment.source})" for experiment in experiments]
    for index in trained:
        labels[index] = ", ".join(describe(method_keys, index))
    # Experiments that have the same label on one environment are told apart by the task's settings, or by their ids.
    by_label_and_env = group_by(range(len(experiments)), lambda index: (labels[index], env_of[experiments[index].pk]))
    for (label, _), indices in by_label_and_env.items():
        for index in indices:
            if not experiments[index].source:
                parts = [label, *describe(varying_keys(task_keys, indices), index)]
                labels[index] = ", ".join(filter(None, parts)) or "the rest"
            elif len(indices) > 1:
                labels[index] = f"{label} #{experiments[index].pk}"
    return labels


def _flatten(document: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in document.items():
        if not isinstance(value, dict) or key in ("net_arch", "placement"):
            flat[f"{prefix}{key}"] = value
        elif key == "hyperparameters" and not prefix:
            # A hyperparameter needs no prefix, unless a script has given it the name of one of the spec's keys.
            flat |= {f"{key}.{name}" if name in document else name: nested for name, nested in _flatten(value).items()}
        else:
            flat |= _flatten(value, f"{prefix}{key}.")
    return flat

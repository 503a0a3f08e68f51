"""How experiments differ, and which of them count as one method."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from django.db.models import prefetch_related_objects

from triga.core.documents import write_yaml
from triga.core.errors import BadInput, did_you_mean, shorten
from triga.webapp.experiments.models import Experiment, Run
from triga.webapp.metrics import returns

EXPERIMENT, SETTINGS = "experiment", "settings"
ABSENT = "—"
_NOT_SETTINGS = ("name", "seeds", "version")
# One method needs other values of these on another environment.
_OF_THE_TASK = ("env", "env_kwargs", "steps", "env_module")

Settings = dict[int, dict[str, Any]]  # by experiment, then by dotted key


def settings_of(runs: Sequence[Run]) -> Settings:
    """Each experiment's spec, with the inputs that a spec does not hold and the steps that its runs really have."""
    seeds: dict[Experiment, list[Run]] = defaultdict(list)
    for run in runs:
        seeds[run.experiment].append(run)
    prefetch_related_objects(list(seeds), "code", "module_snapshot", "starting_weights")
    return {each.pk: _flattened(each.document | _inputs(each, own)) for each, own in seeds.items()}


def differing_keys(settings: Settings, experiments: Collection[int]) -> list[str]:
    own = [settings[number] for number in experiments]
    keys = dict.fromkeys(key for each in own for key in each if key not in _NOT_SETTINGS)
    return [key for key in keys if any(each.get(key) != own[0].get(key) for each in own)]


def differences(settings: Settings) -> dict[str, list[str]]:
    """Each setting that is not the same in all, with each one's value. Those that all have come first."""
    found = {}
    for key in differing_keys(settings, settings.keys()):
        values = [each.get(key) for each in settings.values()]
        distinct = {repr(value): value for value in values if value is not None}
        texts = {it: write_yaml(value, one_line=True) for it, value in distinct.items()}
        found[key] = [texts.get(repr(value), ABSENT) for value in values]
    return dict(sorted(found.items(), key=lambda item: ABSENT in item[1]))


def usual_grouping(experiments: Sequence[Experiment], envs: Mapping[int, str]) -> str:
    """On several environments, one method is an algorithm, unless that would pool unlike experiments."""
    if len(set(envs.values())) == 1:
        return EXPERIMENT
    pairs = Counter((envs[each.pk], _algorithm(each)) for each in experiments)
    return "algorithm" if max(pairs.values()) == 1 else SETTINGS


def labels(
    experiments: Sequence[Experiment], envs: Mapping[int, str], differing: dict[str, list[str]], by: str
) -> list[str]:
    """Experiments with the same label are pooled."""
    names = [each.name for each in experiments]
    if by == EXPERIMENT:
        counts = Counter(names)
        return [f"{each.name} #{each.pk}" if counts[each.name] > 1 else each.name for each in experiments]
    if by == "name":
        return names
    if by == "algorithm":
        return [_algorithm(each) for each in experiments]
    if by == SETTINGS:
        return _by_settings(experiments, envs, differing)
    if by not in differing:
        hint = did_you_mean(by, differing)
        raise BadInput.at(
            "by", f"Must be experiment, name, settings, or a setting that differs. It is {shorten(by)}.{hint}"
        )
    return [f"{by} {value}" for value in differing[by]]


def steps_text(run: Run) -> str:
    """The total of each of its stages, such as "10,000 then 20,000"."""
    return " then ".join(f"{total:,}" for total in run.stage_totals)


def _inputs(experiment: Experiment, runs: Sequence[Run]) -> dict[str, Any]:
    if experiment.source:
        metric = returns.return_metric_of(experiment)
        return {"source": experiment.source, "return_metric": None if metric == returns.TRAINING_RETURN else metric}
    plans = sorted({tuple(run.stage_totals): run for run in runs}.items())
    is_one_stage = len(plans) == 1 and len(plans[0][0]) == 1
    inputs: dict[str, Any] = {
        "steps": runs[0].steps_wanted if is_one_stage else " or ".join(steps_text(run) for _, run in plans)
    }
    if experiment.code:
        inputs |= {"code": experiment.code.digest[:12], "code_modules": experiment.code_modules or None}
    if experiment.module_snapshot:
        inputs["env_module"] = experiment.module_snapshot.digest[:12]
    if weights := experiment.starting_weights:
        inputs["starting_weights"] = weights.digest[:12] or weights.file.name
    return inputs


def _algorithm(experiment: Experiment) -> str:
    """Another tool's implementation is not Triga's, and an experiment that names no algorithm is only itself."""
    algorithm = str(experiment.document.get("algorithm") or "").upper()
    if not experiment.source:
        return algorithm
    return f"{algorithm or experiment.name} ({experiment.source})"


def _by_settings(
    experiments: Sequence[Experiment], envs: Mapping[int, str], differing: dict[str, list[str]]
) -> list[str]:
    """Experiments on one environment share a label only if Triga trained them with the same settings."""
    trained = [at for at, each in enumerate(experiments) if not each.source]
    of_task = [key for key in differing if key.partition(".")[0] in _OF_THE_TASK]

    def varying(keys: Collection[str], places: Sequence[int]) -> list[str]:
        return [key for key in keys if len({differing[key][at] for at in places}) > 1]

    def described(keys: Sequence[str], at: int) -> list[str]:
        return [f"{key} {differing[key][at]}" for key in keys if differing[key][at] != ABSENT]

    of_method = varying([key for key in differing if key not in of_task], trained)
    found = [f"{each.name} ({each.source})" for each in experiments]
    for at in trained:
        found[at] = ", ".join(described(of_method, at))
    alike = defaultdict(list)
    for at, each in enumerate(experiments):
        alike[found[at], envs[each.pk]].append(at)
    for (label, _), places in alike.items():
        for at in places:
            if not experiments[at].source:
                parts = [label, *described(varying(of_task, places), at)]
                found[at] = ", ".join(filter(None, parts)) or "the rest"
            elif len(places) > 1:
                found[at] = f"{label} #{experiments[at].pk}"
    return found


def _flattened(document: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in document.items():
        if not isinstance(value, dict) or key in ("net_arch", "placement"):
            flat[f"{prefix}{key}"] = value
        elif (prefix, key) == ("", "hyperparameters"):  # a script may have given one a field's name
            flat |= {f"{key}.{it}" if it in document else it: each for it, each in _flattened(value).items()}
        else:
            flat |= _flattened(value, f"{prefix}{key}.")
    return flat

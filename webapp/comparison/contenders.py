"""How experiments differ, and which of them count as one method."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from triga.webapp.experiments.models import Experiment
from triga.workers.documents import write_yaml
from triga.workers.problems import BadInput, did_you_mean, shorten

EXPERIMENT, SETTINGS = "experiment", "settings"
ABSENT = "—"
_NOT_SETTINGS = ("name", "seeds", "version")
_OF_THE_TASK = ("env", "env_kwargs", "steps")


def env_of(experiment: Experiment) -> str:
    return str(experiment.document.get("env", ""))


def differences(experiments: Sequence[Experiment]) -> dict[str, list[str]]:
    """Each setting that is not the same in all, with each one's value. Those that all have come first."""
    flat = [_flattened(each.document | ({"code": each.code.digest[:12]} if each.code else {})) for each in experiments]
    found = {}
    for key in dict.fromkeys(key for settings in flat for key in settings if key not in _NOT_SETTINGS):
        values = [settings.get(key) for settings in flat]
        if any(value != values[0] for value in values):
            distinct = {repr(value): value for value in values if value is not None}
            texts = {it: write_yaml(value, one_line=True) for it, value in distinct.items()}
            found[key] = [texts.get(repr(value), ABSENT) for value in values]
    return dict(sorted(found.items(), key=lambda item: ABSENT in item[1]))


def usual_grouping(experiments: Sequence[Experiment]) -> str:
    """On several environments, one method is an algorithm, unless that would pool unlike experiments."""
    if len({env_of(each) for each in experiments}) == 1:
        return EXPERIMENT
    pairs = Counter((env_of(each), each.document.get("algorithm")) for each in experiments)
    return "algorithm" if max(pairs.values()) == 1 else SETTINGS


def labels(experiments: Sequence[Experiment], differing: dict[str, list[str]], by: str) -> list[str]:
    """Experiments with the same label are pooled."""
    names = [each.name for each in experiments]
    if by == EXPERIMENT:
        counts = Counter(names)
        return [f"{each.name} #{each.pk}" if counts[each.name] > 1 else each.name for each in experiments]
    if by == "name":
        return names
    if by == "algorithm":
        return [str(each.document.get("algorithm")).upper() or "unnamed" for each in experiments]
    if by not in (SETTINGS, *differing):
        hint = did_you_mean(by, differing)
        raise BadInput.at(
            "by", f"Must be experiment, name, settings, or a setting that differs. It is {shorten(by)}.{hint}"
        )
    keys = [by] if by != SETTINGS else [key for key in differing if key.partition(".")[0] not in _OF_THE_TASK]
    return [
        ", ".join(f"{key} {differing[key][at]}" for key in keys if by != SETTINGS or differing[key][at] != ABSENT)
        or "the rest"
        for at in range(len(experiments))
    ]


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

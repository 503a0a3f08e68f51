"""Converts an entry of RL Baselines3 Zoo to a spec with the same meaning, or refuses it."""

import ast
from pathlib import Path
from typing import Any, NamedTuple, get_args

from triga.core import spec_review
from triga.core.documents import require_storable
from triga.core.errors import BadInput, Problem, shorten
from triga.core.spaces import id_with_velocities
from triga.core.spec import parse_spec
from triga.interop.zoo.entries import find_entry
from triga.interop.zoo.wrappers import as_list, path_and_arguments, take_wrappers
from triga.kernels.activations import Activation
from triga.kernels.algorithms.common.fields import match_name
from triga.kernels.algorithms.common.settings import SettingWithoutEffect
from triga.kernels.algorithms.registry import BUILT_IN_ALGORITHMS
from triga.kernels.optimisers import OptimiserName

# The Zoo gives these as classes. They are the names that Triga has for each.
_CLASS_NAMES = {"activation_fn": get_args(Activation), "optimizer_class": get_args(OptimiserName)}
_ZOO_SCHEDULES = ("learning_rate", "clip_range", "clip_range_vf")
_ONLY_WITH_SDE = ("sde_sample_freq", "use_sde_at_warmup")
_CANNOT_AFFECT_LEARNING = ("optimize_memory_usage", "monitor_kwargs", "verbose", "tensorboard_log", "device")
# The wrappers and callbacks that only watch or save, by the key that lists them.
_OBSERVERS = {
    "env_wrapper": ("Monitor", "RecordEpisodeStatistics"),
    "vec_env_wrapper": ("VecMonitor", "VecCheckNan"),
    "callback": ("CheckpointCallback", "LogEveryNTimesteps", "ProgressBarCallback", "RawStatisticsCallback"),
}
_PACKAGES_OF_OBSERVERS = ("stable_baselines3.", "rl_zoo3.", "gymnasium.")
_UNSUPPORTED = {
    "vec_env_wrapper": "Triga has no wrappers of vector environments.",
    "callback": "Triga runs no callbacks.",
}


class ConvertedEntry(NamedTuple):
    spec: dict[str, Any]  # with only the settings that the entry gives
    notes: list[str]  # which entry was taken, and what was left out


def algorithm_of(path: Path) -> str:
    """The Zoo names a file after its algorithm, and saves an agent's as logs/ppo/ENV_1/ENV/config.yml."""
    folders = path.absolute().parts[-4:-1] if path.stem == "config" else ()
    return next((folder for folder in reversed(folders) if folder in BUILT_IN_ALGORITHMS), path.stem)


def convert_entry(text: str | bytes, env: str, algorithm: str, entry: str = "") -> ConvertedEntry:
    """`entry` names the entry to take in place of the environment's own.

    Raises BadInput, which names everything that Triga does not support.
    """
    found = find_entry(text, env, entry)
    algorithm = algorithm.strip().lower()
    if algorithm not in BUILT_IN_ALGORITHMS:
        cause = "A saved config.yml does not name its algorithm. " if found.is_saved_config else ""
        choices = ", ".join(BUILT_IN_ALGORITHMS)
        raise BadInput.at("algorithm", f"{cause}Must be one of {choices}. It is {shorten(algorithm)}.")
    settings, notes = dict(found.settings), [found.note] if found.note else []
    document: dict[str, Any] = {"env": id_with_velocities(env) or env, "algorithm": algorithm}
    for key in ("policy_kwargs", "normalize", "env_kwargs", "replay_buffer_kwargs"):
        if isinstance(settings.get(key), str):
            settings[key] = read_literal(settings[key], key)
    while isinstance(settings.get("policy_kwargs"), dict):
        settings = settings.pop("policy_kwargs") | settings
    left_out = _remove_what_cannot_affect_learning(settings, algorithm)
    problems = [Problem(key, _UNSUPPORTED[key]) for key in _UNSUPPORTED if settings.pop(key, None)]
    if "n_timesteps" not in settings:
        problems.append(Problem("n_timesteps", "This is required."))
    document["steps"] = _int_if_whole(settings.pop("n_timesteps", 1))
    if "env_kwargs" in settings:
        document["env_kwargs"] = settings.pop("env_kwargs")
    if wrappers := take_wrappers(env, settings, problems):
        document["wrappers"] = wrappers
    notes += _read_schedules_as_linear(settings)
    notes += _convert_policy(settings, algorithm, problems)
    document["hyperparameters"] = _hyperparameters(settings, algorithm)
    try:
        left_out += _remove_ineffective(document)
    except BadInput as error:
        problems += [Problem(field.removeprefix("hyperparameters."), message) for field, message in error.problems]
    if problems:
        raise BadInput(*problems)
    if left_out:
        notes.append(f"These cannot affect learning here, and are left out: {', '.join(left_out)}.")
    return ConvertedEntry(document, notes)


def read_literal(text: str, field: str) -> Any:
    """Reads Python literals and dict(...) calls without running them. A name such as nn.ReLU becomes text."""

    def read(node: ast.expr) -> Any:
        match node:
            case ast.Call(func=ast.Name("dict"), args=[], keywords=keywords) if all(item.arg for item in keywords):
                return {item.arg: read(item.value) for item in keywords}
            case ast.Dict(keys=keys, values=values) if all(isinstance(key, ast.Constant) for key in keys):
                return {ast.literal_eval(key): read(value) for key, value in zip(keys, values, strict=True) if key}
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [read(item) for item in items]
            case ast.Name() | ast.Attribute(value=ast.Name() | ast.Attribute()):
                return ast.unparse(node)
        return ast.literal_eval(node)

    try:
        value = read(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise BadInput.at(field, f"Must be dict(...) with plain values in it. It is {shorten(text)}.") from None
    require_storable(value, field)
    return value


def _remove_what_cannot_affect_learning(settings: dict[str, Any], algorithm: str) -> list[str]:
    """Returns the names of what it removed."""
    keys = list(_CANNOT_AFFECT_LEARNING)
    if not settings.get("use_sde"):
        keys += dict.fromkeys([*_ONLY_WITH_SDE, *BUILT_IN_ALGORITHMS[algorithm].settings.sde_only_settings])
    names_optimiser = "optimizer_class" in settings or "optimizer" in settings
    if algorithm == "a2c" and settings.get("use_rms_prop", True) and not names_optimiser:
        keys.append("optimizer_kwargs")  # Stable-Baselines3 then overwrites them.
    removed = [key for key in keys if key in settings]
    for key in removed:
        del settings[key]
    for key in _OBSERVERS:
        listed = as_list(settings.get(key))
        paths = [path_and_arguments(item)[0] for item in listed]
        removed += dict.fromkeys(f"{path.rpartition('.')[2]} in {key}" for path in paths if _only_observes(key, path))
        if listed:
            settings[key] = [item for item, path in zip(listed, paths, strict=True) if not _only_observes(key, path)]
    return removed


def _read_schedules_as_linear(settings: dict[str, Any]) -> list[str]:
    """The Zoo takes any NAME_NUMBER for a linear schedule, even cos_1e-3. Returns a note for each such setting."""
    notes = []
    for key in _ZOO_SCHEDULES:
        given = settings.get(key)
        if isinstance(given, str) and given.count("_") == 1 and not given.lower().startswith("lin"):
            settings[key] = f"lin_{given.partition('_')[2]}"
            cause = f"The Zoo trains {key}: {shorten(given)} as a linear schedule, so the spec has one too."
            notes.append(f"{cause} A spec can also have cos_ or exp_.")
    return notes


def _only_observes(key: str, path: str) -> bool:
    return path.startswith(_PACKAGES_OF_OBSERVERS) and path.rpartition(".")[2] in _OBSERVERS[key]


def _remove_ineffective(document: dict[str, Any]) -> list[str]:
    """The Zoo ignores a setting that another switches off, where a spec is refused for it. Returns their names."""
    removed: list[str] = []
    while names := _without_effect(document):  # Leaving one out can switch another off.
        for name in names:
            del document["hyperparameters"][name]
        removed += names
    return removed


def _without_effect(document: dict[str, Any]) -> list[str]:
    try:
        BUILT_IN_ALGORITHMS[document["algorithm"]].settings.model_validate(document["hyperparameters"]).check()
    except SettingWithoutEffect as refusal:
        return [refusal.problems[0].field.removeprefix("hyperparameters.")]
    except (BadInput, ValueError):
        pass  # parse_spec names every such fault.
    return [item.name for item in spec_review.changed_ineffective_hyperparameters(parse_spec(document))]


def _convert_policy(settings: dict[str, Any], algorithm: str, problems: list[Problem]) -> list[str]:
    """Replaces the name of the policy's class by the settings that it implies. Returns any note on that."""
    if "policy" not in settings:
        return []
    policy = settings.pop("policy")
    fields = BUILT_IN_ALGORITHMS[algorithm].settings.model_fields
    suffix = "LstmPolicy" if "lstm_hidden_size" in fields else "Policy"
    inputs = ("Mlp", "MultiInput", "Cnn") if "cnn" in fields else ("Mlp", "MultiInput")
    given = next((name for name in inputs if policy in (f"{name}Policy", f"{name}{suffix}")), None)
    if not given:
        problems.append(Problem("policy", f"Triga has no {shorten(policy)} for {algorithm}."))
        return []
    if given == "Cnn":
        settings["cnn"] = "nature"
    if policy != f"{given}{suffix}":
        return [f"The Zoo cannot train {algorithm} with {policy}, so the spec has the networks of {given}{suffix}."]
    return []


def _hyperparameters(settings: dict[str, Any], algorithm: str) -> dict[str, Any]:
    try:
        settings = BUILT_IN_ALGORITHMS[algorithm].settings.without_aliases(settings)
    except BadInput:
        return settings  # parse_spec reports this with the other faults.
    for key, names in _CLASS_NAMES.items():
        if key in settings:
            settings[key] = match_name(settings[key], names)
    sizes = ("buffer_size", "learning_starts")  # The Zoo writes these as floats, such as 1e6.
    return {key: _int_if_whole(value) if key in sizes else value for key, value in settings.items()}


def _int_if_whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value

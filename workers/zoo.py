"""RL Baselines3 Zoo's hyperparameter files. An entry becomes a spec with the same meaning, or is refused."""

import ast
from typing import Any

from triga.workers.algorithms import ALGORITHMS
from triga.workers.documents import check_plain, read_yaml
from triga.workers.problems import BadInput, Problem, did_you_mean, shorten
from triga.workers.spaces import is_atari_id
from triga.workers.spec import parse_spec

# The Zoo names a wrapper by its import path. These are the last parts of those that Triga has, and their packages.
_WRAPPERS = {
    "gymnasium.wrappers.": (
        *("ClipAction", "ClipReward", "DiscretizeAction", "FilterObservation", "FlattenObservation"),
        *("FrameStackObservation", "RescaleAction", "TimeAwareObservation", "TimeLimit"),
    ),
    "rl_zoo3.wrappers.": ("FrameSkip", "HistoryWrapper"),
    "stable_baselines3.common.atari_wrappers.": ("AtariWrapper",),
}
_OF_ATARI = {"noop_max", "frame_skip", "screen_size", "terminal_on_life_loss", "clip_reward"}
_ACTIVATIONS = {"ReLU": "relu", "Tanh": "tanh"}
_ONLY_WITH_SDE = ("sde_sample_freq", "use_sde_at_warmup")
_LACKING = {
    "vec_env_wrapper": "Triga has no wrappers of vector environments.",
    "callback": "Triga runs no callbacks.",
    "monitor_kwargs": "Triga charts the numbers in info by itself. Leave this out.",
    "optimizer_class": "Triga has no choice of optimiser, except A2C's use_rms_prop.",
    "replay_buffer_class": "Triga has no HER, or other replay classes.",
}


def spec_of(text: str | bytes, env: str, algorithm: str) -> dict[str, Any]:
    """With only the settings that the entry gives. Raises BadInput, naming each that Triga lacks."""
    if (algorithm := algorithm.strip().lower()) not in ALGORITHMS:
        raise BadInput.at("algorithm", f"Must be one of {', '.join(ALGORITHMS)}. It is {shorten(algorithm)}.")
    settings = dict(_entry(read_yaml(text, "FILE"), env))
    document: dict[str, Any] = {"env": env, "algorithm": algorithm}
    for key in ("policy_kwargs", "normalize", "env_kwargs"):
        if isinstance(settings.get(key), str):
            settings[key] = read_literal(settings[key], key)
    if isinstance(settings.get("policy_kwargs"), dict):
        settings = settings.pop("policy_kwargs") | settings
    problems = [Problem(key, _LACKING[key]) for key in _LACKING if settings.pop(key, None)]
    for problem in problems:  # its arguments go with it
        settings.pop(problem.field.replace("_class", "_kwargs"), None)
    if "n_timesteps" not in settings:
        problems.append(Problem("n_timesteps", "This is required."))
    document["steps"] = _whole(settings.pop("n_timesteps", 1))
    if "env_kwargs" in settings:
        document["env_kwargs"] = settings.pop("env_kwargs")
    if wrappers := _wrappers(settings, problems):
        document["wrappers"] = wrappers
    document["hyperparameters"] = _hyperparameters(settings, algorithm, problems)
    try:
        parse_spec(document)
    except BadInput as error:
        problems += [it._replace(field=it.field.removeprefix("hyperparameters.")) for it in error.problems]
    if problems:
        raise BadInput(*problems)
    return document


def read_literal(text: str, field: str) -> Any:
    """Python's literals and dict(...) calls. A name such as nn.ReLU becomes its text, and nothing is run."""

    def read(node: ast.expr) -> Any:
        match node:
            case ast.Call(func=ast.Name("dict"), args=[], keywords=keywords) if all(each.arg for each in keywords):
                return {each.arg: read(each.value) for each in keywords}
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
    check_plain(value, field)
    return value


def _entry(entries: Any, env: str) -> dict[str, Any]:
    if not (isinstance(entries, dict) and entries and all(isinstance(each, dict) for each in entries.values())):
        raise BadInput.at("FILE", "Must have an entry of settings for each environment, as the Zoo's files do.")
    for key in (env, "atari" if is_atari_id(env) else "default"):
        if key in entries:
            return dict(entries[key])
    listed = did_you_mean(env, entries) or f" It has {', '.join(list(entries)[:20])}."
    raise BadInput.at("ENV", f"The file has no entry for {shorten(env)}.{listed}")


def _hyperparameters(settings: dict[str, Any], algorithm: str, problems: list[Problem]) -> dict[str, Any]:
    settings.pop("optimize_memory_usage", None)  # it changes nothing that is learnt
    if (policy := settings.pop("policy", "MlpPolicy")) == "CnnPolicy" and "cnn" in ALGORITHMS[algorithm].model_fields:
        settings["cnn"] = "nature"
    elif policy not in ("MlpPolicy", "MultiInputPolicy"):
        problems.append(Problem("policy", f"Triga has no {shorten(policy)} for {algorithm}."))
    if not settings.get("use_sde"):
        for key in (*_ONLY_WITH_SDE, *["log_std_init"] * (algorithm == "sac")):
            settings.pop(key, None)
    if "activation_fn" in settings:
        if name := _ACTIVATIONS.get(str(given := settings.pop("activation_fn")).rpartition(".")[2]):
            settings["activation_fn"] = name
        else:
            problems.append(Problem("activation_fn", f"Triga has ReLU and Tanh, and no {shorten(given)}."))
    return {
        key: _whole(value) if key in ("buffer_size", "learning_starts") else value for key, value in settings.items()
    }


def _wrappers(settings: dict[str, Any], problems: list[Problem]) -> list[Any]:
    given = settings.pop("env_wrapper", None) or []
    wrappers: list[Any] = []
    for each in given if isinstance(given, list) else [given]:
        path, arguments = next(iter(each.items())) if isinstance(each, dict) and len(each) == 1 else (str(each), None)
        name = path.rpartition(".")[2]
        if any(path.startswith(package) and name in names for package, names in _WRAPPERS.items()):
            wrappers.append({name: arguments} if arguments else name)
        else:
            problems.append(Problem("env_wrapper", f"Triga has no {shorten(path, 100)}. A plug-in can add it."))
    frames = settings.pop("frame_stack", 1)
    for at, each in enumerate(wrappers):
        if each == "AtariWrapper" or (isinstance(each, dict) and isinstance(each.get("AtariWrapper"), dict)):
            arguments, stacks = {} if isinstance(each, str) else each["AtariWrapper"], at == len(wrappers) - 1
            problems += [Problem(str(key), "Triga's AtariWrapper lacks this.") for key in arguments.keys() - _OF_ATARI]
            wrappers[at], frames = (
                {"AtariWrapper": arguments | {"frame_stack": frames if stacks else 1}},
                1 if stacks else frames,
            )
    if frames != 1:  # Stable-Baselines3 pads with zeros
        wrappers.append({"FrameStackObservation": {"stack_size": frames, "padding_type": "zero"}})
    return wrappers


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value

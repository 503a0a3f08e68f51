"""Converts between the attributes of a Stable-Baselines3 model and the hyperparameters of a spec.

The settings that decide a network's outputs are in importing.py and exporting.py. These matter only to further
training, so one that the other library lacks gives a note, and no error.
"""

import contextlib
import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from triga.core import spec_review
from triga.core.errors import BadInput
from triga.core.spec import Spec, parse_spec
from triga.interop.sb3 import batch_renorm, recurrent, schedules
from triga.interop.sb3.algorithms import CROSSQ, DDPG, DQN, SOFT_ACTOR_CRITICS, Sb3Algorithm, name_of
from triga.interop.sb3.archive import Archive
from triga.interop.sb3.records import Name, PickledFunction, Record
from triga.interop.sb3.schedules import ScheduleTable
from triga.kernels.algorithms.common.hindsight import HER_REPLAY_BUFFER
from triga.kernels.algorithms.registry import BUILT_IN_ALGORITHMS
from triga.kernels.config import AgentConfig
from triga.kernels.optimisers import OptimiserName
from triga.kernels.schedules import MAX_POINTS, Interpolation, Schedule, as_schedule

# These have the same name and meaning in both libraries, wherever an algorithm has them.
_ATTRIBUTES = (
    "gamma",
    "n_envs",
    "n_steps",
    "batch_size",
    "n_epochs",
    "gae_lambda",
    "normalize_advantage",
    "vf_coef",
    "max_grad_norm",
    "target_kl",
    "buffer_size",
    "learning_starts",
    "gradient_steps",
    "tau",
    "target_update_interval",
    "exploration_fraction",
    "exploration_initial_eps",
    "exploration_final_eps",
    "target_entropy",
    "policy_delay",
    "target_policy_noise",
    "target_noise_clip",
    "sde_sample_freq",
    "use_sde_at_warmup",
    "top_quantiles_to_drop_per_net",
)
_SCHEDULED = ("learning_rate", "clip_range", "clip_range_vf")
_POLICY_ARGUMENTS = ("ortho_init", "log_std_init", *batch_renorm.TRAINING_SETTINGS)
_ONLY_IN_TRIGA = ("double_q", "prioritized_replay", "dropout_rate", "precision")
_OPTIMISERS: dict[OptimiserName, Name] = {
    "adam": Name("torch.optim.adam", "Adam"),
    "adamw": Name("torch.optim.adamw", "AdamW"),
    "rmsprop": Name("torch.optim.rmsprop", "RMSprop"),
    "rmsprop_tf_like": Name("stable_baselines3.common.sb2_compat.rmsprop_tf_like", "RMSpropTFLike"),
    "sgd": Name("torch.optim.sgd", "SGD"),
}
_HER_REPLAY_BUFFER = Name("stable_baselines3.her.her_replay_buffer", HER_REPLAY_BUFFER)
_GOAL_STRATEGIES = {0: "future", 1: "final", 2: "episode"}  # by their values in GoalSelectionStrategy
_HER_ARGUMENTS_BEFORE_VERSION_2 = ("online_sampling", "max_episode_length")
_NOISE_MODULE = "stable_baselines3.common.noise"
_NOISES = {"normal": "NormalActionNoise", "ornstein-uhlenbeck": "OrnsteinUhlenbeckActionNoise"}
_OU_STATE = {"_theta": 0.15, "_dt": 0.01}
_TABLE_POINTS = 1001
_STEP_WIDTH = 1e-6  # the progress over which a table goes from one value of a step schedule to the next
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError)


# From Stable-Baselines3


def complete_spec(document: dict[str, Any], archive: Archive, algorithm: Sb3Algorithm, notes: list[str]) -> Spec:
    """Adds to the document each of the model's settings that Triga can take. Raises BadInput for the document's own."""
    required = document["hyperparameters"]
    default_optimiser = parse_spec(document).settings.optimiser_config()

    def parse(groups: Iterable[dict[str, Any]]) -> Spec | None:
        settings = {name: value for group in groups for name, value in group.items()}
        try:
            json.dumps(settings, allow_nan=False)
            return parse_spec(document | {"hyperparameters": settings | required})
        except (BadInput, TypeError, ValueError):
            return None

    groups = _read_groups(archive, algorithm)
    if not (spec := parse(groups.values())):
        spec = parse_spec(document)
        usable: dict[str, dict[str, Any]] = {}
        for name, group in groups.items():
            if candidate := parse([*usable.values(), group]):
                spec, usable[name] = candidate, group
        lost = ", ".join(name for name in groups if name not in usable)
        notes.append(f"The spec has Triga's defaults in place of the model's {lost}. No action changes.")
    # A launch refuses a setting without effect, and Stable-Baselines3 does not.
    left_out = {setting.name for setting in spec_review.changed_ineffective_hyperparameters(spec)}
    if spec.settings.optimiser_config() == default_optimiser:
        left_out |= {"optimizer_class", "optimizer_kwargs"}
    kept = {name: value for name, value in spec.hyperparameters.items() if name not in left_out}
    return parse_spec(document | {"hyperparameters": kept | required})


def _read_groups(archive: Archive, algorithm: Sb3Algorithm) -> dict[str, dict[str, Any]]:
    """Returns the hyperparameters that each attribute gives. An attribute without an equivalent gives itself."""
    data, fields = archive.data, BUILT_IN_ALGORITHMS[algorithm.triga_name].settings.model_fields
    arguments = data.get("policy_kwargs", {})
    values = {name: data[name] for name in ("ent_coef", *_ATTRIBUTES) if name in data}
    values |= {name: arguments[name] for name in _POLICY_ARGUMENTS if name in arguments}
    values |= recurrent.read_training_settings(arguments)
    values |= {name: _read_schedule(archive, name) for name in _SCHEDULED if data.get(name) is not None}
    if "_stats_window_size" in data:
        values["stats_window_size"] = data["_stats_window_size"]
    if "train_freq" in data:
        values["train_freq"] = _read_train_freq(data["train_freq"])
    if arguments.get("batch_norm") is False:
        values = {name: value for name, value in values.items() if name not in batch_renorm.TRAINING_SETTINGS}
    if algorithm in SOFT_ACTOR_CRITICS:
        if not isinstance(values.get("ent_coef"), str):
            values.pop("target_entropy", None)
        if data.get("use_sde") is not True:
            values = {
                name: value for name, value in values.items() if name not in ("log_std_init", "use_sde_at_warmup")
            }
    groups = {name: {name: _plain(value)} for name, value in values.items() if name in fields}
    groups["optimizer_class"] = _read_optimiser(arguments)
    is_adam = groups["optimizer_class"]["optimizer_class"] in ("adam", "adamw")
    if algorithm is CROSSQ and is_adam and arguments.get("optimizer_kwargs") == {}:  # Only None gives CrossQ's betas.
        groups["optimizer_class"]["optimizer_kwargs"] = {"betas": [0.9, 0.999]}
    if data.get("action_noise") is not None:
        groups["action_noise"] = _read_action_noise(data["action_noise"])
    for name in ("replay_buffer_class", "rollout_buffer_class"):
        if data.get(name) is not None and not name_of(data[name]).rpartition(".")[0].endswith(".buffers"):
            groups[name] = {name: data[name]}
    if name_of(data.get("replay_buffer_class")) == str(_HER_REPLAY_BUFFER):
        groups["replay_buffer_class"] = _read_hindsight(data.get("replay_buffer_kwargs") or {})
        groups.pop("n_steps", None)  # Stable-Baselines3's HER ignores it.
    if "cg_max_steps" in data:
        groups["TRPO"] = {"cg_max_steps": data["cg_max_steps"]}
    return groups


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _read_schedule(archive: Archive, name: str) -> Any:
    """A function's code is never read, so a linear schedule is known by its name or by its table."""
    schedule = schedules.unwrap(archive.data[name])
    if (constant := schedules.constant_value(schedule)) is not None:
        return constant
    with contextlib.suppress(*_MALFORMED):
        if table := archive.schedules.get(name):
            return _read_table(table)
        if linear := schedules.linear_arguments(schedule):
            start, end, until = linear
            if (end, until) == (0, 1):
                return f"lin_{start}"
            return {"schedule": "linear", "start": start, "end": end, "until": until}
        if isinstance(schedule, PickledFunction):
            if schedule.name.module.startswith("rl_zoo3") and schedule.name.qualname.startswith("linear_schedule."):
                return f"lin_{float(next(iter(schedule.closure.values())))}"
        elif schedule.type == Name("rl_zoo3.utils", "SimpleLinearSchedule"):
            return f"lin_{float(schedule.state['initial_value'])}"
    return schedule


def _read_table(table: ScheduleTable) -> Any:
    """Keeps as many of the table's points as a spec may have, each time the one that is furthest from the rest."""
    done = np.union1d(1 - table.progress.clip(0, 1), [0, 1])
    values = np.interp(1 - done, *table)
    kept, tolerance = [0, len(done) - 1], 1e-9 * np.abs(values).max()
    while len(kept) < MAX_POINTS:
        errors = np.abs(values - np.interp(done, done[kept], values[kept]))
        if errors.max() <= tolerance:
            break
        kept = sorted([*kept, int(errors.argmax())])
    if len(kept) == 2 and values[-1] in (values[0], 0):
        return float(values[0]) if values[-1] == values[0] else f"lin_{values[0]}"
    return {"schedule": "piecewise", "points": np.column_stack([done[kept].round(12), values[kept]]).tolist()}


def _read_train_freq(value: Any) -> Any:
    with contextlib.suppress(*_MALFORMED):
        count, unit = value.args
        return [_plain(count), unit.args[0]]
    return value


def _read_optimiser(arguments: dict[str, Any]) -> dict[str, Any]:
    given = arguments.get("optimizer_class", _OPTIMISERS["adam"])
    names = (
        name for name, known in _OPTIMISERS.items() if name_of(given) in (str(known), f"torch.optim.{known.qualname}")
    )
    keywords = arguments.get("optimizer_kwargs") or {}
    if isinstance(keywords, dict):
        keywords = {key: list(value) if isinstance(value, tuple) else _plain(value) for key, value in keywords.items()}
    return {"optimizer_class": next(names, given), "optimizer_kwargs": keywords}


def _read_hindsight(arguments: Any) -> dict[str, Any]:
    with contextlib.suppress(*_MALFORMED):
        arguments = {
            key: _plain(value) for key, value in arguments.items() if key not in _HER_ARGUMENTS_BEFORE_VERSION_2
        }
        arguments["goal_selection_strategy"] = _GOAL_STRATEGIES[arguments["goal_selection_strategy"].args[0]]
    return {"replay_buffer_class": HER_REPLAY_BUFFER, "replay_buffer_kwargs": arguments}


def _read_action_noise(noise: Any) -> dict[str, Any]:
    """Triga's noise has mean zero, and one deviation for all actions."""
    with contextlib.suppress(*_MALFORMED):
        if noise.type.qualname == "VectorizedActionNoise":
            noise = noise.state["_base_noise"]
        kind = {Name(_NOISE_MODULE, name): kind for kind, name in _NOISES.items()}[noise.type]
        [deviation] = np.unique(noise.state["_sigma"]).tolist()
        if not np.any(noise.state["_mu"]) and all(
            noise.state.get(key, usual) == usual for key, usual in _OU_STATE.items()
        ):
            return {"noise_type": kind, "noise_std": deviation}
    return {"action_noise": noise}


# To Stable-Baselines3


def write_settings(
    archive: Archive, spec: Spec, config: AgentConfig, algorithm: Sb3Algorithm, progress: float, notes: list[str]
) -> None:
    """Adds the spec's settings to the archive's attributes, which must have `policy_kwargs`."""
    settings, data = spec.settings, archive.data
    values, fields = settings.model_dump(), type(settings).model_fields
    data |= {name: values[name] for name in _ATTRIBUTES if name in values}
    data["_stats_window_size"] = settings.stats_window_size
    for name in _SCHEDULED:
        if name in values:
            data[name] = _write_schedule(archive, name, getattr(config, name))
    optimiser = config.optimiser
    accepted = ("ortho_init",) if algorithm.is_maskable else _POLICY_ARGUMENTS
    data["policy_kwargs"] |= {name: values[name] for name in accepted if name in values}
    data["policy_kwargs"] |= {"optimizer_class": _OPTIMISERS[optimiser.name], "optimizer_kwargs": optimiser.arguments()}
    if algorithm.is_recurrent:
        data["policy_kwargs"] |= recurrent.write_arguments(spec)
    if "train_freq" in values:
        is_pair = isinstance(values["train_freq"], list)
        data["train_freq"] = _write_train_freq(*(values["train_freq"] if is_pair else (values["train_freq"], "step")))
    if values.get("noise_type") in _NOISES:
        data["action_noise"] = _write_action_noise(values["noise_type"], values["noise_std"], config.dimensions)
    if spec.has_hindsight:
        arguments = {key: value for key, value in values["replay_buffer_kwargs"].items() if key != "max_info_bytes"}
        data |= {"replay_buffer_class": _HER_REPLAY_BUFFER, "replay_buffer_kwargs": arguments}
        notes.append("Stable-Baselines3 loads a model with HER only if you pass it the environment, as env.")

    lost = [name for name in _ONLY_IN_TRIGA if name in values and values[name] != fields[name].default]
    if "ent_coef" in values:
        data["ent_coef"] = values["ent_coef"]
        if "log_ent_coef" not in config.parts:
            schedule = as_schedule(getattr(config, "ent_coef"))  # noqa: B009
            data["ent_coef"] = float(schedule.at(progress))
            if not schedule.is_constant:
                lost.append("the schedule of ent_coef")
    if algorithm is DQN:
        explored = min(1, progress / values["exploration_fraction"]) if values["exploration_fraction"] else 1
        first, last = values["exploration_initial_eps"], values["exploration_final_eps"]
        data["exploration_rate"] = first + explored * (last - first)
    elif algorithm in SOFT_ACTOR_CRITICS:
        data["policy_kwargs"]["use_expln"] = values["use_expln"]
        if algorithm is not CROSSQ and data.pop("policy_delay") != 1:
            lost.append("policy_delay")
        if data["target_entropy"] == "auto":  # Stable-Baselines3 would need an environment to resolve it.
            data["target_entropy"] = -float(config.dimensions)
    elif algorithm is DDPG:
        data |= {"policy_delay": 1, "target_noise_clip": 0.0}
    elif algorithm.is_maskable and "clip_range" not in values:
        notes.append(f"{settings.title} has no action masks in Stable-Baselines3, so this is a MaskablePPO model.")
        data |= {"clip_range": 0.2, "n_epochs": 1, "batch_size": config.envs * values["n_steps"]}
    if spec.is_off_policy and data["n_steps"] > 1 and data["observation_space"].type.qualname == "Dict":
        data["n_steps"] = 1
        lost.append("n_steps for a Dict")
    if lost:
        notes.append(f"Stable-Baselines3 would train it further without {', '.join(lost)}. No action changes.")


def _write_schedule(archive: Archive, name: str, schedule: Schedule | None) -> Any:
    """A schedule of Stable-Baselines3 is a function of the progress that remains."""
    if schedule is None:
        return None
    if schedule.is_constant:
        return float(schedule.first)
    corners = [1 - point.progress for point in schedule.points]
    if any(point.interpolation is Interpolation.STEP for point in schedule.points):
        corners += [corner + _STEP_WIDTH for corner in corners[1:]]
    remaining = np.unique(np.round([*np.linspace(0, 1, _TABLE_POINTS), *corners], 12))
    values = np.array([schedule.at(1 - point) for point in remaining.tolist()], np.float64)
    archive.schedules[name] = ScheduleTable(remaining, values)
    interpolate = Name("numpy", "interp")
    state = interpolate, (), {"xp": remaining, "fp": values}, None
    return Record(Name("functools", "partial"), (interpolate,), state=state)


def _write_train_freq(count: int, unit: str) -> Record:
    module = "stable_baselines3.common.type_aliases"
    return Record(Name(module, "TrainFreq"), (count, Record(Name(module, "TrainFrequencyUnit"), (unit,))), new=True)


def _write_action_noise(kind: str, deviation: float, dimensions: int) -> Record:
    zeros = np.zeros(dimensions)
    state: dict[str, Any] = {"_mu": zeros, "_sigma": zeros + deviation, "_dtype": np.dtype(np.float32)}
    if kind != "normal":
        state |= _OU_STATE | {"initial_noise": None, "noise_prev": zeros.copy()}
    return Record(Name(_NOISE_MODULE, _NOISES[kind]), state=state, new=True)

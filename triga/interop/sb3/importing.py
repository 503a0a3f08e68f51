"""Converts a Stable-Baselines3 model to a Triga policy, which acts as the model's `predict` does."""

import operator
from collections.abc import Mapping
from typing import Any, get_args

import numpy as np

from triga.core.checkpoints import Checkpoint
from triga.core.errors import BadInput
from triga.core.spaces import Preprocessing, Spaces
from triga.core.spec import MAX_STEPS, Spec
from triga.interop.policy_files import ORIGIN, UNKNOWN_ENV
from triga.interop.sb3 import algorithms, batch_renorm, hyperparameters, images, inputs, spaces, vec_normalize
from triga.interop.sb3.algorithms import (
    CROSSQ,
    DQN,
    ON_POLICY,
    SOFT_ACTOR_CRITICS,
    TQC,
    Sb3Algorithm,
    name_of,
    no_equivalent,
)
from triga.interop.sb3.archive import Archive
from triga.interop.sb3.model_files import ModelFiles
from triga.interop.sb3.records import Name, Unreadable
from triga.interop.sb3.spaces import SpaceDocument
from triga.interop.sb3.weights import StateDictReader, finite_array
from triga.kernels.activations import Activation
from triga.kernels.algorithms.common.fields import match_name
from triga.kernels.config import AgentConfig
from triga.kernels.interfaces import StateDict

_SAC_MEAN_LIMIT = 2.0


def convert(model: ModelFiles, details: Mapping[str, Any] = {}) -> Checkpoint:
    """`details` are fields of the spec that a model does not hold, such as `name`, `env` and `wrappers`."""
    try:
        return _convert(model, details)
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        raise BadInput.at("", f"The file is not as Stable-Baselines3 saves a model ({cause}).") from None


def _convert(model: ModelFiles, details: Mapping[str, Any]) -> Checkpoint:
    archive, notes = model.archive, list(model.notes)
    data = archive.data
    algorithm = algorithms.identify(data)
    observation_space = spaces.read_space(data.get("observation_space"), "observation_space", may_be_dict=True)
    declared_actions = spaces.read_space(data.get("action_space"), "action_space")
    action_space = _actions_of_predict(declared_actions, notes)
    arguments = data.get("policy_kwargs", {})
    if isinstance(arguments, Unreadable):
        raise BadInput.at("policy_kwargs", arguments.reason)
    image_leaves = images.find_images(data["policy_class"], arguments, algorithm, observation_space)
    image_keys = [leaf.key for leaf in image_leaves]
    uses_sde = bool(data.get("use_sde"))
    if uses_sde:
        _check_sde(arguments, algorithm, notes)

    reader = StateDictReader(archive.params.get("policy", {}), algorithm, uses_sde)
    settings = reader.read_lstms(arguments, notes) if algorithm.is_recurrent else {}
    settings |= _read_networks(reader, algorithm, data)
    settings["cnn"] = "nature" if image_keys else "none"
    if image_keys:
        settings |= images.width_setting(reader.read_encoders(image_keys), observation_space)
    settings["activation_fn"] = _read_activation(arguments, algorithm)
    if uses_sde:
        settings["use_sde"] = True
    if action_space["kind"] != "Box":
        settings["action_masks"] = algorithm.is_maskable
    has_soft_actor, uses_expln = algorithm in SOFT_ACTOR_CRITICS, uses_sde and bool(arguments.get("use_expln"))
    if has_soft_actor:
        settings |= _read_ent_coef(archive, reader) | {"use_expln": uses_expln}
    statistics = vec_normalize.read(model.vec_normalize, observation_space) if model.vec_normalize else None
    if statistics and (statistics.observations or statistics.returns is not None):
        settings["normalize"] = statistics.settings

    step = _whole_number(data.get("num_timesteps"), MAX_STEPS)
    seed = _whole_number(data.get("seed"), 2**32 - 1)
    document = {"name": model.name[:120], "env": UNKNOWN_ENV, **details}
    document |= {
        "algorithm": algorithm.triga_name,
        "steps": max(1, step, _whole_number(data.get("_total_timesteps"), MAX_STEPS)),
        "seeds": [seed],
        "hyperparameters": settings,
    }
    described = spaces.describe(observation_space, action_space)
    if image_keys:  # Weights without this count as those of release 0.1.0, for which `cnn: auto` flattens more.
        described = described.model_copy(update={"preprocessing": Preprocessing()})
    if algorithm.is_maskable:
        described = described.model_copy(update={"masks": "action_masks()"})
    try:
        spec = hyperparameters.complete_spec(document, archive, algorithm, notes)
        config = spec.settings.config(described, spec.steps, seed)
    except BadInput as error:
        field, cause = error.problems[0]
        if not field.startswith("hyperparameters."):
            raise
        raise no_equivalent(field.removeprefix("hyperparameters."), f"this ({cause.removesuffix('.')})") from None

    images.require_same_images(observation_space, image_leaves, config.cnn)
    reader.read_distribution(config, action_space["kind"], uses_expln and not has_soft_actor)
    arrays = reader.finish(config)
    if config.cnn:
        inputs.reorder_features(arrays, np.argsort(images.feature_order(observation_space, config.cnn)))
    vector_space = images.vector_parts(observation_space, image_keys)
    _match_preprocessing(arrays, config, vector_space, bool(arguments.get("normalize_images", True)))
    if statistics and (offsets := vec_normalize.add_normaliser(arrays, statistics, vector_space, config)):
        described = described.model_copy(update={"preprocessing": Preprocessing(offsets=offsets)})
    origin = {"algorithm": algorithm.name, "version": archive.version, "notes": notes}
    if spaces.has_start(declared_actions):
        origin["action_start"] = declared_actions["start"]
    spaces_used = {"observation_space": observation_space, "action_space": action_space}
    return Checkpoint(arrays, _metadata(spec, described, step) | spaces_used | {ORIGIN: origin})


def _metadata(spec: Spec, described: Spaces, step: int) -> dict[str, Any]:
    return {
        "env": spec.env,
        "algorithm": spec.algorithm,
        "seed": spec.seeds[0],
        "activation_fn": spec.hyperparameters["activation_fn"],
        "action_masks": bool(described.masks),
        "spec": spec.model_dump(),
        "spaces": described.model_dump(),
        "step": step,
        "eval_mean": None,
    }


def _whole_number(value: Any, limit: int) -> int:
    return int(value) if isinstance(value, int | np.integer) and 0 <= value <= limit else 0


def _actions_of_predict(space: SpaceDocument, notes: list[str]) -> SpaceDocument:
    """Stable-Baselines3 neither adds a space's start, nor rounds to a Box's integers."""
    if spaces.has_start(space):
        notes.append(f"Stable-Baselines3 ignores the start of {spaces.text_of(space)}, so its actions count from 0.")
    if space["kind"] == "Box" and np.dtype(space["dtype"]).kind != "f":
        return space | {"dtype": "float32"}
    return spaces.from_zero(space)


def _check_sde(arguments: dict[str, Any], algorithm: Sb3Algorithm, notes: list[str]) -> None:
    if arguments.get("squash_output"):
        raise no_equivalent("policy_kwargs.squash_output", f"squashed actions for {algorithm.name}")
    if arguments.get("clip_mean", _SAC_MEAN_LIMIT) != _SAC_MEAN_LIMIT:
        raise no_equivalent("policy_kwargs.clip_mean", f"a limit other than {_SAC_MEAN_LIMIT}")
    if arguments.get("use_expln") and algorithm not in SOFT_ACTOR_CRITICS:
        notes.append("The noise has the model's deviations, but Triga would train them without use_expln.")
    if not arguments.get("full_std", True):
        notes.append("The noise has the model's deviations, but Triga would train them with full_std.")


def _read_networks(reader: StateDictReader, algorithm: Sb3Algorithm, data: dict[str, Any]) -> dict[str, Any]:
    """Returns the settings that give the networks' shapes. They come from the weights, as net_arch has many forms."""
    settings: dict[str, Any] = {"net_arch": reader.read_network("actor")}
    if algorithm is not DQN:
        key, critics = "vf", ["critic"]
        if algorithm not in ON_POLICY:
            settings["n_critics"] = reader.count_critics()
            key, critics = "qf", [f"critic{number}" for number in range(settings["n_critics"])]
        critic_layers, *_ = [reader.read_network(name) for name in critics]
        if critic_layers != settings["net_arch"]:
            settings["net_arch"] = {"pi": settings["net_arch"], key: critic_layers}
        if algorithm is TQC:
            settings["n_quantiles"] = len(reader.arrays[f"critic0.{len(critic_layers)}.bias"])
            settings["top_quantiles_to_drop_per_net"] = operator.index(data["top_quantiles_to_drop_per_net"])
    if algorithm is CROSSQ:
        settings["batch_norm"] = reader.has_renorm
        if reader.has_renorm and "batch_norm_eps" in data.get("policy_kwargs", {}):
            settings["batch_norm_eps"] = float(data["policy_kwargs"]["batch_norm_eps"])
    return settings


def _read_activation(arguments: dict[str, Any], algorithm: Sb3Algorithm) -> str:
    if "activation_fn" not in arguments:
        return "tanh" if algorithm in ON_POLICY else "relu"
    given = arguments["activation_fn"]
    if isinstance(given, Name) and given.module in ("torch.nn.modules.activation", "torch.nn"):
        name: str = match_name(given.qualname, get_args(Activation))
        if name in get_args(Activation):
            return name
    raise no_equivalent("policy_kwargs.activation_fn", name_of(given))


def _read_ent_coef(archive: Archive, reader: StateDictReader) -> dict[str, Any]:
    """Whether SAC learns its entropy coefficient decides which arrays it has, so this setting cannot be left out."""
    ent_coef = archive.data.get("ent_coef", "auto")
    if isinstance(ent_coef, str) and ent_coef.startswith("auto"):
        value = archive.variables.get("log_ent_coef")
        reader.arrays["log_ent_coef"] = finite_array(value, "pytorch_variables.pth", "log_ent_coef")
        return {"ent_coef": ent_coef}
    return {"ent_coef": float(ent_coef)}


def _match_preprocessing(
    arrays: StateDict, config: AgentConfig, vector_space: SpaceDocument, divides_images: bool
) -> None:
    """Triga always divides an image by 255, and counts a one-hot input from its space's start."""
    for leaf in spaces.leaves(vector_space):
        if spaces.has_start(leaf.space):
            inputs.reorder(arrays, leaf.columns, inputs.one_hot_order(leaf))
        elif spaces.is_image(leaf.space) and not divides_images:
            inputs.fold(arrays, batch_renorm.shape_in(config), leaf.columns, 255)
    if not divides_images:
        inputs.scale_pixels(arrays, 255)

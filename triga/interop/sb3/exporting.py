"""Converts a Triga policy to a model that Stable-Baselines3 loads without Triga, and can train further."""

from typing import Any, NamedTuple

import numpy as np

from triga.core.checkpoints import Checkpoint
from triga.core.errors import BadInput, shorten
from triga.core.spaces import Spaces
from triga.core.spec import Spec
from triga.interop.actor_only import critic_only_names, without_critic_only_parts
from triga.interop.sb3 import (
    algorithms,
    batch_renorm,
    embedded_files,
    hyperparameters,
    images,
    inputs,
    recurrent,
    spaces,
    vec_normalize,
    weights,
)
from triga.interop.sb3.algorithms import CROSSQ, DQN, MASKABLE_PPO, ON_POLICY, SOFT_ACTOR_CRITICS, TQC, Sb3Algorithm
from triga.interop.sb3.archive import Archive, write_archive
from triga.interop.sb3.inputs import RETURN_MOMENTS
from triga.interop.sb3.records import Name
from triga.interop.sb3.spaces import SpaceDocument
from triga.interop.sb3.vec_normalize_search import MARKER
from triga.kernels.config import AgentConfig
from triga.kernels.interfaces import StateDict
from triga.kernels.networks import ONLINE, TARGET, with_prefix

_VERSION = "2.9.2"  # the release of Stable-Baselines3 whose files these follow
_ACTIVATION_CLASSES = (
    "ReLU",
    "Tanh",
    "ELU",
    "GELU",
    "SiLU",
    "Mish",
    "LeakyReLU",
    "SELU",
    "Softplus",
    "Sigmoid",
    "Softsign",
    "ReLU6",
    "Hardtanh",
    "Hardswish",
)


class ExportedModel(NamedTuple):
    model: bytes  # the zip file
    vec_normalize: bytes | None  # The zip holds a copy, which only Triga reads.
    notes: list[str]


def _explain_obstacle(spec: Spec) -> str:
    """Returns why no policy of this spec exports, or an empty string. Its spaces may be a further obstacle."""
    if spec.has_plugin_network:
        return "Stable-Baselines3 has no equivalent of a plug-in's network."
    if spec.algorithm not in algorithms.BY_TRIGA_NAME:
        return f"Stable-Baselines3 has no equivalent of {spec.algorithm}."
    if algorithms.BY_TRIGA_NAME[spec.algorithm] is DQN and spec.hyperparameters.get("layer_norm"):
        return "Stable-Baselines3's DQN has no equivalent of layer_norm."
    return ""


def to_sb3(policy: Checkpoint) -> ExportedModel:
    critic_only = critic_only_names(policy)
    policy = without_critic_only_parts(policy)
    metadata = policy.metadata
    spec = Spec.model_validate(metadata["spec"])
    if obstacle := _explain_obstacle(spec):
        raise _refusal(obstacle)
    described = Spaces(**metadata["spaces"])
    config = spec.settings.config(described, spec.steps, metadata["seed"])
    if config.rnns and (obstacle := recurrent.explain_obstacle(config, metadata["observation_space"])):
        raise _refusal(obstacle)
    algorithm = _choose_algorithm(spec, config)
    _check_spaces(metadata["observation_space"], metadata["action_space"], config)

    arrays = dict(policy.arrays)
    notes: list[str] = []
    if critic_only:
        initial = config.initial_state()
        arrays |= {name: initial[name] for name in initial if name.startswith((f"{ONLINE}.critic", f"{TARGET}.critic"))}
        notes.append(
            f"Stable-Baselines3 has no critic_only_keys, so the model's observations lack {', '.join(critic_only)}, "
            "and its critics are untrained. Remove those parts, as FilterObservation does. No action changes."
        )
    elif spec.hyperparameters.get("layer_norm"):
        _replace_critics(arrays, config)
        notes.append("Stable-Baselines3's critics have no layer_norm, so the model's are untrained. No action changes.")
    image_keys = list(images.images_of(metadata["observation_space"], config.cnn))
    vector_space = images.vector_parts(metadata["observation_space"], image_keys)
    statistics = vec_normalize.extract_statistics(arrays, config, vector_space, described.offsets)
    model_spaces = {
        "observation_space": _convert_observations(arrays, metadata["observation_space"], config, statistics, notes),
        "action_space": _convert_actions(metadata["action_space"], notes),
    }
    if spec.wrappers:
        notes.append(f"The model needs the environment inside its wrappers: {', '.join(spec.wrapper_names)}.")
    if spec.curriculum:
        notes.append("The model has no curriculum, so set the environment's level yourself.")
    if described.preprocessing and described.preprocessing.observation_clip:
        notes.append("VecNormalize takes the place of the environment's NormalizeObservation, so leave that one out.")

    progress = min(1.0, metadata["step"] / spec.total_steps)
    policy_class = images.policy_index(model_spaces["observation_space"], config.cnn)
    data: dict[str, Any] = {name: spaces.write_space(space) for name, space in model_spaces.items()} | {
        "policy_class": Name(algorithm.policy_module, algorithm.policies[policy_class]),
        "policy_kwargs": _network_arguments(config, algorithm),
        "use_sde": bool(config.sde),
        "verbose": 0,
        MARKER: bool(statistics),
        "num_timesteps": metadata["step"],
        "_total_timesteps": spec.total_steps,
        "_current_progress_remaining": 1 - progress,
    }
    if algorithm is CROSSQ and policy_class:
        extractor = images.extractor_class(model_spaces["observation_space"], config.cnn)
        data["policy_kwargs"]["features_extractor_class"] = extractor
        if model_spaces["observation_space"]["kind"] == "Dict":
            notes.append("sb3-contrib can play the model, but its CrossQ does not train on a Dict of observations.")
    archive = Archive(data, version=_VERSION)
    hyperparameters.write_settings(archive, spec, config, algorithm, progress, notes)
    state = weights.write_state_dict(arrays, config, algorithm, metadata["action_space"]["kind"], image_keys)
    _add_parameters(archive, state, arrays, config, algorithm, progress)

    normaliser, returns = None, arrays.get(RETURN_MOMENTS)
    if statistics or returns is not None:
        normaliser = vec_normalize.write(statistics, returns, config, model_spaces)
        purpose = "To give the right actions" if statistics else "To train further on rewards of the same scale"
        notes.append(f"{purpose}, the model needs its VecNormalize file: env = VecNormalize.load(path, env).")
        leaves = spaces.leaves(metadata["observation_space"])
        if any(leaf.key in image_keys and spaces.is_channels_last(leaf.space) for leaf in leaves):
            notes.append("That VecNormalize takes images with their channels first, so give it VecTransposeImage(env).")
    return ExportedModel(embedded_files.add(write_archive(archive), normaliser, notes), normaliser, notes)


def _refusal(reason: str) -> BadInput:
    return BadInput.at("", f"{reason} The policy exports as ONNX or C.")


def _choose_algorithm(spec: Spec, config: AgentConfig) -> Sb3Algorithm:
    algorithm = algorithms.BY_TRIGA_NAME[spec.algorithm]
    if not config.masked:
        return algorithm
    if algorithm not in ON_POLICY:
        raise _refusal(f"Stable-Baselines3's {algorithm.name} has no action masks.")
    return MASKABLE_PPO


def _check_spaces(observations: SpaceDocument, actions: SpaceDocument, config: AgentConfig) -> None:
    if "parts" in actions:
        raise _refusal(f"Stable-Baselines3 takes no {actions['kind']} of actions.")
    if spaces.is_nested(observations):
        raise _refusal("Stable-Baselines3 takes no Tuple of observations, and no Dict inside a Dict.")
    branches = images.images_of(observations, config.cnn)
    for cnn, *_ in branches.values():
        if cnn.name != "nature":
            raise _refusal(f"Stable-Baselines3 has no equivalent of cnn: {cnn.name}.")
        if cnn.image.planes > min(cnn.image.height, cnn.image.width):
            raise _refusal("Stable-Baselines3 would transpose an image that has more planes than rows or columns.")
    for leaf in spaces.leaves(observations):
        if observations["kind"] == "Dict" and not (isinstance(leaf.key, str) and leaf.key and "." not in leaf.key):
            raise _refusal(f"Stable-Baselines3 needs keys that are text without a dot, and one is {shorten(leaf.key)}.")
        is_flattened_image = spaces.is_image(leaf.space) and leaf.key not in branches
        if leaf.key and is_flattened_image and not config.normalisation.observations:
            raise _refusal(f"Stable-Baselines3 would give the image {shorten(leaf.key)} a CNN, and Triga flattens it.")
        if leaf.space["kind"] == "MultiDiscrete" and len(leaf.space["shape"]) != 1:
            raise _refusal("Stable-Baselines3 takes a MultiDiscrete of observations only with one axis.")
    if actions["kind"] in ("MultiDiscrete", "MultiBinary") and len(actions["shape"]) != 1:
        raise _refusal(f"Stable-Baselines3 takes a {actions['kind']} of actions only with one axis.")


def _replace_critics(arrays: StateDict, config: AgentConfig) -> None:
    for number, (name, network) in enumerate(config.networks.items()):
        if network.layer_norm:
            for copy in (ONLINE, TARGET):
                arrays |= with_prefix(f"{copy}.{name}", network.initial_weights(config.seed, number))


def _convert_observations(
    arrays: StateDict, space: SpaceDocument, config: AgentConfig, statistics: dict[str | None, Any], notes: list[str]
) -> SpaceDocument:
    """Returns the space that Stable-Baselines3's wrappers make of the environment's, and fits the arrays to it."""
    branches = images.images_of(space, config.cnn)
    parts = {}
    for leaf in spaces.leaves(space):
        if branch := branches.get(leaf.key):
            parts[leaf.key] = planes = leaf.space | {"shape": list(branch.cnn.image[:3])}
            if planes != (spaces.channels_first(leaf.space) if spaces.is_channels_last(leaf.space) else leaf.space):
                subject = "each image" if leaf.key is None else shorten(leaf.key)
                notes.append(f"The model takes {subject} as planes, in the shape {tuple(planes['shape'])}.")
    for leaf in spaces.leaves(images.vector_parts(space, branches)):
        part = leaf.space
        if spaces.is_image(part) and leaf.key in statistics:
            limit = config.normalisation.observations or 0
            part = part | {"dtype": "float32", "low": -limit, "high": limit}
        elif spaces.is_channels_last(part):
            inputs.reorder(arrays, leaf.columns, inputs.channels_first_order(part))
            part = spaces.channels_first(part)
        elif spaces.has_start(part):
            inputs.reorder(arrays, leaf.columns, np.argsort(inputs.one_hot_order(leaf)))
            notes.append(
                f"Stable-Baselines3 fails on a value of {spaces.text_of(part)} that is not from 0 to n - 1. "
                "Give it each value modulo n."
            )
        parts[leaf.key] = part
    if config.cnn:
        inputs.reorder_features(arrays, images.feature_order(space, config.cnn))
    return space | {"parts": [[key, parts[key]] for key, _ in space["parts"]]} if "parts" in space else parts[None]


def _convert_actions(space: SpaceDocument, notes: list[str]) -> SpaceDocument:
    if spaces.has_start(space):
        notes.append(
            f"Stable-Baselines3's actions count from 0, so the model's space does. Wrap the environment so that it "
            f"adds the start of {spaces.text_of(space)}."
        )
    if space["kind"] == "Box" and np.dtype(space["dtype"]).kind != "f":
        notes.append("Triga rounds this Box's actions to whole numbers, and Stable-Baselines3 does not.")
    if space["kind"] == "Box" and not np.isfinite(spaces.bounds(space)).all():
        notes.append("Stable-Baselines3 can play the model, but it trains only where the actions have finite bounds.")
    return spaces.from_zero(space)


def _network_arguments(config: AgentConfig, algorithm: Sb3Algorithm) -> dict[str, Any]:
    actor, *critics = sorted(config.networks.items())
    hidden = list(actor[1].widths[1:-1])
    activation = next(name for name in _ACTIVATION_CLASSES if name.lower() == actor[1].activation.replace("_", ""))
    arguments: dict[str, Any] = {"net_arch": hidden, "activation_fn": Name("torch.nn.modules.activation", activation)}
    if config.cnn:
        arguments["features_extractor_kwargs"] = images.extractor_arguments(config.cnn)
    if critics:
        key = "vf" if algorithm in ON_POLICY else "qf"
        arguments["net_arch"] = {"pi": hidden, key: list(critics[0][1].widths[1:-1])}
        if algorithm not in ON_POLICY:
            arguments["n_critics"] = len(critics)
    if algorithm in SOFT_ACTOR_CRITICS:
        arguments["use_sde"] = bool(config.sde)
    if algorithm is TQC:
        arguments["n_quantiles"] = critics[0][1].widths[-1]
    if algorithm is CROSSQ:
        renorm = batch_renorm.shape_in(config)
        arguments |= {"batch_norm": True, "batch_norm_eps": renorm.eps} if renorm else {"batch_norm": False}
    return arguments


def _add_parameters(
    archive: Archive, state: StateDict, arrays: StateDict, config: AgentConfig, algorithm: Sb3Algorithm, progress: float
) -> None:
    """Adds the state dicts. Stable-Baselines3 requires one of each optimiser, and these have taken no step."""

    def optimiser(parameters: int, arguments: dict[str, Any]) -> dict[str, Any]:
        group = {"lr": float(config.learning_rate.at(progress)), **arguments, "params": list(range(parameters))}
        return {"state": {}, "param_groups": [group]}

    archive.params["policy"] = state
    if algorithm in (*ON_POLICY, DQN):
        count = sum(not name.startswith(("q_net_target.", "pi_features_", "vf_features_")) for name in state)
        archive.params["policy.optimizer"] = optimiser(count, config.optimiser.arguments())
        return
    for module in ("actor", "critic"):
        count = sum(name.startswith(f"{module}.") and not name.endswith(batch_renorm.BUFFERS) for name in state)
        archive.params[f"{module}.optimizer"] = optimiser(count, config.optimiser.arguments())
    if "log_ent_coef" in config.parts:
        archive.variables["log_ent_coef"] = arrays[f"{ONLINE}.log_ent_coef"]
        archive.params["ent_coef_optimizer"] = optimiser(1, {"betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.0})
    elif algorithm in SOFT_ACTOR_CRITICS:
        archive.variables["ent_coef_tensor"] = np.array(archive.data["ent_coef"], np.float32)

"""Builds the graph of a saved policy, from the environment's own observations to its own actions."""

import itertools
import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from triga.core.checkpoints import Checkpoint
from triga.core.errors import BadInput
from triga.core.spaces import SpaceDescription, Spaces, named_leaves, planes_first, subspaces
from triga.core.spec import Spec
from triga.interop.actor_only import without_critic_only_parts
from triga.interop.policy_graph import stored_actor
from triga.interop.policy_graph.actions import ActionPart, build_actions
from triga.interop.policy_graph.nodes import DOUBLE, FLOAT, INT64, Constant, Input, Node, clip, node, reshape
from triga.interop.policy_graph.recurrent import RecurrentStep, build_step
from triga.interop.policy_graph.stored_actor import ActingSettings
from triga.kernels import encoders, networks, normaliser
from triga.kernels.activations import Activation
from triga.kernels.config import ACTOR_RNN, FEATURES, AgentConfig
from triga.kernels.interfaces import StateDict

_MAX_FEATURES = 2**24


class PolicyGraph(NamedTuple):
    observations: list[Input]  # one for each part of a Dict or a Tuple, in the space's order
    mask: Input | None
    actions: list[ActionPart]  # one for each part of a Dict or a Tuple, in the space's order
    recurrence: RecurrentStep | None
    spec: Spec
    spaces: Spaces

    @property
    def inputs(self) -> list[Input]:
        return [*self.observations, self.mask] if self.mask else self.observations


def build_graph(policy: Checkpoint) -> PolicyGraph:
    """Raises BadInput for a plug-in's policy whose file holds no graph of its actor."""
    arrays, metadata = without_critic_only_parts(policy)
    spec, spaces = Spec.model_validate(metadata["spec"]), Spaces(**metadata["spaces"])
    config: AgentConfig | None  # It is None if the stored graph is the whole actor.
    if spec.has_plugin_network:
        stored = stored_actor.read(policy)
        settings, cnn, config = stored.settings, None, None
        if stored.extractor:
            config = spec.settings.config(spaces, spec.steps, metadata["seed"], stored.extractor)
    else:
        config = spec.settings.config(spaces, spec.steps, metadata["seed"])
        settings, cnn = ActingSettings.of(config), config.cnn

    observations: list[Input] = []
    space = metadata["observation_space"]
    if max(_count_features(space), _count_features(metadata["action_space"])) > _MAX_FEATURES:
        raise BadInput.at("", f"An export takes spaces of up to {_MAX_FEATURES:,} values or options.")
    offsets = (spaces.offsets.get(index, 0.0) for index in itertools.count())
    branches = {branch.start: branch for branch in encoders.branches(cnn)}
    vector, images, start = list[Node](), list[Node](), 0
    for name, part in named_leaves(space, "observation"):
        size = _count_features(part)
        if size and start in branches:
            observations.append(Input(name, "uint8", part["shape"], describe_space(part)))
            images.append(_cnn_features(observations[-1], branches[start], arrays))
        else:
            vector += _flat_features(part, name, offsets, observations)
        start += size
    if vector:
        x = node("Concat", *vector, axis=1).named("features", "Turn the observation into features.")
        vector = [_normalised(x, settings.observation_clip, arrays) if settings.observation_clip else x]
    x, *others = *vector, *images
    if others:
        x = node("Concat", x, *others, axis=1).named("joined", "Join the features of all parts.")
    mask = Input("action_mask", "bool", [sum(spaces.choices)]) if settings.masked else None

    if spec.has_plugin_network:
        x = stored.outputs(node("Concat", x, node("Cast", mask, to=FLOAT), axis=1) if mask else x, arrays)
    recurrence = None
    if config:
        if config.rnns:
            recurrence = build_step(x, config.rnns[ACTOR_RNN], arrays)
            x = recurrence.hidden
        x = dense_network(x, config.networks["actor"], arrays, sum(spaces.choices) + spaces.dimensions)
    actions = build_actions(x, mask, settings, metadata["action_space"])
    return PolicyGraph(observations, mask, actions, recurrence, spec, spaces)


def _count_features(space: SpaceDescription) -> int:
    if "parts" in space:
        return sum(_count_features(part) for _, part in subspaces(space))
    return int(np.abs(space["n"]).sum()) if "n" in space else math.prod(map(operator.index, space["shape"]))


def describe_space(space: SpaceDescription) -> str:
    """Says what values a space that has no parts holds."""
    if space["kind"] == "Discrete":
        return f"Discrete: one whole number from {space['start']} to {space['start'] + space['n'] - 1}"
    title = f"{space['kind']} of shape {tuple(space['shape'])}"
    if space["kind"] == "MultiBinary":
        return f"{title}: each value is 0 or 1"
    if space["kind"] == "MultiDiscrete":
        low, high = np.ravel(space["start"]), np.ravel(space["start"]) + np.ravel(space["n"]) - 1
    else:
        low, high = (np.array(space[bound], object).astype(float).ravel() for bound in ("low", "high"))
    kind = "numbers" if np.dtype(space["dtype"]).kind == "f" else "whole numbers"
    return f"{title}: {kind} from {_describe_bound(low)} to {_describe_bound(high)}"


def _describe_bound(values: Any) -> str:
    shown = [f"{value:.7g}" for value in values[:8].tolist()]
    return shown[0] if len(values) == 1 else f"({', '.join(shown)}{', ...' if len(values) > len(shown) else ''})"


def _flat_features(space: SpaceDescription, name: str, offsets: Iterator[float], inputs: list[Input]) -> list[Node]:
    """The space, which has no parts, is added to `inputs`. This mirrors workers/envs/encoding/.

    It takes one of the offsets for each of its features.
    """
    size = _count_features(space)
    shift = np.fromiter(offsets, np.float64, size)
    dtype = "float64" if shift.any() and np.can_cast(space["dtype"], np.float32) else space["dtype"]
    inputs.append(Input(name, dtype, space["shape"], describe_space(space)))
    if not size:
        return []
    x = reshape(inputs[-1], -1, math.prod(space["shape"]))
    if shift.any():
        return [node("Cast", node("Cast", x, to=DOUBLE) - Constant(shift, "offsets"), to=FLOAT)]
    if "n" in space:
        counts, starts = np.ravel(space["n"]), np.ravel(space["start"])
        options = np.concatenate([start + np.arange(count) for start, count in zip(starts, counts, strict=True)])
        x = node("Gather", node("Cast", x, to=INT64), np.arange(len(counts)).repeat(counts), axis=1)
        x = node("Equal", x, Constant(options.astype(np.int64), "one_hot_values"))
    x = node("Cast", x, to=FLOAT)
    is_image = len(space["shape"]) == 3 and (space["dtype"], space.get("low"), space.get("high")) == ("uint8", 0, 255)
    return [x / 255.0 if is_image else x]


def _cnn_features(image: Input, branch: encoders.ImageBranch, arrays: StateDict) -> Node:
    cnn, label = branch.cnn, branch.prefix.replace(".", "_")
    x = node("Transpose", image, perm=[0, *(1 + axis for axis in planes_first(image.shape))])
    x = reshape(node("Cast", x, to=FLOAT), -1, *cnn.image[:3]) / 255.0
    x.named(f"{label}planes", "Arrange the image as planes, and scale it to [0, 1].")
    weights = branch.under_prefix(networks.under_prefix(f"{networks.ONLINE}.{FEATURES}", arrays))
    for number, layer in enumerate(cnn.layers):
        weight = weights[f"{number}.weight"].reshape(layer.filters, layer.channels, *layer.window)
        prefix, (height, width) = f"{FEATURES}.{branch.prefix}{number}", layer.window
        operands = Constant(weight, f"{prefix}.weight"), Constant(weights[f"{number}.bias"], f"{prefix}.bias")
        x = node("Relu", node("Conv", x, *operands, strides=[layer.stride] * 2))
        x.named(f"{label}convolved_{number}", f"Apply {layer.filters} filters of {height} by {width}, and then relu.")
    return reshape(x, -1, cnn.width)


def _normalised(x: Node, limit: float, arrays: StateDict) -> Node:
    moments = arrays[f"{normaliser.PREFIX}.observations"]
    mean = Constant(moments[1].astype(np.float32), "mean")
    inverse_std = Constant(normaliser.inverse_std(moments), "inverse_std")
    return clip((x - mean) * inverse_std, limit).named("normalised", "Normalise with the statistics from training.")


def dense_network(x: Node, actor: networks.MlpShape, arrays: StateDict, outputs: int) -> Node:
    """Computes only the first `outputs` of the actor's outputs. Any others are standard deviations."""

    def weight_and_bias(layer: int | str, count: int) -> list[Constant]:
        names = [f"actor.{layer}.weight", f"actor.{layer}.bias"]
        return [Constant(arrays[f"{networks.ONLINE}.{name}"][:count], name) for name in names]

    def renormalised(x: Node, layer: int) -> Node:
        if not actor.batch_renorm:
            return x
        name = f"actor.{layer}.renorm"
        mean, gain, bias = actor.batch_renorm.acting_terms(networks.under_prefix(f"{networks.ONLINE}.{name}", arrays))
        x = (x - Constant(mean, f"{name}.mean")) * Constant(gain, f"{name}.gain") + Constant(bias, f"{name}.bias")
        return x.named(f"renormalised_{layer}", f"Normalise the inputs of layer {layer} with their running statistics.")

    hidden = actor.widths[1:-1]
    for layer, width in enumerate(hidden):
        x = node("Gemm", renormalised(x, layer), *weight_and_bias(layer, width), transB=1)
        if actor.layer_norm:
            norm = weight_and_bias(f"{layer}.norm", width)
            x = node("LayerNormalization", x, *norm, epsilon=networks.LAYER_NORM_EPSILON)
        x = _activation(x, actor.activation)
        x.named(f"hidden_{layer}", f"Hidden layer {layer} has {width} units with {actor.activation}.")
    x = node("Gemm", renormalised(x, len(hidden)), *weight_and_bias(len(hidden), outputs), transB=1)
    return x.named("outputs", "The output layer is linear.")


def _activation(x: Node, name: Activation) -> Node:
    """An ONNX operator has the same default constants as the torch function of its name."""
    match name:
        case "gelu":
            return x * 0.5 * (node("Erf", x * math.sqrt(0.5)) + 1.0)
        case "silu":
            return x * node("Sigmoid", x)
        case "mish":
            return x * node("Tanh", node("Softplus", x))
        case "relu6":
            return node("Clip", x, 0.0, 6.0)
        case "hardtanh":
            return clip(x, 1)
        case "hardswish":
            return node("HardSwish", x)
    return node(name.title().replace("_", ""), x)

"""Exports a policy as an ONNX model, from the environment's own observations to its own actions."""

import itertools
import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from triga import __version__
from triga.core.checkpoints import Checkpoint
from triga.core.errors import BadInput
from triga.core.spaces import Spaces, planes_first
from triga.core.spec import Spec
from triga.kernels import networks, normaliser
from triga.kernels.activations import Activation
from triga.kernels.config import FEATURES, AgentConfig
from triga.kernels.interfaces import StateDict

_OPSET, _IR_VERSION = 17, 8  # onnxruntime 1.13 and later read these
SpaceDescription = dict[str, Any]  # as workers/envs/encoding/space_json.py writes it


def to_onnx(snapshot: Checkpoint) -> bytes:
    arrays, metadata = snapshot
    spec = Spec.model_validate(metadata["spec"])
    if spec.has_plugin_network:
        raise BadInput.at("", "A plug-in's network is its own code, so only Triga's own networks export to ONNX.")
    spaces = Spaces(**metadata["spaces"])
    config, graph = spec.settings.config(spaces, spec.steps, metadata["seed"]), _Graph()
    if config.cnn:
        x = _cnn_features(graph, metadata["observation_space"]["shape"], config.cnn, arrays)
    else:
        offsets = (spaces.offsets.get(index, 0.0) for index in itertools.count())
        x = graph.node("Concat", *_flat_features(graph, metadata["observation_space"], "observation", offsets), axis=1)
    x = _actor_network(graph, _normalised(graph, x, config, arrays), config, arrays)
    space = metadata["action_space"]
    x = _discrete_actions(graph, x, config, space) if config.choices else _box_actions(graph, x, config, space)
    x = graph.node("Cast", graph.node("Reshape", x, np.array([-1, *space["shape"]])), to=_onnx_type(space["dtype"]))
    graph.nodes.append(helper.make_node("Identity", [x], ["action"]))
    action = helper.make_tensor_value_info("action", _onnx_type(space["dtype"]), ["batch", *space["shape"]])
    model = helper.make_model(
        helper.make_graph(graph.nodes, spec.name or "policy", graph.inputs, [action], graph.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="Triga",
        producer_version=__version__,
    )
    wrappers = json.dumps(spec.wrappers)
    properties = {"env": spec.env, "wrappers": wrappers, "algorithm": spec.algorithm, "step": metadata["step"]}
    if spaces.preprocessing and spaces.preprocessing.observation_clip:
        properties["observations"] = "Not normalised: the model holds the statistics of NormalizeObservation."
    helper.set_model_props(model, {key: str(value) for key, value in properties.items()})
    return bytes(model.SerializeToString())


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.inputs: list[Any] = []
        self.constants: list[Any] = []
        self._numbers = itertools.count()

    def input(self, name: str, dtype: str, shape: list[int]) -> str:
        """Declares an input, and returns it reshaped to [batch, values]."""
        self.inputs.append(helper.make_tensor_value_info(name, _onnx_type(dtype), ["batch", *shape]))
        return self.node("Reshape", name, np.array([-1, math.prod(shape)]))

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node, and returns the name of its output. An input that is not a name becomes a constant."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        name = f"value{next(self._numbers)}"
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def columns(self, x: str, first: int, count: int) -> str:
        return self.node("Slice", x, np.array([first]), np.array([first + count]), np.array([1]))

    def _constant(self, value: Any) -> str:
        name = f"constant{next(self._numbers)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def _onnx_type(dtype: str) -> Any:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _flat_features(graph: _Graph, space: SpaceDescription, name: str, offsets: Iterator[float]) -> list[str]:
    """Each part of a Dict or a Tuple is an input of its own. This mirrors workers/envs/encoding/.

    It takes one of the offsets for each of its features.
    """
    if "parts" in space:
        parts = space["parts"] if space["kind"] == "Dict" else enumerate(space["parts"])
        return [feature for key, part in parts for feature in _flat_features(graph, part, f"{name}.{key}", offsets)]
    size = int(np.sum(space["n"])) if "n" in space else math.prod(space["shape"])
    shift = np.fromiter(offsets, np.float64, size)
    if shift.any():
        dtype = "float64" if np.can_cast(space["dtype"], np.float32) else space["dtype"]
        x = graph.node("Cast", graph.input(name, dtype, space["shape"]), to=TensorProto.DOUBLE)
        return [graph.node("Cast", graph.node("Sub", x, shift), to=TensorProto.FLOAT)]
    x = graph.input(name, space["dtype"], space["shape"])
    if "n" in space:
        counts, starts = np.ravel(space["n"]), np.ravel(space["start"])
        values = np.concatenate([start + np.arange(count) for start, count in zip(starts, counts, strict=True)])
        x = graph.node("Cast", x, to=TensorProto.INT64)
        x = graph.node("Gather", x, np.arange(len(counts)).repeat(counts), axis=1)
        x = graph.node("Equal", x, values.astype(np.int64))
    x = graph.node("Cast", x, to=TensorProto.FLOAT)
    is_image = len(space["shape"]) == 3 and (space["dtype"], space.get("low"), space.get("high")) == ("uint8", 0, 255)
    return [graph.node("Div", x, np.float32(255)) if is_image else x]


def _cnn_features(graph: _Graph, shape: list[int], cnn: networks.CnnShape, arrays: StateDict) -> str:
    weights = networks.under_prefix(f"{networks.ONLINE}.{FEATURES}", arrays)
    x = graph.node("Reshape", graph.input("observation", "uint8", shape), np.array([-1, *shape]))
    x = graph.node("Transpose", x, perm=[0, *(1 + axis for axis in planes_first(tuple(shape)))])
    x = graph.node("Reshape", graph.node("Cast", x, to=TensorProto.FLOAT), np.array([-1, *cnn.image[:3]]))
    x = graph.node("Div", x, np.float32(255))
    for number, layer in enumerate(cnn.layers):
        weight = weights[f"{number}.weight"].reshape(layer.filters, layer.channels, *layer.window)
        x = graph.node("Relu", graph.node("Conv", x, weight, weights[f"{number}.bias"], strides=[layer.stride] * 2))
    return graph.node("Flatten", x)


def _normalised(graph: _Graph, x: str, config: AgentConfig, arrays: StateDict) -> str:
    limit = config.normalisation.observations
    if not limit:
        return x
    moments = arrays[f"{normaliser.PREFIX}.observations"]
    x = graph.node("Mul", graph.node("Sub", x, moments[1].astype(np.float32)), normaliser.inverse_std(moments))
    return graph.node("Clip", x, np.float32(-limit), np.float32(limit))


def _actor_network(graph: _Graph, x: str, config: AgentConfig, arrays: StateDict) -> str:
    actor, weights = config.networks["actor"], networks.under_prefix(f"{networks.ONLINE}.actor", arrays)
    for layer in range(len(actor.layers)):
        x = _activation(graph, x, actor.activation) if layer else x
        x = graph.node("Gemm", x, weights[f"{layer}.weight"], weights[f"{layer}.bias"], transB=1)
        if norm := networks.under_prefix(f"{layer}.norm", weights):
            x = graph.node("LayerNormalization", x, norm["weight"], norm["bias"], epsilon=networks.LAYER_NORM_EPSILON)
    return x


def _activation(graph: _Graph, x: str, name: Activation) -> str:
    """An ONNX operator has the same default constants as the torch function of its name."""
    match name:
        case "gelu":
            erf = graph.node("Erf", graph.node("Mul", x, np.float32(math.sqrt(0.5))))
            return graph.node("Mul", graph.node("Mul", x, np.float32(0.5)), graph.node("Add", erf, np.float32(1)))
        case "silu":
            return graph.node("Mul", x, graph.node("Sigmoid", x))
        case "mish":
            return graph.node("Mul", x, graph.node("Tanh", graph.node("Softplus", x)))
        case "relu6":
            return graph.node("Clip", x, np.float32(0), np.float32(6))
        case "hardtanh":
            return graph.node("Clip", x, np.float32(-1), np.float32(1))
        case "hardswish":
            return graph.node("HardSwish", x)
    return graph.node(name.title().replace("_", ""), x)


def _discrete_actions(graph: _Graph, scores: str, config: AgentConfig, space: SpaceDescription) -> str:
    if config.masked:
        allowed = graph.input("action_mask", "bool", [sum(config.choices)])
        scores = graph.node("Where", allowed, scores, np.float32(-np.inf))
    spans = zip(itertools.accumulate(config.choices, initial=0), config.choices, strict=False)
    best = [graph.node("ArgMax", graph.columns(scores, first, count), axis=1) for first, count in spans]
    return graph.node("Add", graph.node("Concat", *best, axis=1), np.ravel(space.get("start", 0)).astype(np.int64))


def _box_actions(graph: _Graph, outputs: str, config: AgentConfig, space: SpaceDescription) -> str:
    """Scales and clips the actions in float64, as workers/envs/encoding/actions.py does."""
    bounds = [np.array(space[bound], object).astype(float) for bound in ("low", "high")]
    low, high = (np.broadcast_to(bound, space["shape"]).ravel() for bound in bounds)
    x = graph.columns(outputs, 0, config.dimensions)
    if limit := config.mean_limit:
        x = graph.node("Clip", x, np.float32(-limit), np.float32(limit))
    x = graph.node("Cast", graph.node("Tanh", x) if config.squashed else x, to=TensorProto.DOUBLE)
    if config.squashed:
        x = graph.node("Add", graph.node("Mul", x, (high - low) / 2), (low + high) / 2)
    x = graph.node("Min", graph.node("Max", x, low), high)
    return x if np.dtype(space["dtype"]).kind == "f" else graph.node("Round", x)

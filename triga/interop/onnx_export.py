"""Exports a policy as an ONNX model, from the environment's own observations to its own actions."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, helper, numpy_helper

from triga import __version__
from triga.core.checkpoints import Checkpoint
from triga.core.errors import BadInput, shorten
from triga.interop.policy_graph.building import build_graph
from triga.interop.policy_graph.nodes import Constant, Input, Node, in_order, node, reshape

_OPSET, _IR_VERSION = 17, 8  # onnxruntime 1.13 and later read these


class Output(NamedTuple):
    name: str
    value: Node
    dtype: str
    shape: Sequence[int]  # of one sample


def to_onnx(policy: Checkpoint) -> bytes:
    """Raises BadInput for a policy that cannot be exported."""
    graph = build_graph(policy)
    spec, preprocessing = graph.spec, graph.spaces.preprocessing
    outputs = []
    for name, space, values in graph.actions:
        action = node("Cast", reshape(values, -1, *space["shape"]), to=_onnx_type(space["dtype"]))
        outputs.append(Output(name, action, space["dtype"], space["shape"]))
    inputs = graph.inputs
    if step := graph.recurrence:
        inputs = [*inputs, step.state]
        outputs.append(Output("next_state", node("Concat", *step.next_parts, axis=1), "float32", step.state.shape))
    model = make_model(spec.name or "policy", inputs, outputs)
    wrappers = json.dumps(spec.wrappers)
    properties = {"env": spec.env, "wrappers": wrappers, "algorithm": spec.algorithm, "step": policy.metadata["step"]}
    if preprocessing and preprocessing.observation_clip:
        properties["observations"] = "Not normalised: the model holds the statistics of NormalizeObservation."
    if graph.recurrence:
        properties["state"] = "Zeros at the start of an episode, and then the next_state of the previous step."
    helper.set_model_props(model, {key: str(value) for key, value in properties.items()})
    return bytes(model.SerializeToString())


def make_model(title: str, inputs: Sequence[Input], outputs: Sequence[Output]) -> ModelProto:
    names: dict[Node, str] = {value: value.name for value in inputs} | {output.value: output.name for output in outputs}
    if repeated := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise BadInput.at("", f"Two parts of a space would both be named {shorten(repeated[0])}. Rename a key.")
    nodes, constants = [], []
    for number, value in enumerate(in_order(*(output.value for output in outputs))):
        name = names.setdefault(value, f"{value.name or value.operator.lower()}_{number}")
        if isinstance(value, Constant):
            constants.append(numpy_helper.from_array(value.array, name))
        elif not isinstance(value, Input):
            nodes.append(helper.make_node(value.operator, [names[x] for x in value.inputs], [name], **value.attributes))
    declared = [_declare(value.name, value.dtype, value.shape) for value in inputs]
    results = [_declare(output.name, output.dtype, output.shape) for output in outputs]
    return helper.make_model(
        helper.make_graph(nodes, title, declared, results, constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="Triga",
        producer_version=__version__,
    )


def _declare(name: str, dtype: str, shape: Sequence[int]) -> Any:
    return helper.make_tensor_value_info(name, _onnx_type(dtype), ["batch", *shape])


def _onnx_type(dtype: str) -> Any:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

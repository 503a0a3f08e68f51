"""Keeps the graph of a plug-in's actor in its policy's file. docs/formats.md describes the format.

A user can upload any file, so a stored graph has only listed operators, numbers and the names of the file's arrays.
"""

from typing import Annotated, Any, Literal, NoReturn, Self

from pydantic import BaseModel, Field

from triga.core.checkpoints import ACTOR_GRAPH, Checkpoint
from triga.core.errors import BadInput
from triga.interop.policy_graph.nodes import Constant, Input, Node, in_order
from triga.kernels.config import AgentConfig, FeatureExtractor
from triga.kernels.interfaces import StateDict

_FORMAT = 1
MAX_NODES = 20_000
EXPORT_LOCALLY = "Download the policy as safetensors, and run triga export on it where the plug-in is installed."

_Operator = Literal[
    "Abs", "Acos", "Acosh", "Add", "And", "ArgMax", "ArgMin", "Asin", "Asinh", "Atan", "Atanh", "Cast", "Ceil",
    "Concat", "Cos", "Cosh", "Div", "Equal", "Erf", "Exp", "Expand", "Floor", "Gather", "Gemm", "Greater",
    "GreaterOrEqual", "IsNaN", "Less", "LessOrEqual", "Log", "Max", "Min", "Mod", "Mul", "Neg", "Not", "Or", "Pow",
    "Reciprocal", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum", "Relu", "Reshape", "Round", "Shape", "Sigmoid",
    "Sign", "Sin", "Sinh", "Slice", "Sqrt", "Sub", "Tan", "Tanh", "Transpose", "Where", "Xor",
]  # fmt: skip
_Attribute = Literal["axes", "axis", "fmod", "perm", "to", "transB"]
_Small = Annotated[int, Field(ge=0, lt=64)]


class ActingSettings(BaseModel):
    """What the export needs of an agent's config, which the server cannot build for a plug-in."""

    masked: bool
    squashed: bool
    mean_limit: float | None
    observation_clip: float | None

    @classmethod
    def of(cls, config: AgentConfig) -> Self:
        clip = config.normalisation.observations
        return cls(masked=config.masked, squashed=config.squashed, mean_limit=config.mean_limit, observation_clip=clip)


class _StoredNode(BaseModel):
    operator: _Operator
    # Each input is the name of an array, or the number of a value: 0 is the actor's input, and n the nth node's result.
    inputs: list[Annotated[int, Field(ge=0)] | str]
    attributes: dict[_Attribute, _Small | list[_Small]] = {}


class StoredActor(BaseModel):
    settings: ActingSettings
    nodes: list[_StoredNode] = Field(max_length=MAX_NODES)
    # A recurrent actor's nodes are only its feature extractor, which gives this many features. The rest is built in.
    extractor_width: int | None = Field(None, ge=1)

    @property
    def extractor(self) -> FeatureExtractor | None:
        """Describes the extractor to the settings, which then give the shapes of the layers that follow it."""
        return FeatureExtractor(_refuse_to_build, self.extractor_width) if self.extractor_width else None

    def outputs(self, observations: Node, arrays: StateDict) -> Node:
        """Applies the actor to flat observations, which end with any mask."""
        values: dict[int | str, Node] = {0: observations}
        for number, stored in enumerate(self.nodes, 1):
            for name in stored.inputs:
                if isinstance(name, str) and name not in values:
                    values[name] = Constant(
                        arrays[name], "" if name.startswith(ACTOR_GRAPH) else name.partition(".")[2]
                    )
            attributes: Any = stored.attributes
            values[number] = Node(stored.operator, tuple(values[name] for name in stored.inputs), attributes)
        name, source = ("extracted", "feature extractor") if self.extractor_width else ("outputs", "actor")
        return values[len(self.nodes)].named(name, f"These are the outputs of the plug-in's {source}.")


def _refuse_to_build() -> NoReturn:
    raise TypeError("A policy's file holds the graph of its feature extractor, and not its module.")


def with_actor(policy: Checkpoint, outputs: Node, settings: ActingSettings, extractor_width: int | None) -> Checkpoint:
    """The graph must have one input. A constant with the name of one of the policy's arrays is not stored again."""
    references: dict[Node, int | str] = {}
    names: dict[tuple[Any, ...], str] = {}
    arrays, nodes = _without_actor(policy.arrays), list[_StoredNode]()
    for value in in_order(outputs):
        if isinstance(value, Input):
            references[value] = 0
        elif isinstance(value, Constant) and value.name in arrays:
            references[value] = value.name
        elif isinstance(value, Constant):
            content = (value.array.dtype, value.array.shape, value.array.tobytes())
            references[value] = name = names.setdefault(content, f"{ACTOR_GRAPH}.{len(names)}")
            arrays[name] = value.array
        else:
            fields = {"operator": value.operator, "attributes": value.attributes}
            nodes.append(_StoredNode.model_validate(fields | {"inputs": [references[x] for x in value.inputs]}))
            references[value] = len(nodes)
    if len(nodes) > MAX_NODES:
        raise refusal(f"Its actor needs {len(nodes):,} operations, and an export has up to {MAX_NODES:,}.")
    stored = StoredActor(settings=settings, nodes=nodes, extractor_width=extractor_width)
    document = {"format": _FORMAT, **stored.model_dump(exclude_defaults=True)}
    return Checkpoint(arrays, policy.metadata | {ACTOR_GRAPH: document})


def with_refusal(policy: Checkpoint, message: str) -> Checkpoint:
    return Checkpoint(
        _without_actor(policy.arrays), policy.metadata | {ACTOR_GRAPH: {"format": _FORMAT, "refusal": message}}
    )


def _without_actor(arrays: StateDict) -> StateDict:
    return {name: array for name, array in arrays.items() if not name.startswith(f"{ACTOR_GRAPH}.")}


def refusal(reason: str) -> BadInput:
    return BadInput.at("", f"The policy cannot be exported to ONNX or C. {reason}")


def read(policy: Checkpoint) -> StoredActor:
    """Raises BadInput with the reason if the file has no graph."""
    stored = policy.metadata.get(ACTOR_GRAPH)
    if stored is None:
        raise BadInput.at("", f"This file holds no graph of its plug-in's network. {EXPORT_LOCALLY}")
    if stored["format"] != _FORMAT:
        raise refusal(f"The graph of its network is from a newer Triga. This one reads format {_FORMAT}.")
    if "refusal" in stored:
        raise BadInput.at("", str(stored["refusal"])[:2000])
    return StoredActor.model_validate(stored)

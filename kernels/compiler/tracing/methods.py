"""Traces one method of an agent: it binds the inputs, makes the call, and collects the outputs."""

import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from triga.kernels import networks
from triga.kernels.compiler.compiled import matrix_shape
from triga.kernels.compiler.errors import CompileError
from triga.kernels.compiler.graph import Graph, Op, Place, Port, View
from triga.kernels.compiler.operations.registry import TRACED_BATCH_SIZE, Unsupported, batch_axis
from triga.kernels.compiler.tracing import origins, python_state
from triga.kernels.compiler.tracing.branches import Path, trace_all_paths
from triga.kernels.compiler.tracing.python_boundary import TracedArray, following_python
from triga.kernels.compiler.tracing.tracer import Tracer
from triga.kernels.compiler.tracing.values import Operand, Values
from triga.kernels.random_numbers import Stream


class Method(NamedTuple):
    call: Callable[[], Mapping[Port, Any]]  # returns tensors or traced arrays
    inputs: Mapping[Port, Tensor]  # beside the agent's weights, settings and counters
    batch_size: int
    stream: Stream  # of its random numbers
    call_number: Callable[[], Tensor]  # tells its random numbers apart from those of other calls
    uses_numpy: bool = False
    leaves_attributes: bool = False  # for the later phases of the update


class MethodTracer:
    def __init__(self, agent: Any, symbols: Mapping[Port, Tensor], has_users_code: bool) -> None:
        """`symbols` are the tensors that stand for the agent's settings and counters."""
        self._agent, self._symbols, self._has_users_code = agent, symbols, has_users_code
        self._values = Values()
        self._attributes: dict[str, tuple[Port, Tensor, frozenset[int]]] = {}
        self._names = {key: name for key, name, _ in name_tensors(agent)}
        for _, tensor in state_tensors(agent):
            if not tensor.is_contiguous() or tensor.untyped_storage().nbytes() != tensor.nbytes:
                tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)

    def begin_update(self, batch_size: int) -> python_state.Snapshot:
        """Forgets the tensors that the last update's phases left on the agent, and returns its Python state."""
        self._attributes.clear()
        self._agent.errors = None
        self._bind_inputs(Graph(), {}, batch_size)
        return self._snapshot()

    def trace(self, method: Method, title: str) -> Graph:
        graph, left = Graph(), dict[str, tuple[Port, Tensor, frozenset[int]]]()

        def trace_path(decisions: tuple[bool, ...]) -> Path:
            path = self._trace_path(graph, method, decisions)
            for name, value in vars(self._agent).items() if method.leaves_attributes else ():
                if isinstance(value, Tensor) and self._values.is_current(value):
                    view, inner_sizes = self._values.read(value)
                    if view.node.op != Op.INPUT or view.node.attribute.place != Place.ATTRIBUTE:
                        left[name] = Port(Place.ATTRIBUTE, f"{title}_{name}"), value.detach(), inner_sizes
                        path.outputs[left[name][0]] = self._values.read_result(value)
            if method.leaves_attributes and path.outputs:
                path.outputs[Port(Place.IS_DUE)] = graph.literal(1)
            return path

        try:
            trace_all_paths(graph, trace_path)
        except Unsupported as error:
            raise CompileError.at_line(f"The result {error}", graph.origin) from error
        self._attributes |= left
        return graph

    def _trace_path(self, graph: Graph, method: Method, decisions: tuple[bool, ...]) -> Path:
        inputs = self._bind_inputs(graph, method.inputs, method.batch_size)
        before = self._snapshot()
        results, conditions = self._call(method, decisions)
        if path := python_state.find_change(before, self._snapshot()):
            self._bind_inputs(Graph(), method.inputs, method.batch_size)
            line = python_state.find_changing_line(lambda: self._call(method, decisions), self._snapshot, path)
            cause = f"{path} changes outside torch, and a kernel would freeze it. Use a buffer of a network"
            raise CompileError.at_line(cause, line)
        outputs = {port: self._values.read_result(tensor) for port, tensor in results.items()}
        for key, tensor in state_tensors(self._agent):
            port = self._port(key)
            view = self._values.read(tensor.reshape(matrix_shape(tensor.shape))).view
            if view != inputs[port]:
                outputs[port] = view
        return Path(outputs, conditions)

    def _snapshot(self) -> python_state.Snapshot:
        if not self._has_users_code:
            return {}
        with _disable_current_modes():
            return python_state.snapshot_with_generator(self._agent, self._values.is_traced)

    def _call(self, method: Method, decisions: tuple[bool, ...]) -> tuple[dict[Port, Tensor], dict[View, bool]]:
        results: dict[Port, Any] = {}
        repeats: Counter[str] = Counter()

        def record(**statistics: Any) -> None:
            for name, value in statistics.items():
                tensor = value.detach() if isinstance(value, Tensor) else torch.as_tensor(value)
                results[Port(Place.STATISTIC, name, repeats[name])] = tensor.reshape(())
                repeats[name] += 1

        tracer = Tracer(self._values, decisions, method.stream, method.call_number, method.uses_numpy)
        self._agent.record = record
        try:
            with tracer, following_python(tracer), python_state.watching_calls(self._has_users_code) as outside_calls:
                results.update(method.call())
        except Exception as error:
            lines = reversed(list(traceback.walk_tb(error.__traceback__)))
            cause = f"Tracing raised {type(error).__name__}: {str(error).partition(chr(10))[0].rstrip('.')}"
            raise tracer.refusal or CompileError.at_line(cause, origins.describe_innermost(lines)) from error
        finally:
            del self._agent.record
        if tracer.refusal:
            raise tracer.refusal
        for name, line in outside_calls:
            raise CompileError.at_line(f"{name} works outside torch, so a kernel would not repeat it", line)
        tensors = {port: v.tensor if isinstance(v, TracedArray) else torch.as_tensor(v) for port, v in results.items()}
        return tensors, tracer.conditions

    def _bind_inputs(self, graph: Graph, inputs: Mapping[Port, Tensor], batch_size: int) -> dict[Port, View]:
        """Returns the node of each of the agent's parameters and buffers."""
        values = self._values
        TRACED_BATCH_SIZE.set(batch_size)
        values.begin_call(graph, batch_size)
        graph.origin = ""

        def bind(port: Port, tensor: Tensor, shape: tuple[int, ...], inner_sizes: frozenset[int]) -> View:
            is_per_sample = port.place in (Place.FIELD, Place.ATTRIBUTE) and batch_axis(tensor) is not None
            is_integer = not tensor.is_floating_point()
            view = graph.add(Op.INPUT, shape, attribute=port, is_per_sample=is_per_sample, is_integer=is_integer)
            values.bind(tensor, Operand(view, inner_sizes))
            return view

        unmerged = frozenset([1])
        for port, tensor in {**self._symbols, **inputs}.items():
            bind(port, tensor, values.sample_shape(tensor), unmerged)
        for name, (port, tensor, inner_sizes) in self._attributes.items():
            setattr(self._agent, name, tensor.clone(memory_format=torch.contiguous_format))
            bind(port, getattr(self._agent, name), values.sample_shape(tensor), inner_sizes)
        return {
            self._port(key): bind(self._port(key), tensor, matrix_shape(tensor.shape), unmerged)
            for key, tensor in state_tensors(self._agent)
        }

    def _port(self, key: str) -> Port:
        return Port(Place(key.partition(".")[0]), self._names[key])


def state_tensors(agent: Any) -> Iterator[tuple[str, Tensor]]:
    """Yields each parameter and buffer that a checkpoint holds, under its key there."""
    for copy in (networks.ONLINE, networks.TARGET):
        yield from getattr(agent, copy).state_dict(prefix=f"{copy}.", keep_vars=True).items()


def name_tensors(agent: Any) -> Iterator[tuple[str, str, Tensor]]:
    """Yields each key in a checkpoint, the name of its tensor in the kernel, and the tensor.

    A tensor that two modules share has two keys, and is named after the first.
    """
    names: dict[int, str] = {}
    for key, tensor in state_tensors(agent):
        yield key, names.setdefault(id(tensor), key.partition(".")[2]), tensor

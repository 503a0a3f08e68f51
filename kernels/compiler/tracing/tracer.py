"""Turns each ATen operation that torch dispatches into nodes. The operation also runs, which gives its shapes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from triga.kernels.compiler.errors import CompileError
from triga.kernels.compiler.graph import Draw, Epilogue, Op, View
from triga.kernels.compiler.operations import pointwise, random_draws
from triga.kernels.compiler.operations.registry import DECOMPOSITIONS, Unsupported, batch_axis
from triga.kernels.compiler.tracing import origins
from triga.kernels.compiler.tracing.values import Operand, Values, agree_on_order, as_operand
from triga.kernels.random_numbers import Stream

aten: Any = torch.ops.aten

# These use only the shape of their tensor.
_FACTORIES = {"empty_like", "zeros_like", "ones_like", "full_like"}
_FACTORIES |= {"new_empty", "new_empty_strided", "new_zeros", "new_ones", "new_full"}
_VIEWS = {"_unsafe_view", "lift_fresh"}  # beside those that their schema declares
_NOT_SUPPORTED = "is not supported"


class Tracer(TorchDispatchMode):
    """Traces one call of a method. It takes the branches in `decisions`, and then the false side of any others."""

    def __init__(
        self,
        values: Values,
        decisions: Sequence[bool],
        stream: Stream,
        call: Callable[[], Tensor],
        allows_float64: bool,
    ) -> None:
        """`stream` and `call` identify the random numbers of this call."""
        super().__init__()
        self.values, self._graph = values, values.graph
        self.conditions: dict[View, bool] = {}  # each branch's condition, and the side that was taken
        self.refusal: CompileError | None = None  # It is kept, in case the agent's code catches it.
        self._decisions = decisions
        self._stream, self._call, self._draws = stream, call, 0
        self._float_types = (torch.float32, torch.float64) if allows_float64 else (torch.float32,)
        self._forward_origins: dict[int, str] = {}  # by the number of the autograd node
        self._open_operations: list[Any] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_outermost = not self._open_operations
        if is_outermost:
            self._graph.origin = self._find_origin()
        self._open_operations.append(func)
        try:
            with torch._C.DisableTorchFunction():
                return self._trace(func, args, kwargs or {})
        except Unsupported as error:
            if not is_outermost:
                raise
            name = func.overloadpacket.__name__
            self.refuse(f"{'Python' if name == '_local_scalar_dense' else name} {error}", self._graph.origin)
        finally:
            self._open_operations.pop()

    def refuse(self, cause: str, origin: str | None = None) -> NoReturn:
        self.refusal = self.refusal or CompileError.at_line(cause, origin or origins.current_line())
        raise self.refusal

    def draw(self, distribution: str, like: Tensor, stream: Stream, counter: Any) -> Tensor:
        """Returns a tensor of the shape of `like`, whose element i is number i of this counter."""
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            result = (torch.randn if distribution == "normal" else torch.rand)(like.shape)
            axis, inner_size = batch_axis(like), max(self.values.read(like).inner_sizes)
            draw = Draw(distribution, stream, 0 if axis is None else inner_size * result.stride(axis))
            inputs = [self.values.read(as_operand(counter, ())).view]
            view = self._graph.add(
                Op.DRAW, self.values.sample_shape(like), inputs, draw, is_per_sample=axis is not None
            )
            return self.values.bind(result, Operand(view, frozenset([inner_size])))

    def _find_origin(self) -> str:
        if backward := torch._C._current_autograd_node():
            forward = self._forward_origins.get(backward._sequence_nr())
            return f"the gradient of {forward}" if forward else self._graph.origin
        origin = origins.current_line() or self._graph.origin
        self._forward_origins.setdefault(torch._C._autograd._get_sequence_nr() - 1, origin)
        return origin

    def _trace(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = func.overloadpacket.__name__
        if name in random_draws.RANDOM_OPERATIONS and func.namespace == "aten":
            with self:
                return random_draws.run_random_operation(name, self._draw_for_torch, args, kwargs)
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        is_constant = name in _FACTORIES or not any(map(self.values.is_traced, tensors))
        if is_constant and torch.Tag.nondeterministic_seeded not in func.tags:
            result = func(*args, **kwargs)
            return result.zero_() if "empty" in name else result
        if "out" in kwargs:
            with self:
                result = func.overloadpacket(*args, **{key: value for key, value in kwargs.items() if key != "out"})
                if result.shape != kwargs["out"].shape:
                    raise Unsupported("resizes the tensor that is given as out")
                return kwargs["out"].copy_(result)
        for rule in (self._sort, self._expand, self._record, self._decompose_as_torch_does):
            result = rule(func, name, args, kwargs)
            if result is not NotImplemented:
                return result
        raise Unsupported(
            _NOT_SUPPORTED if len(self._open_operations) == 1 else f"needs {name}, which {_NOT_SUPPORTED}"
        )

    def _sort(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """In a loss, sorted values come from a building block. Their indices, which few losses use, come from ranks."""
        if name != "sort" or self._stream != Stream.TORCH_UPDATE:
            return NotImplemented
        values, indices = self._expand(func, name, args, kwargs)
        given = {"dim": -1, "descending": False} | dict(zip(("dim", "descending"), args[1:], strict=False)) | kwargs
        view, inner_sizes = self.values.read(args[0].movedim(given["dim"], -1))
        if not view.node.is_per_sample:
            return values, indices
        view = self._graph.add(Op.SORT, view.shape, [view], given["descending"], is_integer=view.node.is_integer)
        result = values.movedim(given["dim"], -1).clone(memory_format=torch.contiguous_format)
        return self.values.bind(result, Operand(view, inner_sizes)).movedim(-1, given["dim"]), indices

    def _expand(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """Runs an operation that is written in terms of others, which are traced in turn."""
        with self:
            if func.namespace == "prims":
                return NotImplemented if func.is_view else func.impl_aten(*args, **kwargs)
            if name in DECOMPOSITIONS and not torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), _COMPOSITE):
                return DECOMPOSITIONS[name](*args, **kwargs)
            if name.endswith("_") and not name.endswith("__") and name != "copy_" and not _is_view(func, name):
                return args[0].copy_(getattr(aten, name.removesuffix("_"))(*args, **kwargs))
            if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), _COMPOSITE):
                return func._op_dk(_COMPOSITE, *args, **kwargs)
        return NotImplemented

    def _decompose_as_torch_does(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        if func not in decomposition_table or func in self._open_operations[:-1]:
            return NotImplemented
        with self:
            return decomposition_table[func](*args, **kwargs)

    def _record(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """Adds the nodes of an operation that the graph has itself."""
        if name == "view" and isinstance(args[1], torch.dtype):
            raise Unsupported("reinterprets a tensor's bytes")
        if _is_view(func, name):
            return func(*args, **kwargs)
        if name == "_local_scalar_dense":
            return self._branch(*args)
        if name == "copy_":
            if args[0].numel():
                self.values.write(args[0], self._converted(args[1], args[0]))
            return func(*args, **kwargs)
        is_pointwise = pointwise.takes(name, len(args)) and not kwargs
        if not (is_pointwise or name in (*pointwise.REDUCTIONS, "clone", "_to_copy", "cat", "mm", "addmm")):
            return NotImplemented
        result = func(*args, **kwargs).contiguous()
        if result.numel() == 0:
            return result
        if is_pointwise:
            operand = self._pointwise(name, args, result)
        elif name in pointwise.REDUCTIONS:
            operand = self._reduce(name, args[0], args[1] if len(args) > 1 else None, result)
        elif name == "cat":
            return self._concatenate(result, *args)
        elif name in ("mm", "addmm"):
            operand = self._matmul(args[-2], args[-1], bias=args[0] if name == "addmm" else None)
        else:
            operand = self._converted(args[0], result)
        if result.is_complex() or (result.is_floating_point() and result.dtype not in self._float_types):
            raise Unsupported(f"computes in {result.dtype}, and the kernel has only float32")
        return self.values.bind(result, operand)

    def _pointwise(self, name: str, args: Sequence[Any], result: Tensor) -> Operand:
        operands = [self.values.read(as_operand(arg, result.shape)) for arg in args]
        views = [operand.view for operand in operands]
        view = self._graph.pointwise(name, *views, is_integer=not result.is_floating_point())
        return Operand(view, agree_on_order(operand.inner_sizes for operand in operands))

    def _converted(self, source: Tensor, like: Tensor) -> Operand:
        view, inner_sizes = self.values.read(as_operand(source, like.shape))
        if like.dtype == torch.bool and source.dtype != torch.bool:
            view = self._graph.pointwise("ne", view, self._graph.literal(0).broadcast_to(view.shape), is_integer=True)
        elif like.is_floating_point() and view.node.is_integer:
            view = self._graph.pointwise("to_float", view)
        elif source.is_floating_point() and not like.is_floating_point():
            view = self._graph.pointwise("trunc", view, is_integer=True)
        return Operand(view, inner_sizes)

    def _reduce(self, kind: str, x: Tensor, dim: Sequence[int] | int | None, result: Tensor) -> Operand:
        dims = [dim] if isinstance(dim, int) else dim or range(x.ndim)
        reduced = sorted(axis % x.ndim for axis in dims) if x.ndim else []
        view, inner_sizes = self.values.read(x.permute(sorted(range(x.ndim), key=lambda axis: axis in reduced)))
        shape, is_integer = self.values.sample_shape(result), not result.is_floating_point()
        if view.size > math.prod(shape) or kind.startswith("arg"):
            view = self._graph.add(Op.REDUCE, shape, [view], kind, is_integer=is_integer)
        if batch_axis(x) not in reduced:
            return Operand(view, inner_sizes)
        if kind not in ("sum", "amax", "amin"):
            raise Unsupported("is not supported along the batch, where there are only sums, maxima and minima")
        partial = self._graph.add(Op.BATCH_REDUCE, (view.size,), [view], kind, is_per_sample=False)
        return self._total(partial, kind, is_integer)

    def _total(self, partial: View, kind: str, is_integer: bool = False) -> Operand:
        return Operand(self._graph.add(Op.TOTAL, partial.shape, [partial], kind, is_integer=is_integer))

    def _matmul(self, a: Tensor, b: Tensor, bias: Tensor | None) -> Operand:
        if batch_axis(a) == 1:  # It sums over the samples, as a weight's gradient does.
            left, right = self.values.read(a.T), self.values.read(b)
            agree_on_order([left.inner_sizes, right.inner_sizes])
            shape, inputs = (a.shape[0], b.shape[1]), [left.view, right.view]
            return self._total(self._graph.add(Op.OUTER_SUM, shape, inputs, is_per_sample=False), "sum")
        x, inner_sizes = self.values.read(a)
        inputs = [x, self.values.read(b).view, *([] if bias is None else [self.values.read(bias).view])]
        epilogue = Epilogue(adds_bias=bias is not None)
        view = self._graph.add(Op.LINEAR, (x.shape[0], b.shape[1]), inputs, epilogue, is_per_sample=True)
        return Operand(view, inner_sizes)

    def _concatenate(self, result: Tensor, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
        tensors = [tensor for tensor in tensors if tensor.numel()]
        if len(tensors) == 1:
            return self.values.bind(result, self._converted(tensors[0], result))
        places = result.split([tensor.shape[dim] for tensor in tensors], dim)
        parts = [(place, self.values.read(tensor)) for place, tensor in zip(places, tensors, strict=True)]
        return self.values.assemble(result, parts)

    def _branch(self, condition: Tensor) -> bool:
        if condition.dtype != torch.bool:
            raise Unsupported("reads a tensor as a number, which would keep the value that it has now")
        view = self.values.read(condition.reshape(())).view
        if view not in self.conditions:
            depth = len(self.conditions)
            self.conditions[view] = depth < len(self._decisions) and self._decisions[depth]
        return self.conditions[view]

    def _draw_for_torch(self, distribution: str, like: Tensor) -> Tensor:
        self._draws += 1
        return self.draw(distribution, like, self._stream, random_draws.draw_counter(self._call(), self._draws - 1))


_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


def _is_view(func: Any, name: str) -> bool:
    return bool(func.is_view or name in _VIEWS or torch.Tag.inplace_view in func.tags)

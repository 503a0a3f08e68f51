"""Writing to a part of a tensor, which the gradients of slices and windows need."""

from collections.abc import Sequence

import torch
from torch import Tensor

from triga.kernels.compiler.operations.registry import decomposes


@decomposes("slice_scatter")
def slice_scatter(
    x: Tensor, part: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    if part.shape == x.shape:
        return part.clone()
    result = x.clone(memory_format=torch.contiguous_format)
    result.movedim(dim, 0)[start:end:step].movedim(0, dim).copy_(part)
    return result


@decomposes("select_scatter")
def select_scatter(x: Tensor, part: Tensor, dim: int, index: int) -> Tensor:
    index %= x.shape[dim]
    return slice_scatter(x, part.unsqueeze(dim), dim, index, index + 1)


@decomposes("unfold_backward")
def unfold_backward(gradient: Tensor, sizes: Sequence[int], dim: int, size: int, step: int) -> Tensor:
    dim %= len(sizes)
    span = (gradient.shape[dim] - 1) * step + 1
    zeros = gradient.new_zeros(sizes)
    parts = [slice_scatter(zeros, gradient[..., at], dim, at, at + span, step) for at in range(size)]
    return sum(parts[1:], start=parts[0])

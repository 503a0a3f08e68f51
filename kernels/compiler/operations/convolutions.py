"""Convolutions and pooling in a plug-in's network. A convolution is the matmul block applied to each window."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from triga.kernels.compiler.operations.registry import replaces

Sizes = int | Sequence[int]


def _for_each_axis(sizes: Sizes, axes: int) -> list[int]:
    sizes = [sizes] if isinstance(sizes, int) else list(sizes)
    return sizes * (axes // len(sizes))


def _windows(x: Tensor, kernel: Sizes, stride: Sizes, padding: Sizes | str, dilation: Sizes, fill: float = 0) -> Tensor:
    """Maps [batch, channels, *image] to [batch, channels, *grid, *window]."""
    axes = x.ndim - 2
    kernel, stride, dilation = (_for_each_axis(sizes, axes) for sizes in (kernel, stride, dilation))
    spans = [(size - 1) * spacing + 1 for size, spacing in zip(kernel, dilation, strict=True)]
    if isinstance(padding, str):
        margins = [((span - 1) // 2, span // 2) if padding == "same" else (0, 0) for span in spans]
    else:
        margins = [(size, size) for size in _for_each_axis(padding, axes)]
    if any(after for _, after in margins):
        x = functional.pad(x, [size for margin in reversed(margins) for size in margin], value=fill)
    for axis in range(axes):
        x = x.unfold(2 + axis, spans[axis], stride[axis])[..., :: dilation[axis]]
    return x


@replaces(torch.conv1d, torch.conv2d, torch.conv3d)
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Any:
    if input.ndim != weight.ndim:
        return NotImplemented
    if groups > 1:
        biases = [None] * groups if bias is None else bias.chunk(groups)
        parts = zip(input.chunk(groups, 1), weight.chunk(groups), biases, strict=True)
        return torch.cat([convolution(*part, stride, padding, dilation) for part in parts], 1)
    axes = weight.ndim - 2
    windows = _windows(input, weight.shape[2:], stride, padding, dilation).movedim(1, 1 + axes).flatten(1 + axes)
    return functional.linear(windows, weight.flatten(1), bias).movedim(-1, 1).contiguous()


@replaces(functional.max_pool1d, functional.max_pool2d, torch.max_pool1d, torch.max_pool2d)
def max_pool(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    if ceil_mode or return_indices:
        return NotImplemented
    windows = _windows(input, kernel_size, stride or kernel_size, padding, dilation, fill=-math.inf)
    return windows.flatten(input.ndim).max(-1).values


@replaces(functional.avg_pool1d, functional.avg_pool2d)
def average_pool(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    if ceil_mode or not count_include_pad or divisor_override:
        return NotImplemented
    return _windows(input, kernel_size, stride or kernel_size, padding, 1).flatten(input.ndim).mean(-1)


@replaces(functional.adaptive_avg_pool1d, functional.adaptive_avg_pool2d)
def adaptive_average_pool(input: Tensor, output_size: Sizes) -> Any:
    sizes = list(zip(input.shape[2:], _for_each_axis(output_size, input.ndim - 2), strict=True))
    if any(not wanted or size % wanted for size, wanted in sizes):
        return NotImplemented
    return average_pool(input, [size // wanted for size, wanted in sizes])

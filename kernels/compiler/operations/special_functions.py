"""The special functions that torch.distributions uses."""

import math

import torch
from torch import Tensor

from triga.kernels.compiler.operations.registry import Unsupported, decomposes


def _polynomial(x: Tensor, *coefficients: float) -> Tensor:
    """The first coefficient is that of the highest power."""
    result = torch.full_like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        result = result * x + coefficient
    return result


@decomposes("erfinv")
def erfinv(x: Tensor) -> Tensor:
    """The approximation for float32 from Giles, "Approximating the erfinv function" (2010)."""
    w = -((1 - x) * (1 + x)).log()
    centre = _polynomial(
        w - 2.5, 2.81022636e-8, 3.43273939e-7, -3.5233877e-6, -4.39150654e-6, 2.1858087e-4, -1.25372503e-3,
        -4.17768164e-3, 0.246640727, 1.50140941,
    )  # fmt: skip
    tail = _polynomial(
        w.sqrt() - 3, -2.00214257e-4, 1.00950558e-4, 1.34934322e-3, -3.67342844e-3, 5.73950773e-3, -7.6224613e-3,
        9.43887047e-3, 1.00167406, 2.83297682,
    )  # fmt: skip
    return x * torch.where(w < 5, centre, torch.where(w == math.inf, w, tail))


@decomposes("digamma")
def digamma(x: Tensor) -> Tensor:
    """A negative argument is reflected. The recurrence then adds 6, where the asymptotic series is exact enough."""
    y = torch.where(x < 0, 1 - x, x)
    r = 1 / (y + 6)
    series = -r.log() - r / 2 + _polynomial(r * r, -1 / 252, 1 / 120, -1 / 12, 0)
    result = series - (1 / (y[..., None] + torch.arange(6))).sum(-1)
    return torch.where(x < 0, result - math.pi / (math.pi * x.frac()).tan(), result)


@decomposes("polygamma")
def trigamma(order: int, x: Tensor) -> Tensor:
    """This is the gradient of `digamma`, and is computed in the same way."""
    if order != 1:
        raise Unsupported("is supported only for the order 1")
    y = torch.where(x < 0, 1 - x, x)
    r = 1 / (y + 6)
    series = r * r / 2 + r * _polynomial(r * r, 1 / 42, -1 / 30, 1 / 6, 1)
    result = series + ((y[..., None] + torch.arange(6)) ** -2).sum(-1)
    return torch.where(x < 0, (math.pi / (math.pi * x.frac()).sin()) ** 2 - result, result)

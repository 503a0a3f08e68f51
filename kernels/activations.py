"""The activation functions, in NumPy. Each is the torch.nn.functional function of its name, with its defaults."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

Activation = Literal[
    "relu",
    "tanh",
    "elu",
    "gelu",
    "silu",
    "mish",
    "leaky_relu",
    "selu",
    "softplus",
    "sigmoid",
    "softsign",
    "relu6",
    "hardtanh",
    "hardswish",
]

_ZERO = np.zeros((), np.float32)  # An array is faster than a Python number, which NumPy converts at each use.
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_erf = np.frompyfunc(math.erf, 1, 1)


def _elu(x: Any, alpha: float = 1.0) -> Any:
    return np.maximum(x, _ZERO) + alpha * np.expm1(np.minimum(x, _ZERO))


def _softplus(x: Any) -> Any:
    return np.logaddexp(x, _ZERO)


def _sigmoid(x: Any) -> Any:
    return np.exp(-_softplus(-x))  # This form cannot overflow.


# A function may overwrite its argument.
NUMPY_ACTIVATIONS: dict[Activation, Callable[[Any], Any]] = {
    "relu": lambda x: np.maximum(x, _ZERO, out=x),
    "tanh": lambda x: np.tanh(x, out=x),
    "elu": _elu,
    "gelu": lambda x: 0.5 * x * (1 + _erf(x * math.sqrt(0.5)).astype(np.float32)),
    "silu": lambda x: x * _sigmoid(x),
    "mish": lambda x: x * np.tanh(_softplus(x)),
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
    "selu": lambda x: _SELU_SCALE * _elu(x, _SELU_ALPHA),
    "softplus": _softplus,
    "sigmoid": _sigmoid,
    "softsign": lambda x: x / (1 + np.abs(x)),
    "relu6": lambda x: x.clip(0, 6),
    "hardtanh": lambda x: x.clip(-1, 1),
    "hardswish": lambda x: x * (x + 3).clip(0, 6) / 6,
}

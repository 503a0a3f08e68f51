"""torch's random operations, in terms of Triga's counter-based uniform and normal numbers.

A kernel has no generator state, so its numbers differ from those of torch's generator, and have the same distribution.
The check against torch gives torch these same numbers.
"""

import math
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from triga.kernels import random_numbers
from triga.kernels.compiler.compiled import MAX_PHASES
from triga.kernels.random_numbers import Stream

# It takes "uniform" or "normal", and a tensor of the shape that is wanted.
Draw = Callable[[str, Tensor], Tensor]

MAX_DRAWS = 2**16  # in one call of one of the agent's methods


def draw_counter(call: Any, number: int) -> Any:
    """Returns the generator's counter for one draw in a call of a method. `call` is an int or a traced tensor."""
    return call * MAX_DRAWS + number


def update_call(updates: Any, method: int) -> Any:
    """Numbers the calls in an update. `method` is twice the phase for its loss, and one more for `stepped`."""
    return updates * (2 * MAX_PHASES + 1) + method


def _normal(draw: Draw, mean: Any, std: Any = 1.0, size: Sequence[int] = (), **options: Any) -> Tensor:
    like = torch.broadcast_tensors(torch.as_tensor(mean), torch.as_tensor(std), torch.zeros(size))[0]
    result: Tensor = mean + std * draw("normal", like)
    return result


def _bernoulli(draw: Draw, x: Tensor, p: Any = None, **options: Any) -> Tensor:
    return (draw("uniform", x) < (x if p is None else p)).to(x.dtype)


def _integers(draw: Draw, like: Tensor, bounds: Sequence[int], dtype: torch.dtype) -> Tensor:
    low, high = (0, *bounds)[-2:]
    return ((draw("uniform", like) * (high - low)).floor() + low).to(dtype)


def _multinomial(draw: Draw, weights: Tensor, samples: int, replacement: bool = False, **options: Any) -> Tensor:
    if samples > 1 and not replacement:  # These are the top weights after each is divided by exponential noise.
        return (weights / -torch.log1p(-draw("uniform", weights))).topk(samples).indices
    cumulative = weights.cumsum(-1)
    totals = cumulative[..., -1:].expand(*weights.shape[:-1], samples)
    thresholds = draw("uniform", totals) * totals
    return (cumulative[..., None, :] > thresholds[..., None]).long().argmax(-1)


# By an ATen operation's name. The result of one whose name ends in an underscore is copied into its first argument.
RANDOM_OPERATIONS: dict[str, Callable[..., Tensor]] = {
    "rand": lambda draw, size, **_: draw("uniform", torch.zeros(size)),
    "rand_like": lambda draw, x, **_: draw("uniform", x),
    "uniform_": lambda draw, x, low=0.0, high=1.0, **_: low + (high - low) * draw("uniform", x),
    "randn": lambda draw, size, **_: draw("normal", torch.zeros(size)),
    "randn_like": lambda draw, x, **_: draw("normal", x),
    "normal": _normal,
    "normal_": lambda draw, x, mean=0.0, std=1.0, **_: mean + std * draw("normal", x),
    "bernoulli": _bernoulli,
    "bernoulli_": lambda draw, x, p=0.5, **_: _bernoulli(draw, x, p),
    "exponential_": lambda draw, x, rate=1.0, **_: -torch.log1p(-draw("uniform", x).clamp(min=2**-25)) / rate,
    "cauchy_": lambda draw, x, median=0.0, sigma=1.0, **_: (
        median + sigma * (math.pi * (draw("uniform", x) - 0.5)).tan()
    ),
    "randint": lambda draw, *args, dtype=torch.int64, **_: _integers(draw, torch.zeros(args[-1]), args[:-1], dtype),
    "randint_like": lambda draw, x, *bounds, dtype=None, **_: _integers(draw, x, bounds, dtype or x.dtype),
    "randperm": lambda draw, size, **_: draw("uniform", torch.zeros(size)).argsort(stable=True),
    "multinomial": _multinomial,
}


def run_random_operation(name: str, draw: Draw, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    result = RANDOM_OPERATIONS[name](draw, *args, **kwargs)
    return args[0].copy_(result) if name.endswith("_") else result


class CounterBasedDraws(TorchDispatchMode):
    """Gives torch's random operations the numbers that a kernel draws in one call of a method."""

    def __init__(self, seed: int, stream: Stream, call: int) -> None:
        super().__init__()
        self._seed, self._stream = seed, stream
        self._counters = (draw_counter(call, number) for number in count())

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        if name in RANDOM_OPERATIONS:
            return run_random_operation(name, self._draw, args, kwargs or {})
        return func(*args, **(kwargs or {}))

    def _draw(self, distribution: str, like: Tensor) -> Tensor:
        sample = random_numbers.normals if distribution == "normal" else random_numbers.uniforms
        return torch.tensor(sample(self._seed, self._stream, next(self._counters), *like.shape))

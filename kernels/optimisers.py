"""The description of an optimiser, which every back end follows. Names and defaults are those of torch.optim."""

import math
from typing import Literal, NamedTuple

OptimiserName = Literal["adam", "adamw", "rmsprop", "rmsprop_tf_like", "sgd"]

# The fields of OptimiserConfig that each optimiser reads.
ARGUMENTS: dict[OptimiserName, tuple[str, ...]] = {
    "adam": ("betas", "eps", "weight_decay"),
    "adamw": ("betas", "eps", "weight_decay"),
    "rmsprop": ("alpha", "eps", "weight_decay", "momentum", "centered"),
    "rmsprop_tf_like": ("alpha", "eps", "weight_decay", "momentum", "centered"),
    "sgd": ("momentum", "dampening", "weight_decay", "nesterov"),
}
_KERNEL_KINDS = {"adam": 0, "adamw": 0, "rmsprop": 1, "rmsprop_tf_like": 2, "sgd": 3}  # as in optimisers.cl
_TINY = 1e-30


class OptimiserConfig(NamedTuple):
    """An optimiser that keeps at most two moments of each parameter. The learning rate is the agent's schedule.

    `rmsprop_tf_like` is Stable-Baselines3's RMSpropTFLike. Its average of squares starts at 1, and it adds `eps` under
    the square root.
    """

    name: OptimiserName = "adam"
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0  # AdamW shrinks the weights by it. The others add it to the gradient, as an L2 penalty.
    alpha: float = 0.99
    momentum: float = 0.0
    dampening: float = 0.0
    nesterov: bool = False
    centered: bool = False  # This excludes momentum, since both need the first moment.

    def arguments(self) -> dict[str, object]:
        """Returns the keyword arguments of the torch optimiser."""
        return {name: getattr(self, name) for name in ARGUMENTS[self.name]}

    def kernel_values(self, rate_multiplier: float = 1.0) -> tuple[float, ...]:
        """Returns the fields of `Optimiser` in optimisers.cl, in order. Every optimiser has the same number."""
        if self.name in ("adam", "adamw"):
            first_decay, second_decay = self.betas
            first_weight = 1 - first_decay
        else:
            first_decay, second_decay = self.momentum, self.alpha
            first_weight = 1 - self.dampening
        is_decoupled = self.name == "adamw"
        return (
            float(_KERNEL_KINDS[self.name]),
            first_decay,
            first_weight,
            second_decay,
            1 - second_decay,
            math.log(max(first_decay, _TINY)),
            math.log(max(second_decay, _TINY)),
            max(self.eps, _TINY),  # With zero, the padding between parameters would become 0 / 0.
            0.0 if is_decoupled else self.weight_decay,
            self.weight_decay if is_decoupled else 0.0,
            float(self.nesterov),
            float(self.centered),
            rate_multiplier,
        )

"""The types of the hyperparameters that several algorithms have."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, get_args

from pydantic import BeforeValidator, Field

from triga.core.fields import Number, Positive, Whole, validate_as
from triga.kernels.activations import Activation
from triga.kernels.algorithms.common.schedule_fields import PositiveSchedule

_SYNONYMS = {"swish": "silu"}


def match_name(given: Any, names: Iterable[str]) -> Any:
    """Returns the name that `given` spells, such as leaky_relu for nn.LeakyReLU, or else `given` itself."""
    if not isinstance(given, str):
        return given
    letters = re.sub(r"[\s_-]", "", given.rpartition(".")[2].lower())
    return next((name for name in names if name.replace("_", "") == _SYNONYMS.get(letters, letters)), given)


def name_validator(names: tuple[str, ...]) -> BeforeValidator:
    return BeforeValidator(lambda given: match_name(given, names))


Below1 = Annotated[Number, Field(ge=0, le=0.999_999)]  # so that it is below 1 in float32 too
Layers = Annotated[list[Annotated[Whole, Field(ge=1, le=4096)]], Field(max_length=8)]
ActivationFn = Annotated[
    Activation,
    name_validator(get_args(Activation)),
    Field(description="The activation function after each hidden layer."),
]
LearningRate = Annotated[
    PositiveSchedule,
    Field(
        description="The optimiser's step size, or a schedule. lin_1e-3 and cos_1e-3 fall to 0, and exp_1e-3_1e-5 to "
        "1e-5. [[0, 1e-3], [0.5, 1e-4]] joins points at fractions of the run. "
        "{schedule: cosine, start: 1e-3, warmup: 0.1} first rises from 0."
    ),
]
MaxGradNorm = Annotated[Positive, Field(description="A gradient with a larger norm is scaled down to this.")]
BatchSize = Annotated[Whole, Field(ge=1, le=65_536, description="Transitions in each update.")]
NetArch = list[int] | dict[str, list[int]]


def net_arch_validator(critic_key: str) -> Any:
    """Accepts one list of widths for both networks, or a mapping with a list for `pi` and one for `critic_key`."""

    def validate(value: Any) -> Any:
        forms = f"Must be up to 8 widths from 1 to 4096, such as [64, 64] or {{pi: [64], {critic_key}: [256, 256]}}"
        if isinstance(value, dict) and set(value) != {"pi", critic_key}:
            raise ValueError(forms)
        return validate_as(Layers | dict[str, Layers], value, forms)

    return BeforeValidator(validate)


def split_net_arch(net_arch: NetArch, critic_key: str) -> dict[str, Any]:
    """Returns the config fields `actor_layers` and `critic_layers`."""
    layers = net_arch if isinstance(net_arch, dict) else {"pi": net_arch, critic_key: net_arch}
    return {"actor_layers": tuple(layers["pi"]), "critic_layers": tuple(layers[critic_key])}


def has_hidden_layers(net_arch: NetArch) -> bool:
    return any(net_arch.values()) if isinstance(net_arch, dict) else bool(net_arch)

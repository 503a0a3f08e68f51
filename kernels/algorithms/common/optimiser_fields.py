"""The settings `optimizer_class` and `optimizer_kwargs`, and the optimiser that they describe."""

from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, Field, model_validator

from triga.core.errors import BadInput
from triga.core.fields import Fraction, NonNegative, Positive, Section, validate
from triga.kernels.algorithms.common.fields import Below1, name_validator
from triga.kernels.optimisers import ARGUMENTS, OptimiserConfig, OptimiserName

_FIELD = "hyperparameters.optimizer_kwargs"
_OPTAX_ADAMW_DECAY = 1e-4  # its default weight_decay
_THIRD_MOMENT = "needs a third moment of each weight, and Triga's optimisers keep two"
_HINTS = {
    **dict.fromkeys(("lr", "learning_rate"), "Give learning_rate, directly under hyperparameters."),
    **dict.fromkeys(("fused", "foreach", "capturable"), "Triga chooses the implementation. Leave it out."),
    "amsgrad": f"AMSGrad {_THIRD_MOMENT}.",
}


class _OptimiserArguments(Section):
    betas: tuple[Below1, Below1] | None = None
    eps: Positive | None = None
    weight_decay: NonNegative | None = None
    alpha: Below1 | None = None
    momentum: Below1 | None = None
    dampening: Fraction | None = None
    nesterov: bool | None = None
    centered: bool | None = None
    b1: Below1 | None = None  # Optax, which SBX uses, gives the betas apart.
    b2: Below1 | None = None

    @model_validator(mode="before")
    @classmethod
    def _drop_implied(cls, data: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in data.items() if not (key == "amsgrad" and value is False)}


def _validate_arguments(given: dict[str, Any]) -> dict[str, Any]:
    arguments = validate(_OptimiserArguments, given, _FIELD, _HINTS)
    return arguments.model_dump(mode="json", exclude_none=True)


OptimizerClass = Annotated[
    Literal["auto", OptimiserName],
    name_validator(("auto", *get_args(OptimiserName))),
    Field(description="The optimiser. auto is Adam, or RMSprop for A2C and A3C."),
]
OptimizerKwargs = Annotated[
    dict[str, Any],
    AfterValidator(_validate_arguments),
    Field(description="The optimiser's arguments as in torch.optim, such as {eps: 1e-5, weight_decay: 0.01}."),
]


def with_optax_defaults(data: dict[str, Any]) -> dict[str, Any]:
    """Keeps the meaning of a class that is named as Optax's, where torch's class of that name differs."""
    name, arguments = str(data.get("optimizer_class")).strip().lower(), data.get("optimizer_kwargs") or {}
    if name == "optax.rmsprop":
        message = "Optax's RMSprop differs from both that Triga has. Give rmsprop or rmsprop_tf_like."
        raise BadInput.at("hyperparameters.optimizer_class", message)
    if name == "optax.adamw" and isinstance(arguments, dict):
        return data | {"optimizer_kwargs": {"weight_decay": _OPTAX_ADAMW_DECAY} | arguments}
    return data


def with_arguments(optimiser: OptimiserConfig, given: dict[str, Any]) -> OptimiserConfig:
    """Applies validated `optimizer_kwargs`. Raises BadInput for those that do not fit the optimiser or each other."""

    def refuse(name: str, message: str) -> BadInput:
        return BadInput.at(f"{_FIELD}.{name}", message)

    accepted, arguments = ARGUMENTS[optimiser.name], dict(given)
    for name in given:
        is_beta = name in ("b1", "b2")
        if ("betas" if is_beta else name) not in accepted:
            raise refuse(name, f"{optimiser.name} has no such argument. It has {', '.join(accepted)}.")
        if is_beta and "betas" in given:
            raise refuse(name, "This is also given in betas. Keep one.")
    first, second = arguments.get("betas", optimiser.betas)
    arguments["betas"] = arguments.pop("b1", first), arguments.pop("b2", second)
    optimiser = optimiser._replace(**arguments)
    if optimiser.centered and optimiser.momentum:
        raise refuse("centered", f"With momentum this {_THIRD_MOMENT}. Keep one.")
    if optimiser.nesterov and (optimiser.dampening or not optimiser.momentum):
        raise refuse("nesterov", "This needs a momentum above 0, and no dampening.")
    if optimiser.dampening and not optimiser.momentum:
        raise refuse("dampening", "This has no effect without a momentum above 0.")
    return optimiser

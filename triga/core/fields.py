"""The types of a spec's fields, and the translation of pydantic's errors into messages for users."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Annotated, Any, Literal, TypeVar, get_args

import pydantic
from pydantic import (
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
)

from triga.core.errors import BadInput, Problem, did_you_mean, shorten

FLOAT32_MAX = 3.4e38
_SIZE = TypeAdapter(ByteSize)
_MIN_BYTES, _MAX_BYTES = 10**7, 10**15


def _parse_number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Must be a number")
    if isinstance(value, str):
        try:
            return int(value) if value.strip().isdigit() else float(value)
        except ValueError:
            comma = ", without commas: write 50000 or 0.99" if re.fullmatch(r"[\d.]+(,[\d.]+)+", value) else ""
            raise ValueError(f"Must be a number{comma}") from None
    return value


def _lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def parse_size(value: Any) -> int:
    """Returns the size in bytes. Raises ValueError."""
    try:
        size = int(_SIZE.validate_python(value)) if re.fullmatch(r"[\d.]+\s*[a-zA-Z]*", str(value).strip()) else 0
    except (ValidationError, OverflowError):
        size = 0
    if not _MIN_BYTES <= size <= _MAX_BYTES:
        raise ValueError("Must be a size with its unit, such as 500MB or 4GB, and at least 10MB")
    return size


def _parse_switch(value: Any) -> Any:
    word = str(value).strip().lower()
    if word not in ("auto", "true", "false"):
        raise ValueError("Must be auto, true or false")
    return word if word == "auto" else word == "true"


_SWITCH_SCHEMA = WithJsonSchema({"enum": ["auto", True, False]})
Switch = Annotated[Literal["auto"] | bool, BeforeValidator(_parse_switch), _SWITCH_SCHEMA]
Whole = Annotated[int, BeforeValidator(_parse_number)]
Number = Annotated[float, BeforeValidator(_parse_number)]
AnyCase = BeforeValidator(_lower_case)
Fraction = Annotated[Number, Field(ge=0, le=1)]
Positive = Annotated[Number, Field(gt=0, le=FLOAT32_MAX)]
NonNegative = Annotated[Number, Field(ge=0, le=FLOAT32_MAX)]


_adapter = lru_cache(maxsize=64)(TypeAdapter[Any])  # making one takes a millisecond


def validate_as(form: Any, value: Any, message: str) -> Any:
    """Validates a field that has several forms with one message, where pydantic would give one for each form."""
    try:
        return _adapter(form).validate_python(value)
    except ValidationError:
        raise ValueError(message) from None


class Section(BaseModel):
    """A mapping in a spec. A key with no value is unset."""

    # A run uses few of these models, so each is built when it is first used.
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _drop_unset(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}


S = TypeVar("S", bound=Section)


def validate(section: type[S], data: Any, path: str = "", hints: Mapping[str, str] = {}) -> S:
    """`hints` has a sentence for keys that are unknown here but usual elsewhere."""
    try:
        return section.model_validate(data)
    except ValidationError as error:
        raise BadInput(*_problems(section, error, path, hints)) from None


def _problems(section: type[Section], error: ValidationError, path: str, hints: Mapping[str, str]) -> Iterator[Problem]:
    for detail in error.errors()[:20]:
        keys = [part for part in detail["loc"] if isinstance(part, str)]
        field = ".".join([path, *keys] if path else keys)[:200]
        if detail["type"] == "extra_forbidden":
            owner: Any = section
            for key in keys[:-1]:
                form = owner.model_fields[key].annotation
                owner = next(option for option in (form, *get_args(form)) if hasattr(option, "model_fields"))
            has_hint = len(keys) == 1 and keys[0] in hints
            hint = f" {hints[keys[0]]}" if has_hint else did_you_mean(keys[-1], owner.model_fields)
            yield Problem(field, "Unknown key." + (hint or f" The keys here are {', '.join(owner.model_fields)}."))
        elif detail["type"] == "missing":
            yield Problem(field, "This is required.")
        else:
            message = re.sub(r"^(Input|List|String|Value) should", "Must", detail["msg"].removeprefix("Value error, "))
            message = re.sub(r"a valid dictionary.*", "a mapping of keys to values", message)
            yield Problem(field, f"{message.replace(' after validation', '')}. It is {shorten(detail['input'])}.")

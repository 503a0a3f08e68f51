"""What a pickle describes, as inert values: nothing is imported or called to make them."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Name:
    """A class or a function that a file names."""

    module: str
    qualname: str
    by_value: bool = field(default=False, compare=False)  # cloudpickle stored the code of this class, which is not read
    bases: tuple["Name", ...] = field(default=(), compare=False)  # known only for a class stored by value

    def __str__(self) -> str:
        return f"{self.module}.{self.qualname}"


@dataclass(eq=False)
class Record:
    """An object: `type(*args, **kwargs)`, or `type.__new__(type, *args, **kwargs)` if `new`, and then its state."""

    type: Name
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    state: Any = None
    new: bool = False


@dataclass(eq=False)
class PickledFunction:
    """A function that cloudpickle stored by value. Its code is not read."""

    name: Name
    closure: dict[str, Any]  # those of its free variables that are numbers or such functions


@dataclass(frozen=True)
class Unreadable:
    """Stands for an attribute of a model that could not be decoded."""

    reason: str

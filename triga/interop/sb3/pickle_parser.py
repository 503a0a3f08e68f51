"""Parses a pickle's instructions into a graph that says what unpickling would call.

Python's own unpickler is not used even with a restricted `find_class`: a few bytes can make it allocate gigabytes
for its memo, or hash a key for hours. The graph can have cycles, and `pickles.py` turns it into values.
"""

import pickletools
from dataclasses import dataclass, field
from typing import IO, Any

from triga.interop.sb3.limits import MAX_INTEGER_BITS, MAX_KEY_LENGTH, Budget
from triga.interop.sb3.records import Name

_INTEGERS = {"INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4"}
_LITERALS = {
    *("FLOAT", "BINFLOAT", "UNICODE", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8"),
    *("SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_STATE_SETTERS = {"_function_setstate", "_class_setstate"}


@dataclass(eq=False, repr=False, slots=True)
class Call:
    """A call that unpickling would make, and what it would then add to the result."""

    callee: Any
    args: Any
    kwargs: Any = None
    new: bool = False
    state: Any = None
    items: list[Any] = field(default_factory=list)
    entries: list[Any] = field(default_factory=list)  # keys and values in turn


@dataclass(eq=False, repr=False, slots=True)
class PersistentId:
    """A reference to data outside the pickle. torch refers to a tensor's storage in this way."""

    value: Any


def _builtin(name: str) -> Call:
    """Dictionaries and sets are calls too, so that no key is hashed before it has been checked."""
    return Call(Name("builtins", name), ())


def cloudpickle_helper(node: Any) -> str:
    """Returns the name of the function of cloudpickle that the node calls, or an empty text."""
    if isinstance(node, Call) and isinstance(node.callee, Name) and node.callee.module.startswith("cloudpickle."):
        return node.callee.qualname
    return ""


def parse(stream: IO[bytes], budget: Budget) -> Any:
    """Reads one pickle from a stream in memory. Raises ValueError or LookupError if it is malformed."""
    parser = _Parser()
    for opcode, argument, _ in pickletools.genops(stream):
        budget.count_instructions()
        parser.follow(opcode.name, argument)
    return parser.stack.pop()


class _Parser:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self._outer_stacks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}

    def follow(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        if opcode in _LITERALS:
            stack.append(argument)
        elif opcode in _INTEGERS:
            if argument.bit_length() > MAX_INTEGER_BITS:
                raise ValueError(f"an integer has more than {MAX_INTEGER_BITS} bits")
            stack.append(argument)
        elif opcode in _CONSTANTS:
            stack.append(_CONSTANTS[opcode])
        else:
            self._follow_operation(opcode, argument)

    def _follow_operation(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        match opcode:
            case "MEMOIZE":
                self._memo[len(self._memo)] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "BINPUT" | "LONG_BINPUT":
                self._memo[argument] = stack[-1]
            case "MARK":
                self._outer_stacks.append(stack)
                self.stack = []
            case "EMPTY_LIST":
                stack.append([])
            case "EMPTY_DICT":
                stack.append(_builtin("dict"))
            case "EMPTY_SET":
                stack.append(_builtin("set"))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._pop(int(opcode[-1]))))
            case "TUPLE":
                items = self._pop_to_mark()
                self.stack.append(tuple(items))
            case "FROZENSET":
                items = self._pop_to_mark()
                self.stack.append(Call(Name("builtins", "frozenset"), (items,)))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._pop(1) if opcode == "APPEND" else self._pop_to_mark()
                (self.stack[-1] if isinstance(self.stack[-1], list) else self._top_call().items).extend(items)
            case "SETITEM" | "SETITEMS":
                entries = self._pop(2) if opcode == "SETITEM" else self._pop_to_mark()
                self._top_call().entries.extend(entries)
            case "GLOBAL":
                stack.append(_name(*argument.split(" ", 1)))
            case "STACK_GLOBAL":
                stack.append(_name(*self._pop(2)))
            case "REDUCE":
                self._reduce(Call(*self._pop(2)))
            case "NEWOBJ" | "NEWOBJ_EX":
                call = Call(*self._pop(2 if opcode == "NEWOBJ" else 3))
                call.new = True
                stack.append(call)
            case "BUILD":
                state = stack.pop()
                self._top_call().state = state
            case "BINPERSID":
                stack.append(PersistentId(stack.pop()))
            case "POP" if stack:
                stack.pop()
            case "POP" | "POP_MARK":
                self._pop_to_mark()
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise ValueError(f"it has the instruction {opcode}, which Stable-Baselines3 does not write")

    def _reduce(self, call: Call) -> None:
        if cloudpickle_helper(call) in _STATE_SETTERS:
            target, state = call.args
            if isinstance(target, Call):
                target.state = state
        self.stack.append(call)

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _pop_to_mark(self) -> list[Any]:
        items, self.stack = self.stack, self._outer_stacks.pop()
        return items

    def _top_call(self) -> Call:
        top = self.stack[-1]
        if not isinstance(top, Call):
            raise ValueError(f"it adds to a {type(top).__name__}")
        return top


def _name(module: Any, qualname: Any) -> Name:
    if not all(isinstance(part, str) and len(part) <= MAX_KEY_LENGTH for part in (module, qualname)):
        raise ValueError("the name of a class is not a short text")
    return Name("builtins" if module == "__builtin__" else module, qualname)

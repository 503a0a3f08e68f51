"""Reads the names of the functions and classes that cloudpickle stored by value, and skips their code."""

from typing import Any

from triga.interop.sb3.limits import MAX_KEY_LENGTH, Budget
from triga.interop.sb3.pickle_parser import Call, cloudpickle_helper
from triga.interop.sb3.records import Name, PickledFunction

_MAX_NESTING = 8  # of functions in closures, and of base classes; what lies deeper is left unread


def read_code(node: Any, budget: Budget, depth: int = 0) -> Name | PickledFunction | None:
    """Returns None if the node is neither a function nor a class that is stored by value."""
    if not isinstance(node, Call) or depth > _MAX_NESTING:
        return None
    helper = cloudpickle_helper(node)
    if helper == "_make_function" or cloudpickle_helper(node.callee) == "_builtin_type":
        if helper != "_make_function" and node.callee.args not in (("FunctionType",), ("LambdaType",)):
            return None
        slots = _entries(node.state[1], budget)
        cells = slots.get("__closure__") or ()
        values = (cell.args[0] if cloudpickle_helper(cell) == "_make_cell" and cell.args else None for cell in cells)
        return _function(_name(slots["__module__"], slots["__qualname__"]), node.args[0], values, budget, depth)
    if helper == "_fill_function":  # before Python 3.8
        slots = _entries(node.args[1], budget)
        name = _name(slots["module"], slots.get("qualname", slots["name"]))
        return _function(name, node.args[0].args[0], slots["closure_values"] or (), budget, depth)
    if helper == "_make_skeleton_class":
        return _class(node, node.state[0] if node.state else None, budget, depth)
    if helper == "_rehydrate_skeleton_class":  # before Python 3.8
        return _class(node.args[0], node.args[1], budget, depth)
    return None


def _function(name: Name, code: Call, values: Any, budget: Budget, depth: int) -> PickledFunction:
    closure = {}
    free_variables = code.args[-2]  # the same place in every version of Python
    for variable, value in zip(free_variables, values, strict=False):
        budget.count_value()
        known = value if isinstance(value, int | float) else read_code(value, budget, depth + 1)
        if isinstance(variable, str) and len(variable) <= MAX_KEY_LENGTH and known is not None:
            closure[variable] = known
    return PickledFunction(name, closure)


def _class(skeleton: Call, attributes: Any, budget: Budget, depth: int) -> Name:
    _, class_name, base_nodes, keywords = skeleton.args[:4]
    module = {**_entries(keywords, budget), **_entries(attributes, budget)}.get("__module__")
    bases = []
    for node in base_nodes:
        budget.count_value()
        base = node if isinstance(node, Name) else read_code(node, budget, depth + 1)
        if isinstance(base, Name):
            bases.append(base)
    name = _name(module, class_name)
    return Name(name.module, name.qualname, by_value=True, bases=tuple(bases))


def _entries(node: Any, budget: Budget) -> dict[str, Any]:
    found = {}
    if isinstance(node, Call):
        for key, value in zip(node.entries[::2], node.entries[1::2], strict=True):
            budget.count_value()
            if isinstance(key, str) and len(key) <= MAX_KEY_LENGTH:
                found[key] = value
    return found


def _name(module: Any, qualname: Any) -> Name:
    module = "__main__" if module is None else module
    if not all(isinstance(part, str) and len(part) <= MAX_KEY_LENGTH for part in (module, qualname)):
        raise ValueError("the name of a function or a class is not a short text")
    return Name(module, qualname)

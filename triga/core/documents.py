"""Reads and writes YAML and JSON documents, within limits on their size and nesting."""

import json
import math
import re
from collections.abc import Iterable
from typing import Any

import yaml

from triga.core.errors import BadInput, shorten

MAX_BYTES = 64 * 1024
MAX_DEPTH = 16
MAX_VALUES = 10_000  # with aliases expanded

_TOO_DEEP = f"The spec is nested more than {MAX_DEPTH} levels deep."
_TOO_MANY = f"The spec has more than {MAX_VALUES:,} values, counting each use of an alias."
_TAG = "tag:yaml.org,2002:"


class _Resolver(yaml.resolver.Resolver):
    """YAML 1.1 reads 1e-3 as text, 010 as 8, 1:30 as 90 and 2024-01-01 as a date. Nobody means that here."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.removeprefix(_TAG) in ("bool", "null", "merge")]
        for first, resolvers in yaml.resolver.Resolver.yaml_implicit_resolvers.items()
    }


_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_FLOAT = rf"[-+]?(?:{_DIGITS}\.?(?:{_DIGITS})?|\.{_DIGITS})(?:[eE][-+]?[0-9]+)?"
_NOT_FINITE = r"[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)"
_Resolver.add_implicit_resolver(_TAG + "int", re.compile(rf"[-+]?{_DIGITS}$"), list("-+0123456789"))
_Resolver.add_implicit_resolver(_TAG + "float", re.compile(rf"(?:{_FLOAT}|{_NOT_FINITE})$"), list("-+0123456789."))


class _Dumper(_Resolver, yaml.SafeDumper):
    """Quotes the text that _Loader would take for a number."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        return self.represent_sequence(_TAG + "seq", data, flow_style=True)

    def represent_str(self, data: str) -> yaml.ScalarNode:
        """PyYAML reads the line break U+0085 back as a space, unless it is escaped inside double quotes."""
        return self.represent_scalar(_TAG + "str", data, style='"' if "\x85" in data else None)


_Dumper.add_representer(list, _Dumper.represent_list)
_Dumper.add_representer(str, _Dumper.represent_str)


class _Loader(_Resolver, yaml.SafeLoader):
    def __init__(self, stream: str | bytes) -> None:
        yaml.SafeLoader.__init__(self, stream)
        self._depth = 0
        self._values = 0
        self._sizes: dict[yaml.Node, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        is_alias = self.check_event(yaml.AliasEvent)
        before = self._values
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise BadInput.at("", _TOO_DEEP)
        node = super().compose_node(parent, index)
        self._depth -= 1
        # An alias to a node that has no size yet lies inside that node, and expands for ever.
        self._values += self._sizes.get(node, MAX_VALUES + 1) if is_alias else 1
        if self._values > MAX_VALUES:
            raise BadInput.at("", _TOO_MANY)
        if not is_alias:
            self._sizes[node] = self._values - before
            if isinstance(node, yaml.MappingNode):
                _refuse_repeated_keys(node)
        return node


_Loader.add_constructor(_TAG + "int", lambda loader, node: int(node.value))


def _refuse_repeated_keys(mapping: yaml.MappingNode) -> None:
    """Runs before merges are flattened, so overriding a merged key stays valid."""
    lines: dict[str, int] = {}
    for key, _ in mapping.value:
        if isinstance(key, yaml.ScalarNode) and key.tag != _TAG + "merge":
            line = key.start_mark.line + 1
            if key.value in lines:
                message = f"This key is given twice, on lines {lines[key.value]} and {line}. Keep one."
                raise BadInput.at(key.value, message)
            lines[key.value] = line


def read_yaml(text: str | bytes, field: str = "") -> Any:
    _refuse_large(text)
    try:
        document = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        place = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        hint = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
        if mark and "\xa0" in (mark.buffer or ""):
            hint += " It holds a no-break space, as text from a web page may. Use plain spaces."
        raise BadInput.at(field, f"This is not valid YAML{place}: {error.problem}.{hint}") from None
    except yaml.reader.ReaderError as error:
        raise BadInput.at(field, f"This is not UTF-8 text: {error.reason}, at position {error.position}.") from None
    except (ValueError, LookupError, AttributeError) as error:  # a value that does not fit its explicit tag
        raise BadInput.at(field, f"This is not valid YAML: {shorten(error, 120)}.") from None
    require_storable(document, field)
    return document


def read_json(text: bytes) -> Any:
    _refuse_large(text)
    try:
        document = json.loads(text, object_pairs_hook=_mapping_without_repeated_keys)
    except RecursionError:
        raise BadInput.at("", _TOO_DEEP) from None
    except ValueError as error:
        raise BadInput.at("", f"This is not valid JSON: {error}.") from None
    require_storable(document)
    return document


def write_yaml(document: Any, one_line: bool = False) -> str:
    text = yaml.dump(
        document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=one_line, width=MAX_BYTES
    )
    return text.removesuffix("...\n").strip() if one_line else text


def require_storable(document: Any, field: str = "") -> None:
    """Refuses what is past the limits, or would not come back unchanged from JSON and a database."""
    pending = [(field, document, 1)]
    for count, (path, value, depth) in enumerate(pending):
        if depth > MAX_DEPTH or count >= MAX_VALUES:
            raise BadInput.at("", _TOO_DEEP if depth > MAX_DEPTH else _TOO_MANY)
        if isinstance(value, dict):
            for key, item in value.items():
                if not isinstance(key, str):
                    raise BadInput.at(path, f"The key {shorten(key)} must be text. Put it in quotes.")
                _refuse_unstorable_text(key, path)
                pending.append((f"{path}.{key}" if path else key, item, depth + 1))
        elif isinstance(value, list):
            pending.extend((path, item, depth + 1) for item in value)
        elif isinstance(value, str):
            _refuse_unstorable_text(value, path)
        elif isinstance(value, float) and not math.isfinite(value):
            raise BadInput.at(path, f"Must be a finite number, not {value}.")
        elif callable(value):
            raise BadInput.at(
                path,
                "A spec cannot hold a function or a class. Write a schedule as text, such as cos_1e-3, "
                "and a class by its name. The classes of triga.sb3 take both as they are.",
            )
        elif not isinstance(value, int | float | None):
            raise BadInput.at(path, f"Must be a number, text, a list or a mapping, not {shorten(value)}.")


def with_overrides(document: Any, overrides: Iterable[str]) -> Any:
    """Returns the document after applying each `a.b=value`, where the value is YAML."""
    for override in overrides:
        path, equals, text = (part.strip() for part in override.partition("="))
        if not equals or "" in path.split(".") or path.count(".") >= MAX_DEPTH:
            raise BadInput.at("--set", f"{shorten(override)} must look like hyperparameters.gamma=0.98.")
        document = with_value(document, path, read_yaml(text, path))
    return document


def with_value(document: Any, path: str, value: Any) -> dict[str, Any]:
    """Returns a copy with `value` at the dotted path. Other uses of an aliased mapping stay unchanged."""
    key, _, rest = path.partition(".")
    if not isinstance(document, dict | None):
        raise BadInput.at(path, f"Cannot be set inside {shorten(document)}, which is not a mapping.")
    mapping = document or {}
    return {**mapping, key: with_value(mapping.get(key), rest, value) if rest else value}


def _refuse_large(text: str | bytes) -> None:
    if len(text) > MAX_BYTES:
        raise BadInput.at("", f"The spec is larger than {MAX_BYTES // 1024} KB.")


def _refuse_unstorable_text(text: str, path: str) -> None:
    if re.search("[\0\ud800-\udfff]", text):
        raise BadInput.at(path, f"{shorten(text)} holds a NUL or a broken character.")


def _mapping_without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise BadInput.at(shorten(key).strip("'"), "This key is given twice. Keep one.")
        mapping[key] = value
    return mapping

"""The launch form, made from the spec's schema. Its values are the text that was typed, read as YAML."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from triga.core.documents import read_yaml, with_value, write_yaml
from triga.core.errors import BadInput, Problem
from triga.core.spec import EvaluationSettings, ResourceSettings, Spec
from triga.kernels.algorithms.registry import BUILT_IN_ALGORITHMS
from triga.webapp.pool import selectors

_NOT_SHOWN = ("version", "hyperparameters", "evaluation", "resources")
_DEVICE_FIELDS = ("placement", "objective", "backend", "native_env", "together", "env_processes")
_ROLES = {
    "actor": "A device, [labels], or such as {device: lab2/cpu, count: 4, backend: opencl}. Blank leaves it open.",
    "replay": "Off-policy. {count: 2} or {across: [lab1/cpu, lab2/cpu]} shards it.",
    "sum_tree": "With prioritized_replay, it may sit apart from the replay's rows.",
    "learner": "{across: [lab1/gpu0, lab1/gpu1]} splits each batch over several devices.",
    "evaluator": "Give a device, or auto, and training goes on while it evaluates.",
}
_SETTINGS = "hyperparameters."
_SET_ASIDE = "set_aside."
_CHOSEN = "chosen."  # marks a choice that was made for another algorithm, and happens to be this one's default
_SELDOM_SET = (
    "action_masks",
    "features_extractor",
    "precision",
    "prioritized_replay",
    "stats_window_size",
)  # shown last
_PLAIN_TEXT = ("name", "env")


@dataclass
class LaunchField:
    path: str
    schema: Mapping[str, Any]
    value: str = ""
    choices: dict[str, str] = field(default_factory=dict)
    problem: str = ""
    note: str = ""

    @property
    def options(self) -> list[tuple[str, str]]:
        """A template would take a choice named "items" for the method."""
        return list(self.choices.items())

    @property
    def label(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def default(self) -> str:
        default = self.schema.get("default")
        return "" if default in (None, "") else self.text_of(default)

    def text_of(self, value: Any) -> str:
        return str(value) if self.path in _PLAIN_TEXT else write_yaml(value, one_line=True)

    def parsed(self) -> Any:
        if self.path in _PLAIN_TEXT:
            return self.value
        # Brackets may be left out: 1, 2, 3 or max_episode_steps: 200.
        opening, closing = {"array": ("[", "]"), "object": ("{", "}")}.get(str(self.schema.get("type")), ("", ""))
        return read_yaml(
            self.value if self.value.startswith((opening, "{")) else opening + self.value + closing, self.path
        )


class LaunchForm:
    def __init__(self, algorithm: Any) -> None:
        schemas = algorithm_schemas()
        self.algorithm = algorithm = (
            str(algorithm).lower() if str(algorithm).lower() in schemas else next(iter(schemas))
        )
        top = [field for field in _fields(Spec.model_json_schema()) if field.path not in _NOT_SHOWN]
        self.groups = {
            "Experiment": [field for field in top if field.path not in _DEVICE_FIELDS],
            "Device": [field for path in _DEVICE_FIELDS for field in top if field.path == path],
            "Roles": [LaunchField(f"placement.{role}", {"description": text}) for role, text in _ROLES.items()],
            "Resources": list(_fields(ResourceSettings.model_json_schema(), "resources.")),
            "Evaluation": list(_fields(EvaluationSettings.model_json_schema(), "evaluation.")),
            "Hyperparameters": sorted(
                _fields(schemas[algorithm], _SETTINGS), key=lambda it: it.label.startswith(_SELDOM_SET)
            ),
        }
        self.fields = {field.path: field for group in self.groups.values() for field in group}
        self._own_paths = set(self.fields)
        self.set_aside: dict[str, str] = {}  # what was typed for another algorithm, by its name and the path
        self.fields["algorithm"].choices = {name: name for name in schemas}
        self.fields["placement"].choices = _placements(self.fields["placement"])
        self.pins = list(self.fields["placement"].choices)[2:]

    @classmethod
    def from_post(cls, typed: Mapping[str, Any]) -> "LaunchForm":
        """After a change of algorithm, what was typed stays, even where the new one has no such setting.

        A setting that has another meaning in the new algorithm is set aside, and comes back with the old one.
        """
        form, shown = cls(typed.get("algorithm")), cls(typed.get("shown", typed.get("algorithm")))
        for path in typed:
            text, entry = typed[path].strip(), shown.fields.get(path)
            is_default_choice = entry is not None and bool(entry.choices) and text == entry.default
            if not text or (is_default_choice and _CHOSEN + path not in typed):
                continue
            if path.startswith(_SET_ASIDE):
                form._take_set_aside(path.removeprefix(_SET_ASIDE), text)
            elif entry and path in form.fields and shown._meaning(path) != form._meaning(path):
                form.set_aside[f"{shown.algorithm}.{path}"] = text
            else:
                if path.startswith(_SETTINGS):
                    form._make_room(path)
                if path in form.fields:
                    form._set(form.fields[path], text)
        for key, text in form.set_aside.items():
            algorithm, _, path = key.partition(".")
            if path in form.fields:
                form.fields[path].note = f"Your {text} for {algorithm} is set aside: this means something else there."
        return form

    def _take_set_aside(self, key: str, text: str) -> None:
        algorithm, _, path = key.partition(".")
        if path in self.fields and LaunchForm(algorithm)._meaning(path) == self._meaning(path):
            self._set(self.fields[path], self.fields[path].value or text)
        else:
            self.set_aside[key] = text

    def _meaning(self, path: str) -> str:
        """Tells apart the settings that share a name, as they do in Stable-Baselines3."""
        if path == f"{_SETTINGS}n_steps":
            return "n-step return" if f"{_SETTINGS}buffer_size" in self._own_paths else "rollout length"
        if path == f"{_SETTINGS}target_update_interval":
            return "environment steps" if f"{_SETTINGS}exploration_fraction" in self._own_paths else "updates"
        return path

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> "LaunchForm":
        """For a valid spec. A value that equals its default is left blank."""
        form = cls(document.get("algorithm"))
        for name in document.get("hyperparameters") or {}:
            form._make_room(_SETTINGS + name)
        for path, entry in form.fields.items():
            value: Any = document
            for key in path.split("."):
                value = value.get(key) if isinstance(value, Mapping) else None
            if path == "placement" and isinstance(value, Mapping) and value.keys() <= _ROLES.keys():
                continue
            if value is not None and value != entry.schema.get("default"):
                form._set(entry, entry.text_of(value))
        return form

    def document(self) -> dict[str, Any]:
        document: dict[str, Any] = {}
        problems: list[Problem] = []
        for entry in self.fields.values():
            try:
                if entry.value and entry.label in _ROLES and self.fields["placement"].value not in ("", "auto"):
                    raise BadInput.at("", "placement is for every role. Set it to auto, or clear this.")
                if entry.value and entry.value != entry.default:
                    document = with_value(document, entry.path, entry.parsed())
            except BadInput as error:
                problems.append(Problem(entry.path, error.problems[0].message))
        if problems:
            raise BadInput(*problems)
        return document

    def mark(self, problems: tuple[Problem, ...]) -> None:
        for problem in problems:
            for path, entry in self.fields.items():
                is_a_roles = path == "placement" and problem.field != path and problem.field in self.fields
                if (problem.field == path or problem.field.startswith(f"{path}.")) and not is_a_roles:
                    entry.problem = problem.message

    def _make_room(self, path: str) -> None:
        if path not in self.fields:
            self.fields[path] = LaunchField(path, {"description": f"{self.algorithm} has no such setting. Clear it."})
            self.groups["Hyperparameters"].append(self.fields[path])

    def _set(self, entry: LaunchField, text: str) -> None:
        entry.value = text
        if text and entry.choices:
            entry.choices.setdefault(text, text)


def algorithm_schemas() -> dict[str, Any]:
    return _built_in_schemas() | selectors.plugin_schemas()


@cache
def _built_in_schemas() -> dict[str, Any]:
    return {name: settings.model_json_schema() for name, settings in BUILT_IN_ALGORITHMS.items()}


def _fields(schema: Mapping[str, Any], prefix: str = "") -> Iterator[LaunchField]:
    for name, details in schema["properties"].items():
        entry = LaunchField(prefix + name, details)
        options = [False, True] if details.get("type") == "boolean" else details.get("enum", [])
        entry.choices = {entry.text_of(option): entry.text_of(option) for option in options}
        yield entry


def _placements(entry: LaunchField) -> dict[str, str]:
    pool = [device for host in selectors.read_hosts() for device in (host.cpu, *host.accelerators)]
    choices = {"auto": "auto", "fused": "fused"}
    for device in pool:
        choices[entry.text_of(device.name)] = f"{device.name} ({device.unavailable_reason or 'online'})"
    for label in sorted({label for device in pool for label in device.labels}):
        choices[entry.text_of([label])] = f"any labelled {label}"
    return choices

"""The launch form, made from the spec's schema. Its values are the text that was typed, read as YAML."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from triga.core.curriculum_settings import CurriculumSettings
from triga.core.documents import read_yaml, with_value, write_yaml
from triga.core.errors import BadInput, Problem
from triga.core.spec import EvaluationSettings, ResourceSettings, Spec
from triga.core.stop_settings import StopSettings
from triga.kernels.algorithms.registry import BUILT_IN_ALGORITHMS
from triga.webapp.pool import selectors

_HIDDEN_FIELDS = ("version", "hyperparameters", "evaluation", "stop", "curriculum", "resources")
_DEVICE_FIELDS = ("placement", "objective", "backend", "native_env", "together", "env_processes")
_PLAIN_TEXT_FIELDS = ("name", "env")
_SHOWN_LAST = (
    "action_masks",
    "features_extractor",
    "precision",
    "prioritized_replay",
    "replay_buffer",
    "stats_window_size",
)
_ROLE_HELP = {
    "actor": "A device, [labels], or such as {device: lab2/cpu, count: 4, backend: opencl}. Blank leaves it open.",
    "replay": "Off-policy. {count: 2} or {across: [lab1/cpu, lab2/cpu]} shards it.",
    "sum_tree": "With prioritized_replay, it may be on another device than the replay's transitions.",
    "learner": "{across: [lab1/gpu0, lab1/gpu1]} splits each batch over several devices.",
    "evaluator": "Give a device, or auto, and training goes on while it evaluates.",
}
_BRACKETS = {"array": ("[", "]"), "object": ("{", "}")}

# These are prefixes of the inputs' names.
_HYPERPARAMETER = "hyperparameters."
_SET_ASIDE = "set_aside."
_CHOSEN = "chosen."  # Marks a choice that was made for another algorithm, and happens to be this one's default.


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
        """A template cannot use `choices.items`, since it would find a choice named "items" first."""
        return list(self.choices.items())

    @property
    def label(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def default(self) -> str:
        default = self.schema.get("default")
        return "" if default in (None, "") else self.format(default)

    def format(self, value: Any) -> str:
        return str(value) if self.path in _PLAIN_TEXT_FIELDS else write_yaml(value, one_line=True)

    def set_text(self, text: str) -> None:
        self.value = text
        if text and self.choices:
            self.choices.setdefault(text, text)

    def parse(self) -> Any:
        if self.path in _PLAIN_TEXT_FIELDS:
            return self.value
        # Brackets may be left out, as in `1, 2, 3` or `max_episode_steps: 200`.
        opening, closing = _BRACKETS.get(str(self.schema.get("type")), ("", ""))
        text = self.value if self.value.startswith((opening, "{")) else opening + self.value + closing
        return read_yaml(text, self.path)


class LaunchForm:
    def __init__(self, algorithm: Any) -> None:
        schemas = algorithm_schemas()
        name = str(algorithm).lower()
        self.algorithm = name if name in schemas else next(iter(schemas))
        spec_fields = [entry for entry in _fields_of(Spec.model_json_schema()) if entry.path not in _HIDDEN_FIELDS]
        hyperparameters = _fields_of(schemas[self.algorithm], _HYPERPARAMETER)
        self.groups = {
            "Experiment": [entry for entry in spec_fields if entry.path not in _DEVICE_FIELDS],
            "Device": [entry for path in _DEVICE_FIELDS for entry in spec_fields if entry.path == path],
            "Roles": [LaunchField(f"placement.{role}", {"description": text}) for role, text in _ROLE_HELP.items()],
            "Resources": list(_fields_of(ResourceSettings.model_json_schema(), "resources.")),
            "Evaluation": list(_fields_of(EvaluationSettings.model_json_schema(), "evaluation.")),
            "Stopping early": list(_fields_of(StopSettings.model_json_schema(), "stop.")),
            "Curriculum": list(_fields_of(CurriculumSettings.model_json_schema(), "curriculum.")),
            "Hyperparameters": sorted(hyperparameters, key=lambda entry: entry.label.startswith(_SHOWN_LAST)),
        }
        self.fields = {entry.path: entry for group in self.groups.values() for entry in group}
        self._schema_paths = set(self.fields)
        self.set_aside: dict[str, str] = {}  # Holds what was typed for another algorithm, by "algorithm.path".
        self.fields["algorithm"].choices = {name: name for name in schemas}
        pins = _pin_choices(self.fields["placement"])
        self.fields["placement"].choices = {"auto": "auto", "fused": "fused", **pins}
        self.pins = list(pins)

    @classmethod
    def from_post(cls, posted: Mapping[str, Any]) -> "LaunchForm":
        """After a change of algorithm, what was typed stays, even where the new one has no such setting.

        A setting that has another meaning in the new algorithm is set aside, and comes back with the old one.
        """
        form = cls(posted.get("algorithm"))
        shown_form = cls(posted.get("shown", posted.get("algorithm")))
        for path in posted:
            text, shown_field = posted[path].strip(), shown_form.fields.get(path)
            is_default_choice = shown_field is not None and bool(shown_field.choices) and text == shown_field.default
            if not text or (is_default_choice and _CHOSEN + path not in posted):
                continue
            if path.startswith(_SET_ASIDE):
                form._restore_or_keep_aside(path.removeprefix(_SET_ASIDE), text)
            elif shown_field and path in form.fields and shown_form._meaning(path) != form._meaning(path):
                form.set_aside[f"{shown_form.algorithm}.{path}"] = text
            else:
                if path.startswith(_HYPERPARAMETER):
                    form._add_field_if_unknown(path)
                if path in form.fields:
                    form.fields[path].set_text(text)
        for key, text in form.set_aside.items():
            algorithm, _, path = key.partition(".")
            if path in form.fields:
                form.fields[path].note = f"Your {text} for {algorithm} is set aside: this means something else there."
        return form

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> "LaunchForm":
        """Shows a valid spec. A value that equals its default is left blank."""
        form = cls(document.get("algorithm"))
        for name in document.get("hyperparameters") or {}:
            form._add_field_if_unknown(_HYPERPARAMETER + name)
        for path, entry in form.fields.items():
            value: Any = document
            for key in path.split("."):
                value = value.get(key) if isinstance(value, Mapping) else None
            if path == "placement" and isinstance(value, Mapping) and value.keys() <= _ROLE_HELP.keys():
                continue  # The roles' own fields show it.
            if value is not None and value != entry.schema.get("default"):
                entry.set_text(entry.format(value))
        return form

    def document(self) -> dict[str, Any]:
        document: dict[str, Any] = {}
        problems: list[Problem] = []
        places_all_roles = self.fields["placement"].value not in ("", "auto")
        for entry in self.fields.values():
            if entry.value and entry.label in _ROLE_HELP and places_all_roles:
                problems.append(Problem(entry.path, "placement is for every role. Set it to auto, or clear this."))
            elif entry.value and entry.value != entry.default:
                try:
                    document = with_value(document, entry.path, entry.parse())
                except BadInput as error:
                    problems.append(Problem(entry.path, error.problems[0].message))
        if problems:
            raise BadInput(*problems)
        return document

    def show_problems(self, problems: tuple[Problem, ...]) -> None:
        for problem in problems:
            for path, entry in self.fields.items():
                belongs_to_role = path == "placement" and problem.field != path and problem.field in self.fields
                if (problem.field == path or problem.field.startswith(f"{path}.")) and not belongs_to_role:
                    entry.problem = problem.message

    def _restore_or_keep_aside(self, key: str, text: str) -> None:
        algorithm, _, path = key.partition(".")
        if path in self.fields and LaunchForm(algorithm)._meaning(path) == self._meaning(path):
            self.fields[path].set_text(self.fields[path].value or text)
        else:
            self.set_aside[key] = text

    def _meaning(self, path: str) -> str:
        """Tells apart the settings that share a name, as they do in Stable-Baselines3."""
        if path == f"{_HYPERPARAMETER}n_steps":
            return "n-step return" if f"{_HYPERPARAMETER}buffer_size" in self._schema_paths else "rollout length"
        if path == f"{_HYPERPARAMETER}target_update_interval":
            return "environment steps" if f"{_HYPERPARAMETER}exploration_fraction" in self._schema_paths else "updates"
        return path

    def _add_field_if_unknown(self, path: str) -> None:
        if path not in self.fields:
            self.fields[path] = LaunchField(path, {"description": f"{self.algorithm} has no such setting. Clear it."})
            self.groups["Hyperparameters"].append(self.fields[path])


def algorithm_schemas() -> dict[str, Any]:
    return _built_in_schemas() | selectors.plugin_schemas()


@cache
def _built_in_schemas() -> dict[str, Any]:
    return {name: algorithm.settings.model_json_schema() for name, algorithm in BUILT_IN_ALGORITHMS.items()}


def _fields_of(schema: Mapping[str, Any], prefix: str = "") -> Iterator[LaunchField]:
    for name, field_schema in schema["properties"].items():
        entry = LaunchField(prefix + name, field_schema)
        options = [False, True] if field_schema.get("type") == "boolean" else field_schema.get("enum", [])
        entry.choices = {entry.format(option): entry.format(option) for option in options}
        yield entry


def _pin_choices(entry: LaunchField) -> dict[str, str]:
    devices = [device for host in selectors.read_hosts() for device in host.devices]
    choices = {
        entry.format(device.name): f"{device.name} ({device.unavailable_reason or 'online'})" for device in devices
    }
    for label in sorted({label for device in devices for label in device.labels}):
        choices[entry.format([label])] = f"any labelled {label}"
    return choices

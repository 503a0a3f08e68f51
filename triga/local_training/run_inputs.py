"""Records in inputs.json what a seed was trained from, and compares that with another command's inputs."""

from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from triga.core import checkpoints, documents, files
from triga.core.errors import BadInput
from triga.core.protocol import Digest, Message
from triga.core.spec import Spec, with_current_defaults
from triga.core.stages import RunStage, TrainingSegment
from triga.core.stop_settings import StopSettings

FILE = "inputs.json"
_LEARNING_SETTINGS = ("env", "env_kwargs", "wrappers", "algorithm", "init_from", "curriculum")


class SeedInputs(Message):
    format: Literal[1] = 1
    spec: dict[str, Any]  # It is resolved, and has the steps of the current stage.
    module_digest: Digest | None = None  # This identifies the --env-module that registers the environment.
    is_code_recorded: bool = True  # `triga.train` records none, and release 0.1.0 did not either.
    starting_weights_digest: Digest | None = None
    stages: list[RunStage] = []
    segments: list[TrainingSegment] = []

    @classmethod
    def from_spec(cls, spec: Spec, module_digest: str | None, is_code_recorded: bool = True) -> "SeedInputs":
        document = spec.model_dump(mode="json", exclude={"seeds"})
        return cls(spec=document, module_digest=module_digest, is_code_recorded=is_code_recorded)

    @property
    def steps(self) -> int:
        return int(self.spec["steps"])


def read(seed_folder: Path, field: str) -> SeedInputs | None:
    """A folder of release 0.1.0 has no such file, but its policies and checkpoints hold their spec."""
    path = seed_folder / FILE
    if path.exists():
        try:
            return SeedInputs.model_validate_json(path.read_bytes())
        except ValidationError:
            raise BadInput.at(field, f"{path} is damaged, or comes from a newer Triga.") from None
    for weights in (*checkpoints.checkpoints_in(seed_folder), *seed_folder.glob("*.safetensors")):
        try:
            return SeedInputs(spec=checkpoints.load(weights).metadata["spec"], is_code_recorded=False)
        except checkpoints.DamagedCheckpoint:
            continue  # Resuming will report the damage.
    return None


def write(seed_folder: Path, inputs: SeedInputs) -> None:
    files.write_text(seed_folder / FILE, inputs.model_dump_json(indent=2) + "\n")


def differences(recorded: SeedInputs, given: SeedInputs) -> dict[str, str]:
    """Describes, by name, each changed input that affects what is learnt or how it is scored."""
    before, now = _compared_settings(with_current_defaults(recorded.spec)), _compared_settings(given.spec)
    if before["algorithm"] != now["algorithm"]:
        before = {name: value for name, value in before.items() if not name.startswith("hyperparameters.")}
    changes = {
        name: f"It was {_format_value(before[name])}, and is now {_format_value(now[name])}."
        for name in before
        if name in now and before[name] != now[name]
    }
    if recorded.is_code_recorded and given.is_code_recorded and recorded.module_digest != given.module_digest:
        if not given.module_digest:
            changes["--env-module"] = "The environment came from such a module, and now none registers it."
        else:
            changes["--env-module"] = "The environment's code has changed."
    return changes


def _compared_settings(spec: dict[str, Any]) -> dict[str, Any]:
    settings = {name: spec.get(name) for name in _LEARNING_SETTINGS}
    settings["evaluation.env_kwargs"] = spec.get("evaluation", {}).get("env_kwargs", {})
    stop = StopSettings.model_validate(spec.get("stop") or {})
    settings |= {f"stop.{name}": value for name, value in stop}
    return settings | {f"hyperparameters.{name}": value for name, value in spec.get("hyperparameters", {}).items()}


def _format_value(value: Any) -> str:
    return "unset" if value is None else documents.write_yaml(value, one_line=True)

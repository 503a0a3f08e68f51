"""Loads the policy that a user names: a Triga policy, a checkpoint, a run's folder, or a Stable-Baselines3 model."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from triga.core import checkpoints
from triga.core.checkpoints import Checkpoint, DamagedCheckpoint
from triga.core.errors import BadInput, Problem

if TYPE_CHECKING:
    from triga.interop.sb3.model_files import VecNormalizeChoice

UNKNOWN_ENV = "unknown"  # A Stable-Baselines3 model does not name its environment, and a spec must.
ORIGIN = "stable_baselines3"  # the key of a converted model's metadata that says where it is from


def find_model(path: Path) -> Path | None:
    """Returns the zip file that the path names, if any. As in Stable-Baselines3, the suffix may be left out."""
    if not path.exists():
        with_suffix = Path(f"{path}.zip")
        return path if path.suffix == ".zip" else with_suffix if with_suffix.is_file() else None
    if not path.is_file():
        return None
    try:
        with path.open("rb") as file:
            return path if path.suffix == ".zip" or file.read(4) == b"PK\x03\x04" else None
    except OSError:
        return None


def load(
    path: Path,
    field: str,
    vec_normalize: "VecNormalizeChoice" = None,
    details: Mapping[str, Any] = {},
    seed: int | None = None,
) -> Checkpoint:
    """`details` complete the spec of a Stable-Baselines3 model. `seed` chooses among the runs of a folder."""
    if model := find_model(path):
        from triga.interop.sb3 import importing, model_files  # A run that needs none of this starts sooner.

        try:
            return importing.convert(model_files.from_path(model, vec_normalize), details)
        except BadInput as error:
            raise BadInput(*(Problem(field, str(problem)) for problem in error.problems)) from None
    if vec_normalize is not None:
        raise BadInput.at(
            "vec_normalize", "This is for a Stable-Baselines3 model. A Triga policy holds its normaliser."
        )
    try:
        return checkpoints.load(checkpoints.find_weights(path, field, seed))
    except DamagedCheckpoint as damage:
        raise BadInput.at(field, str(damage)) from None


def is_converted(policy: Checkpoint) -> bool:
    return ORIGIN in policy.metadata


def notes_of(policy: Checkpoint) -> list[str]:
    """Returns what a user should know about how a model was converted. A policy that Triga trained has no notes."""
    return list(policy.metadata[ORIGIN]["notes"]) if is_converted(policy) else []

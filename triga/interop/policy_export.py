"""Writes a policy in each format that `triga export` and the run's page offer."""

import tempfile
from pathlib import Path
from typing import Literal, NamedTuple

from triga.core import checkpoints
from triga.core.checkpoints import Checkpoint
from triga.kernels import networks

PolicyFormat = Literal["safetensors", "onnx", "sb3", "c"]
SUFFIXES: dict[str, str] = {"safetensors": ".safetensors", "onnx": ".onnx", "sb3": ".zip", "c": ".h"}
VEC_NORMALIZE_SUFFIX = "_vecnormalize.pkl"  # It follows the stem of the model's name.
_TRAINING_STATE = (*networks.COPIES[1:], networks.STEPS, "optimiser_state", "replay", "episodes")


class ExportedPolicy(NamedTuple):
    content: bytes
    vec_normalize: bytes | None = None  # the second file of a Stable-Baselines3 model that has a normaliser
    notes: tuple[str, ...] = ()  # what a user must know to use it


def export(policy: Checkpoint, file_format: PolicyFormat) -> ExportedPolicy:
    """Raises BadInput if the format cannot hold the policy. Each exporter is imported here, as some load slowly."""
    if file_format == "onnx":
        from triga.interop.onnx_export import to_onnx

        return ExportedPolicy(to_onnx(policy))
    if file_format == "c":
        from triga.interop.c_export import to_c

        return ExportedPolicy(to_c(policy))
    if file_format == "sb3":
        from triga.interop.sb3.exporting import to_sb3

        model, vec_normalize, notes = to_sb3(policy)
        return ExportedPolicy(model, vec_normalize, tuple(notes))
    return ExportedPolicy(to_safetensors(policy))


def to_safetensors(policy: Checkpoint) -> bytes:
    """Leaves out what a checkpoint has only for resuming."""
    arrays = {name: array for name, array in policy.arrays.items() if name.split(".")[0] not in _TRAINING_STATE}
    metadata = {key: value for key, value in policy.metadata.items() if key not in ("progress", "segments")}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, checkpoints.POLICY)
        checkpoints.save(path, Checkpoint(arrays, metadata))
        return path.read_bytes()

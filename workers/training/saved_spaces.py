"""Reads the spaces that a checkpoint or policy was trained with, before the environment is opened."""

import json
from collections.abc import Iterable
from pathlib import Path

from safetensors import SafetensorError, safe_open

from triga.core import checkpoints
from triga.core.errors import BadInput
from triga.core.spaces import Spaces
from triga.interop import policy_files


def read_first(paths: Iterable[Path]) -> Spaces | None:
    """The spaces in the first readable header. A damaged file is reported later, when the weights are loaded."""
    for path in paths:
        try:
            with safe_open(path, framework="numpy") as file:
                return Spaces(**json.loads(file.metadata()["triga"])["spaces"])
        except (SafetensorError, OSError, KeyError, TypeError, ValueError):
            continue
    return None


def read_init_from(path: Path, seed: int) -> Spaces | None:
    if policy_files.find_model(path):
        return Spaces(**policy_files.load(path, "init_from").metadata["spaces"])
    try:
        return read_first([checkpoints.find_weights(path, "init_from", seed)])
    except checkpoints.DamagedCheckpoint as error:
        raise BadInput.at("init_from", str(error)) from None

"""Checkpoints and policies. Each is one safetensors file with JSON in its header, so one rename commits it.

A checkpoint may also list segments: files of the same kind with the older transitions of a large replay.
"""

import json
import os
import re
import secrets
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from triga.core.errors import BadInput
from triga.core.files import atomic_write
from triga.kernels.interfaces import StateDict

FORMAT = 2
CHECKPOINTS_KEPT = 2
POLICY, BEST = "policy.safetensors", "best.safetensors"
FILE_NAME = re.compile(r"(policy|best|(checkpoint|policy)-\d{13})\.safetensors")
CRITIC_ONLY = "critic_only"  # the key of the metadata that lists the parts which only the critics see
ACTOR_GRAPH = "actor_graph"  # a key in the metadata of a plug-in's policy, and the prefix of that graph's arrays
SEGMENT_PREFIX = "replay-"
SEGMENT_NAME = re.compile(SEGMENT_PREFIX + r"\d{13}-[0-9a-f]{16}\.safetensors")
MAX_HEADER_BYTES = 10**8  # safetensors neither writes nor reads a longer header.


class DamagedCheckpoint(Exception):
    pass


class Checkpoint(NamedTuple):
    """The contents of a checkpoint, a policy or a replay segment."""

    arrays: StateDict
    metadata: dict[str, Any]


class ReplaySegment(NamedTuple):
    """A file with the transitions of a replay whose numbers are from `first` up to `end`."""

    name: str
    first: int
    end: int


def checkpoint_name(step: int) -> str:
    return f"checkpoint-{step:013}.safetensors"


def policy_name(step: int) -> str:
    """Names an intermediate policy, such as one that is kept for a video."""
    return f"policy-{step:013}.safetensors"


def checkpoints_in(folder: Path) -> list[Path]:
    """Returns the checkpoints, newest first."""
    return sorted((path for path in folder.glob("checkpoint-*") if FILE_NAME.fullmatch(path.name)), reverse=True)


def local_weights_path(init_from: int | str) -> Path:
    """Returns the file or folder that a spec's `init_from` names, where no server resolves it."""
    if isinstance(init_from, int):
        raise BadInput.at("init_from", "A run's number means something only to a server. Give its folder or file.")
    return Path(os.path.expanduser(init_from))  # noqa: PTH111 - pathlib's raises for an unknown user


def find_weights(path: Path, field: str, seed: int | None = None) -> Path:
    """Returns `path` if it is a file, or else the newest weights in a run's folder or in an experiment's seed."""
    if path.is_file():
        return path
    folder = _find_seed_folder(path, field, seed)
    policy, saved = folder / POLICY, checkpoints_in(folder)
    # A run that was resumed after it had finished has checkpoints past its policy.
    if policy.is_file() and (not saved or saved[0].name <= checkpoint_name(load(policy).metadata["step"])):
        return policy
    if not saved:
        raise BadInput.at(field, f"There is no policy or checkpoint at {folder}.")
    return saved[0]


def _find_seed_folder(path: Path, field: str, seed: int | None) -> Path:
    folders = sorted(path.glob("seed-*"))
    if len(folders) <= 1:
        return folders[0] if folders else path
    if path / f"seed-{seed}" not in folders:
        names = ", ".join(folder.name for folder in folders)
        raise BadInput.at(field, f"{path} holds several runs. Name one: {names}.")
    return path / f"seed-{seed}"


def save(path: Path, checkpoint: Checkpoint) -> None:
    arrays = {name: np.asarray(array, order="C") for name, array in checkpoint.arrays.items()}
    metadata_json = json.dumps({"format": FORMAT, **checkpoint.metadata}, allow_nan=False)
    with atomic_write(path) as temporary:
        try:
            save_file(arrays, temporary, metadata={"triga": metadata_json, "crc32": _checksum(arrays, metadata_json)})
        except SafetensorError as error:
            if match := re.search(r"\(os error (\d+)\)", str(error)):  # safetensors gives the errno only as text.
                errno = int(match[1])
                raise OSError(errno, os.strerror(errno), str(path)) from None
            raise


def prune(folder: Path, step: int) -> None:
    """Keeps the last two checkpoints up to `step`. A later one is damaged, or the run would have resumed from it."""
    paths = checkpoints_in(folder)
    kept = [path for path in paths if path.name <= checkpoint_name(step)][:CHECKPOINTS_KEPT]
    for path in set(paths) - set(kept):
        path.unlink()
    listed = {name for path in kept for name in segment_names_in(path)}
    for path in folder.glob(f"{SEGMENT_PREFIX}*"):
        if SEGMENT_NAME.fullmatch(path.name) and path.name not in listed:
            path.unlink()


def discard_policies_after(folder: Path, step: int) -> None:
    for path in folder.glob("policy-*"):
        if FILE_NAME.fullmatch(path.name) and path.name > policy_name(step):
            path.unlink()


def save_segment(folder: Path, numbers: range, arrays: StateDict) -> ReplaySegment:
    """Each name is unique, because a run that restarts from an earlier checkpoint reuses these numbers."""
    name = f"{SEGMENT_PREFIX}{numbers.start:013}-{secrets.token_hex(8)}.safetensors"
    segment = ReplaySegment(name, numbers.start, numbers.stop)
    save(folder / name, Checkpoint(arrays, {"segment": segment}))
    return segment


def load_segment(folder: Path, segment: ReplaySegment) -> StateDict:
    arrays, metadata = _read(folder / segment.name)
    if metadata.get("segment") != list(segment):
        raise DamagedCheckpoint(f"{segment.name} does not hold the transitions that its checkpoint lists.")
    return arrays


def segments_of(metadata: dict[str, Any]) -> list[ReplaySegment]:
    """Returns the replay segments that a checkpoint lists, oldest first."""
    try:
        segments = [ReplaySegment(*entry) for entry in metadata.get("segments", ())]
        if all(SEGMENT_NAME.fullmatch(segment.name) for segment in segments):
            return segments
    except TypeError:
        pass
    raise DamagedCheckpoint("The checkpoint's list of replay segments is not valid.")


def segment_names_in(path: Path) -> list[str]:
    """Reads only the checkpoint's header."""
    with path.open("rb") as file:
        length_bytes = file.read(8)
        header = file.read(min(int.from_bytes(length_bytes, "little"), MAX_HEADER_BYTES))
    return segment_names_in_header(length_bytes + header)


def segment_names_in_header(start: bytes | bytearray) -> list[str]:
    """Takes a checkpoint's first bytes. One with a damaged header cannot be resumed, so it needs no segments."""
    try:
        header = json.loads(start[8 : 8 + int.from_bytes(start[:8], "little")])
        return [segment.name for segment in segments_of(json.loads(header["__metadata__"]["triga"]))]
    except (DamagedCheckpoint, KeyError, ValueError, TypeError, AttributeError, RecursionError):
        return []


def has_training_left(metadata: dict[str, Any], last_step: int) -> bool:
    """Whether a run that resumes from this checkpoint has any training left, and so needs the replay."""
    return bool(metadata["progress"]["step"] < last_step or metadata["progress"]["owed_updates"])


def load(path: Path) -> Checkpoint:
    """Loads a checkpoint or a policy, without its replay segments."""
    checkpoint = _read(path)
    if "segment" in checkpoint.metadata:
        raise DamagedCheckpoint(f"{path.name} holds part of a replay, and no weights. Name a checkpoint or a policy.")
    return checkpoint


def _read(path: Path) -> Checkpoint:
    try:
        with safe_open(path, framework="numpy") as file:
            header = file.metadata() or {}
            if "triga" not in header:
                raise DamagedCheckpoint(f"{path.name} holds weights that Triga did not save.")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        metadata = json.loads(header["triga"])
        version = metadata.pop("format")
        is_newer = version > FORMAT
    except (SafetensorError, OSError, KeyError, ValueError, TypeError, AttributeError) as error:
        if isinstance(error, SafetensorError) and path.suffix not in ("", ".safetensors"):
            raise DamagedCheckpoint(f"{path.name} is not a policy or a checkpoint in safetensors.") from None
        raise DamagedCheckpoint(f"{path.name} cannot be read ({error}).") from None
    if is_newer:
        raise BadInput.at("", f"{path} has format {version}, from a newer Triga. This one reads up to {FORMAT}.")
    if header.get("crc32") != _checksum(arrays, header["triga"]):
        raise DamagedCheckpoint(f"{path.name} does not match its checksum.")
    return Checkpoint(arrays, metadata)


def load_weights(path: Path, field: str) -> Checkpoint:
    """Loads from a file or a folder that a user has named in `field`."""
    try:
        return load(find_weights(path, field))
    except DamagedCheckpoint as damage:
        raise BadInput.at(field, str(damage)) from None


def _checksum(arrays: StateDict, metadata_json: str) -> str:
    checksum = zlib.crc32(metadata_json.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].ravel().view(np.uint8).data, checksum)
    return f"{checksum:08x}"

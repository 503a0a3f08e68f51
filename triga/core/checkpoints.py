"""Checkpoints and policies. Each is one safetensors file with JSON in its header, so one rename commits it.

A checkpoint may also list segments: files of the same kind with the older rows of a large replay.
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
SEGMENT_PREFIX = "replay-"
SEGMENT_NAME = re.compile(SEGMENT_PREFIX + r"\d{13}-[0-9a-f]{16}\.safetensors")
MAX_HEADER_BYTES = 10**8  # safetensors writes and reads none that is longer


class DamagedCheckpoint(Exception):
    pass


class Checkpoint(NamedTuple):
    arrays: StateDict
    metadata: dict[str, Any]


class ReplaySegment(NamedTuple):
    """A file with the rows of a replay whose numbers are from `first` up to `end`."""

    name: str
    first: int
    end: int


def checkpoint_name(step: int) -> str:
    return f"checkpoint-{step:013}.safetensors"


def policy_name(step: int) -> str:
    """Of one from part of the way, which is kept for a video."""
    return f"policy-{step:013}.safetensors"


def checkpoints_in(folder: Path) -> list[Path]:
    """Newest first."""
    return sorted((path for path in folder.glob("checkpoint-*") if FILE_NAME.fullmatch(path.name)), reverse=True)


def find_weights(path: Path, field: str, seed: int | None = None) -> Path:
    """A file, or in a run's folder its newest weights, or in an experiment's folder one seed's."""
    if path.is_file():
        return path
    seeds = sorted(path.glob("seed-*"))
    if len(seeds) > 1 and path / f"seed-{seed}" not in seeds:
        raise BadInput.at(field, f"{path} holds several runs. Name one: {', '.join(each.name for each in seeds)}.")
    folder = path / f"seed-{seed}" if len(seeds) > 1 else seeds[0] if seeds else path
    policy, newest = folder / POLICY, checkpoints_in(folder)[:1]
    # A run that was resumed after it had finished has checkpoints past its policy.
    if policy.is_file() and all(path.name <= checkpoint_name(load(policy).metadata["step"]) for path in newest):
        return policy
    if not newest:
        raise BadInput.at(field, f"There is no policy or checkpoint at {folder}.")
    return newest[0]


def save(path: Path, snapshot: Checkpoint) -> None:
    arrays = {name: np.asarray(array, order="C") for name, array in snapshot.arrays.items()}
    facts = json.dumps({"format": FORMAT, **snapshot.metadata}, allow_nan=False)
    with atomic_write(path) as temporary:
        try:
            save_file(arrays, temporary, metadata={"triga": facts, "crc32": _checksum(arrays, facts)})
        except SafetensorError as error:
            if number := re.search(r"\(os error (\d+)\)", str(error)):  # it gives the system's error only as text
                raise OSError(int(number[1]), os.strerror(int(number[1])), str(path)) from None
            raise


def prune(folder: Path, step: int) -> None:
    """Keep the last two up to `step`. A later one is damaged, or the run would have resumed from it."""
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


def save_segment(folder: Path, numbers: range, block: StateDict) -> ReplaySegment:
    """Its name is unique, because a run that restarts from an earlier checkpoint gives these numbers to other rows."""
    name = f"{SEGMENT_PREFIX}{numbers.start:013}-{secrets.token_hex(8)}.safetensors"
    segment = ReplaySegment(name, numbers.start, numbers.stop)
    save(folder / name, Checkpoint(block, {"segment": segment}))
    return segment


def load_segment(folder: Path, segment: ReplaySegment) -> StateDict:
    block, facts = _read(folder / segment.name)
    if facts.get("segment") != list(segment):
        raise DamagedCheckpoint(f"{segment.name} does not hold the rows that its checkpoint lists.")
    return block


def segments_of(facts: dict[str, Any]) -> list[ReplaySegment]:
    """Those that a checkpoint lists, oldest first."""
    try:
        segments = [ReplaySegment(*entry) for entry in facts.get("segments", ())]
        if all(SEGMENT_NAME.fullmatch(segment.name) for segment in segments):
            return segments
    except TypeError:
        pass
    raise DamagedCheckpoint("The checkpoint's list of replay segments is not valid.")


def segment_names_in(path: Path) -> list[str]:
    """From a checkpoint's header alone."""
    with path.open("rb") as file:
        length = file.read(8)
        return segment_names_in_header(length + file.read(min(int.from_bytes(length, "little"), MAX_HEADER_BYTES)))


def segment_names_in_header(start: bytes | bytearray) -> list[str]:
    """From the first bytes of a checkpoint. One whose header is damaged cannot be resumed, so it needs none."""
    try:
        header = json.loads(start[8 : 8 + int.from_bytes(start[:8], "little")])
        return [segment.name for segment in segments_of(json.loads(header["__metadata__"]["triga"]))]
    except (DamagedCheckpoint, KeyError, ValueError, TypeError, AttributeError, RecursionError):
        return []


def has_training_left(facts: dict[str, Any], last_step: int) -> bool:
    """Whether a run that resumes from this checkpoint has any training left, and so needs the replay."""
    return bool(facts["progress"]["step"] < last_step or facts["progress"]["owed_updates"])


def load(path: Path) -> Checkpoint:
    """A checkpoint or a policy. It reads no segment."""
    snapshot = _read(path)
    if "segment" in snapshot.metadata:
        raise DamagedCheckpoint(f"{path.name} holds rows of a replay, and no weights. Name a checkpoint or a policy.")
    return snapshot


def _read(path: Path) -> Checkpoint:
    try:
        with safe_open(path, framework="numpy") as file:
            if "triga" not in (header := file.metadata() or {}):
                raise DamagedCheckpoint(f"{path.name} holds weights that Triga did not save.")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        facts = json.loads(header["triga"])
        is_newer = (version := facts.pop("format")) > FORMAT
    except (SafetensorError, OSError, KeyError, ValueError, TypeError, AttributeError) as error:
        raise DamagedCheckpoint(f"{path.name} cannot be read ({error}).") from None
    if is_newer:
        raise BadInput.at("", f"{path} has format {version}, from a newer Triga. This one reads up to {FORMAT}.")
    if header.get("crc32") != _checksum(arrays, header["triga"]):
        raise DamagedCheckpoint(f"{path.name} does not match its checksum.")
    return Checkpoint(arrays, facts)


def load_weights(path: Path, field: str) -> Checkpoint:
    """From a file or a folder that a user has named."""
    try:
        return load(find_weights(path, field))
    except DamagedCheckpoint as damage:
        raise BadInput.at(field, str(damage)) from None


def _checksum(arrays: StateDict, facts: str) -> str:
    checksum = zlib.crc32(facts.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].ravel().view(np.uint8).data, checksum)
    return f"{checksum:08x}"

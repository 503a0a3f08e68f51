"""The folder of bitstreams, each with its manifest beside it."""

import hashlib
import json
import os
import re
from functools import lru_cache
from pathlib import Path
from typing import Literal

import platformdirs
from pydantic import BaseModel, Field, PositiveInt, ValidationError

from triga.core import files
from triga.core.board_inventory import MAX_BITSTREAMS, Bitstream
from triga.kernels.fpga.design import Design, Maxima, Service, source_hash
from triga.kernels.fpga.errors import BadBitstream

_MAX_MANIFEST_BYTES = 65_536


class BitstreamManifest(BaseModel, frozen=True):
    format: Literal[1] = 1
    board: str = Field(max_length=200)
    kernels: list[str]
    services: tuple[Service, ...] = Field(min_length=1, max_length=8)
    maxima: dict[Literal["inputs", "outputs", "batch"], PositiveInt] = Field(min_length=3)
    source_hash: str
    compiler: str
    suffix: Literal[".aocx", ".xclbin"]  # the bitstream's file has the manifest's name, with this suffix
    sha256: str

    @property
    def design(self) -> Design:
        return Design(self.services, Maxima(**{str(name): maximum for name, maximum in self.maxima.items()}))


def folder() -> Path:
    return Path(os.environ.get("TRIGA_FPGA_DIR") or platformdirs.user_data_path("triga") / "fpga").absolute()


def name_for(board: str, design: Design) -> str:
    return f"{re.sub(r'[^A-Za-z0-9_]+', '_', board)[:80]}-{'-'.join(design.services)}-{design.identity >> 40:06x}"


def store(board: str, design: Design, binary: bytes, suffix: Literal[".aocx", ".xclbin"], compiler: str) -> Path:
    """The manifest is written last, so that a worker never lists an incomplete bitstream."""
    manifest = BitstreamManifest(
        board=board,
        kernels=design.kernels,
        services=design.services,
        maxima=design.maxima._asdict(),
        source_hash=source_hash(),
        compiler=compiler,
        suffix=suffix,
        sha256=hashlib.sha256(binary).hexdigest(),
    )
    folder().mkdir(parents=True, exist_ok=True)
    name = name_for(board, design)
    for extension, content in ((suffix, binary), (".json", manifest.model_dump_json(indent=2).encode() + b"\n")):
        with files.atomic_write(folder() / f"{name}{extension}") as temporary:
            temporary.write_bytes(content)
            temporary.chmod(0o644)  # a lab builds once, for all of its workers
    return folder() / f"{name}{suffix}"


def list_for_board(board: str) -> tuple[list[Bitstream], list[str]]:
    """Returns the bitstreams that this board could load, and an error for each of the others."""
    usable, errors = [], []
    for path in sorted(folder().glob("[!.]*.json")):
        try:
            design = _verify(path.stem, board).design
            usable.append(Bitstream(name=path.stem[:200], services=design.services, maxima=design.maxima))
        except BadBitstream as error:
            errors.append(f"{path.stem[:200]}: {error}"[:500])
    return usable[:MAX_BITSTREAMS], errors[:MAX_BITSTREAMS]


def read(name: str, board: str) -> tuple[Design, bytes]:
    """Returns a bitstream's design and binary, or raises BadBitstream."""
    manifest = _verify(name, board)
    return manifest.design, (folder() / f"{name}{manifest.suffix}").read_bytes()


def _verify(name: str, board: str) -> BitstreamManifest:
    manifest = _read_manifest(name, board)
    path = folder() / f"{name}{manifest.suffix}"
    try:
        stat = path.stat()
        if _digest(path, stat.st_size, stat.st_ctime_ns) != manifest.sha256:
            raise BadBitstream("It is corrupt: its SHA-256 is not its manifest's.")
    except OSError as error:
        raise BadBitstream(f"Its {manifest.suffix} file cannot be read: {error.strerror}.") from None
    return manifest


@lru_cache(maxsize=4 * MAX_BITSTREAMS)
def _digest(path: Path, size: int, changed_ns: int) -> str:
    """The digest is cached by size and change time, because a worker lists its bitstreams at every heartbeat."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_manifest(name: str, board: str) -> BitstreamManifest:
    try:
        with (folder() / f"{name}.json").open("rb") as file:
            manifest = BitstreamManifest.model_validate(json.loads(file.read(_MAX_MANIFEST_BYTES)))
    except ValidationError as error:
        first = error.errors()[0]
        detail = ": ".join([*map(str, first["loc"]), first["msg"]])
        raise BadBitstream(f"Its manifest is faulty. {detail}.") from None
    except (ValueError, RecursionError) as error:
        raise BadBitstream(f"Its manifest is not valid JSON: {error}.") from None
    except OSError as error:
        raise BadBitstream(f"Its manifest cannot be read: {error.strerror}.") from None
    if manifest.board != board:
        raise BadBitstream(f"It is for the board {manifest.board}.")
    if manifest.source_hash != source_hash():
        raise BadBitstream("It was built from another version's kernels.")
    return manifest

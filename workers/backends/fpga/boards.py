"""Finds FPGA boards and acquires them. A board has one process, and a process loads one bitstream on it."""

import atexit
import contextlib
import hashlib
import os
import socket
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import psutil
from filelock import FileLock, Timeout
from pydantic import BaseModel

from triga.core import files
from triga.core.board_inventory import DEFAULT_REPROGRAM_SECONDS, EMULATOR, BoardInventory
from triga.core.errors import BadInput, shorten
from triga.kernels.fpga.design import BitstreamRequirement
from triga.kernels.fpga.errors import BadBitstream, BoardBusy
from triga.workers.backends.fpga import bitstreams
from triga.workers.backends.interface import find_opencl_device

if TYPE_CHECKING:
    from triga.kernels.fpga.board import FpgaBoard

Vendor = Literal["intel", "amd", "emulator"]
_VENDOR_PLATFORMS: dict[str, Vendor] = {
    "Intel(R) FPGA SDK for OpenCL(TM)": "intel",
    "Xilinx": "amd",
    "Intel(R) FPGA Emulation Platform for OpenCL(TM)": "emulator",
}
_HANDOVER_SECONDS = 3.0  # how long to wait for the board's previous process to exit


class _HeldBoard(NamedTuple):
    lock: FileLock
    bitstream: str
    board: "FpgaBoard | None" = None  # None if programming failed


_HELD: dict[str, _HeldBoard] = {}  # by address, until this process ends


class _BoardRecord(BaseModel):
    """The file that says which bitstream a board has loaded, since OpenCL cannot be asked."""

    format: Literal[1] = 1
    loaded: str = ""
    since: float = 0
    reprogram_seconds: float | None = None


def vendor_of(device: Any) -> Vendor | None:
    """Returns None for a device that is no FPGA."""
    vendor = _VENDOR_PLATFORMS.get(device.platform.name)
    # AMD's runtime lists an emulation as a board, and only this variable tells them apart.
    return None if vendor == "amd" and os.environ.get("XCL_EMULATION_MODE") else vendor


def board_name(device: Any) -> str:
    """Intel names a device like "pac_a10 : Intel PAC Platform (pac_ee00000)", whose first part is the board."""
    return EMULATOR if vendor_of(device) == "emulator" else str(device.name).partition(" : ")[0].strip()


def read_inventory(address: str, board: str) -> BoardInventory:
    """Reads only files, so a worker needs no driver for it."""
    usable, errors = bitstreams.list_for_board(board)
    record = _read_record(address)
    loaded = record.loaded if record.since > psutil.boot_time() else ""
    return BoardInventory(
        board=board,
        bitstreams=tuple(usable),
        problems=tuple(errors),
        loaded=loaded,
        loaded_seconds=max(0, time.time() - record.since) if loaded else 0,
        reprogram_seconds=record.reprogram_seconds or DEFAULT_REPROGRAM_SECONDS,
        is_reprogram_measured=bool(record.reprogram_seconds),
    )


def read_inventory_at(address: str) -> BoardInventory:
    return read_inventory(address, board_name(find_opencl_device(address)))


def acquire(address: str, requirement: BitstreamRequirement) -> "FpgaBoard":
    """Returns the board, programmed. This process keeps it until it exits. Raises BoardError."""
    if address not in _HELD:
        inventory = read_inventory_at(address)
        if reason := inventory.refusal_reason(requirement):
            raise BadBitstream(reason)
        _program(address, inventory, inventory.matching_bitstreams(requirement)[0])
    board = _HELD[address].board
    if not board:
        raise BadBitstream("Programming the board has already failed in this process. Retrying needs a new process.")
    if mismatch := board.design.describe_mismatch(requirement):
        raise BadBitstream(f"The bitstream that this process loaded {mismatch}. Another one needs a new process.")
    return board


def loaded_bitstreams() -> str:
    return ", ".join(held.bitstream for held in _HELD.values())


def _program(address: str, inventory: BoardInventory, name: str) -> None:
    from triga.kernels.fpga.board import FpgaBoard

    def on_hang() -> None:
        _write_record(address, _BoardRecord(reprogram_seconds=previous.reprogram_seconds))
        atexit.register(_exit_immediately)

    timeout = _command_timeout()
    try:
        design, binary = bitstreams.read(name, inventory.board)
        _HELD[address] = _HeldBoard(_lock(address), name)
        previous, began = _read_record(address), time.perf_counter()
        if inventory.loaded != name:
            _write_record(address, _BoardRecord(reprogram_seconds=previous.reprogram_seconds))
        board = FpgaBoard(find_opencl_device(address), binary, design, timeout, on_hang)
    except BadBitstream as error:
        raise BadBitstream(f"{name} cannot be loaded. {error} Build it again with `triga fpga build`.") from error
    programmed = _BoardRecord(loaded=name, since=time.time(), reprogram_seconds=time.perf_counter() - began)
    _write_record(address, previous if inventory.loaded == name else programmed)
    _HELD[address] = _HELD[address]._replace(board=board)


def _command_timeout() -> float:
    text = os.environ.get("TRIGA_FPGA_PATIENCE", "120")
    if not (text.isdecimal() and int(text)):
        raise BadInput.at("TRIGA_FPGA_PATIENCE", f"Must be a whole number of seconds, above 0. It is {shorten(text)}.")
    return int(text)


def _lock(address: str) -> FileLock:
    _state_path(address, "").parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(_state_path(address, ".lock"), thread_local=False)
    try:
        lock.acquire(timeout=_HANDOVER_SECONDS)
    except Timeout:
        raise BoardBusy("Another of Triga's processes holds it, outside this pool.") from None
    return lock


def _exit_immediately() -> None:
    """Skips the driver's shutdown, which would wait for ever for a board that has hung."""
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    os._exit(1)


def _state_path(address: str, suffix: str) -> Path:
    """The name includes the host's, because the hosts of a lab often share one home folder."""
    key = hashlib.sha256(f"{socket.gethostname()} {address}".encode()).hexdigest()[:16]
    return bitstreams.folder() / "boards" / f"{key}{suffix}"


def _read_record(address: str) -> _BoardRecord:
    with contextlib.suppress(OSError, ValueError):
        return _BoardRecord.model_validate_json(_state_path(address, ".json").read_bytes())
    return _BoardRecord()


def _write_record(address: str, record: _BoardRecord) -> None:
    files.write_text(_state_path(address, ".json"), record.model_dump_json())

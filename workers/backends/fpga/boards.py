"""Finding boards, and holding one: one process on a board, and one bitstream in a process."""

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

if TYPE_CHECKING:
    from triga.kernels.fpga.board import FpgaBoard

Vendor = Literal["intel", "amd", "emulator"]
_MAKERS: dict[str, Vendor] = {
    "Intel(R) FPGA SDK for OpenCL(TM)": "intel",
    "Xilinx": "amd",
    "Intel(R) FPGA Emulation Platform for OpenCL(TM)": "emulator",
}
_HANDOVER_SECONDS = 3.0  # for the last holder to exit


class _Holding(NamedTuple):
    lock: FileLock
    bitstream: str
    board: "FpgaBoard | None" = None


_HELD: dict[str, _Holding] = {}  # by address, until this process ends


class _Record(BaseModel):
    """OpenCL cannot be asked what a board holds."""

    format: Literal[1] = 1
    loaded: str = ""
    since: float = 0
    reprogram_seconds: float | None = None


def vendor_of(device: Any) -> Vendor | None:
    """None for what is no FPGA. AMD's runtime shows an emulation as a board, and says so only by its variable."""
    maker = _MAKERS.get(device.platform.name)
    return None if maker == "amd" and os.environ.get("XCL_EMULATION_MODE") else maker


def board_name(device: Any) -> str:
    """Intel's are named as "pac_a10 : Intel PAC Platform (pac_ee00000)"."""
    return EMULATOR if vendor_of(device) == "emulator" else str(device.name).partition(" : ")[0].strip()


def read_inventory(address: str, board: str) -> BoardInventory:
    """From files alone, so a worker reads it without a driver."""
    (usable, problems), record = bitstreams.list_for_board(board), _record(address)
    loaded = record.loaded if record.since > psutil.boot_time() else ""
    return BoardInventory(
        board=board,
        bitstreams=tuple(usable),
        problems=tuple(problems),
        loaded=loaded,
        loaded_seconds=max(0, time.time() - record.since) if loaded else 0,
        reprogram_seconds=record.reprogram_seconds or DEFAULT_REPROGRAM_SECONDS,
        is_reprogram_measured=bool(record.reprogram_seconds),
    )


def read_inventory_at(address: str) -> BoardInventory:
    return read_inventory(address, board_name(_device(address)))


def acquire(address: str, need: BitstreamRequirement) -> "FpgaBoard":
    """Programmed, and this process's until it ends. Raises BoardFault."""
    if address not in _HELD:
        stock = read_inventory_at(address)
        if problem := stock.refusal_reason(need):
            raise BadBitstream(problem)
        _program(address, stock, stock.matching_bitstreams(need)[0])
    if not (board := _HELD[address].board):
        raise BadBitstream("Programming failed in this process before. Another try takes a fresh process.")
    if shortfall := board.design.describe_mismatch(need):
        raise BadBitstream(f"The bitstream that this process loaded {shortfall}. Another takes a fresh process.")
    return board


def loaded_bitstreams() -> str:
    return ", ".join(each.bitstream for each in _HELD.values())


def _program(address: str, stock: BoardInventory, name: str) -> None:
    from triga.kernels.fpga.board import FpgaBoard

    def give_up() -> None:
        _note(address, _Record(reprogram_seconds=before.reprogram_seconds))
        atexit.register(_leave_at_once)

    patience = _patience()
    try:
        design, binary = bitstreams.read(name, stock.board)
        _HELD[address] = _Holding(_lock(address), name)
        before, began = _record(address), time.perf_counter()
        if stock.loaded != name:
            _note(address, _Record(reprogram_seconds=before.reprogram_seconds))
        board = FpgaBoard(_device(address), binary, design, patience, give_up)
    except BadBitstream as fault:
        raise BadBitstream(f"{name} cannot be loaded. {fault} Build it again with `triga fpga build`.") from fault
    fresh = _Record(loaded=name, since=time.time(), reprogram_seconds=time.perf_counter() - began)
    _note(address, before if stock.loaded == name else fresh)
    _HELD[address] = _HELD[address]._replace(board=board)


def _patience() -> float:
    text = os.environ.get("TRIGA_FPGA_PATIENCE", "120")
    if not (text.isdecimal() and int(text)):
        raise BadInput.at("TRIGA_FPGA_PATIENCE", f"Must be a whole number of seconds, above 0. It is {shorten(text)}.")
    return int(text)


def _lock(address: str) -> FileLock:
    _path(address, "").parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(_path(address, ".lock"), thread_local=False)
    try:
        lock.acquire(timeout=_HANDOVER_SECONDS)
    except Timeout:
        raise BoardBusy("Another of Triga's processes holds it, outside this pool.") from None
    return lock


def _leave_at_once() -> None:
    """The driver would wait for the board for ever, as the process ends."""
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    os._exit(1)


def _device(address: str) -> Any:
    from triga.kernels.opencl.runtime import list_devices

    return list_devices()[address]


def _path(address: str, suffix: str) -> Path:
    """Hosts in a lab often share one home folder."""
    key = hashlib.sha256(f"{socket.gethostname()} {address}".encode()).hexdigest()[:16]
    return bitstreams.folder() / "boards" / f"{key}{suffix}"


def _record(address: str) -> _Record:
    with contextlib.suppress(OSError, ValueError):
        return _Record.model_validate_json(_path(address, ".json").read_bytes())
    return _Record()


def _note(address: str, record: _Record) -> None:
    files.write_text(_path(address, ".json"), record.model_dump_json())

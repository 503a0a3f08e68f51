"""Compiles a bitstream: with a vendor's compiler for a board, or with the emulator's driver.

The vendors' commands are tested only against stand-in scripts.
"""

import shutil
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Any, Literal

from triga.core.board_inventory import EMULATOR
from triga.core.errors import BadInput
from triga.kernels.fpga.design import Design
from triga.workers.backends.fpga import bitstreams, boards
from triga.workers.backends.fpga.boards import Vendor

COMPILERS: dict[Vendor, str] = {"intel": "aoc", "amd": "v++"}


class BuildFailed(Exception):
    """A compiler could not make the bitstream."""


def vendors_with_compilers() -> list[Vendor]:
    return [vendor for vendor, program in COMPILERS.items() if shutil.which(program)]


def list_board_names(vendor: Vendor) -> list[str]:
    return sorted({boards.board_name(device) for device in _devices_of(vendor)})


def build_for_emulator(design: Design) -> Path:
    """This is the only place where the emulator compiles source. `emulator.enable` must have been called."""
    import pyopencl as cl

    devices = _devices_of("emulator")
    if not devices:
        raise BuildFailed("The emulator is installed, and OpenCL's loader cannot load it. Install the extra again.")
    device = devices[0]
    try:
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            program = cl.Program(cl.Context([device]), design.source()).build()
    except cl.Error as error:
        raise BuildFailed(str(error)) from None
    compiler = f"{device.platform.name} {device.driver_version}"
    return bitstreams.store(EMULATOR, design, bytes(program.binaries[0]), ".aocx", compiler)


def build_for_board(design: Design, vendor: Vendor, board: str, target: str) -> Path:
    """`target` is the compiler's name for the board. The compiler's reports stay in a folder beside the bitstream."""
    if target.startswith("-"):
        raise BadInput.at("--target", "Must be a board's or a platform's name.")
    build_folder = bitstreams.folder() / "builds" / bitstreams.name_for(board, design)
    build_folder.mkdir(parents=True, exist_ok=True)
    prefix = "#define FOR_AMD\n" if vendor == "amd" else ""
    (build_folder / "triga.cl").write_text(prefix + design.source(), encoding="utf-8")
    suffix: Literal[".aocx", ".xclbin"] = ".aocx" if vendor == "intel" else ".xclbin"
    output = build_folder / f"triga{suffix}"
    output.unlink(missing_ok=True)
    for command in _commands(design, vendor, target, output.name):
        if status := subprocess.run(command, cwd=build_folder, stdout=sys.__stderr__).returncode:
            raise BuildFailed(f"{command[0]} ended with status {status}. Its source and logs are in {build_folder}.")
    if not output.exists():
        raise BuildFailed(f"{COMPILERS[vendor]} wrote no {output.name}. Its source and logs are in {build_folder}.")
    return bitstreams.store(board, design, output.read_bytes(), suffix, COMPILERS[vendor])


def _commands(design: Design, vendor: Vendor, target: str, output: str) -> list[list[str]]:
    if vendor != "amd":
        return [["aoc", f"-board={target}", "-report", "triga.cl", "-o", output]]
    vitis = ["v++", "--target", "hw", "--platform", target]
    compiles = [[*vitis, "--compile", "--kernel", name, "-o", f"{name}.xo", "triga.cl"] for name in design.kernels]
    return [*compiles, [*vitis, "--link", "-o", output, *(f"{name}.xo" for name in design.kernels)]]


def _devices_of(vendor: Vendor) -> list[Any]:
    from triga.kernels.opencl.runtime import list_devices

    return [device for device in list_devices().values() if boards.vendor_of(device) == vendor]

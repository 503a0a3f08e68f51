"""Compiling a bitstream: by a maker's compiler for a board, or by the emulator's driver."""

import shutil
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Literal

from triga.core.board_inventory import EMULATOR
from triga.core.errors import BadInput
from triga.kernels.fpga.design import Design
from triga.workers.backends.fpga import bitstreams, boards
from triga.workers.backends.fpga.boards import Vendor

COMPILERS: dict[Vendor, str] = {"intel": "aoc", "amd": "v++"}


class BuildFailed(Exception):
    pass


def vendors_with_compilers() -> list[Vendor]:
    return [maker for maker, program in COMPILERS.items() if shutil.which(program)]


def list_board_names(maker: Vendor) -> list[str]:
    from triga.kernels.opencl.runtime import list_devices

    return sorted({boards.board_name(it) for it in list_devices().values() if boards.vendor_of(it) == maker})


def build_for_emulator(design: Design) -> Path:
    """The one place where the emulator is given source. It must have been enabled."""
    import pyopencl as cl

    from triga.kernels.opencl.runtime import list_devices

    if not (device := next((it for it in list_devices().values() if boards.vendor_of(it) == "emulator"), None)):
        raise BuildFailed("The emulator is installed, and OpenCL's loader cannot load it. Install the extra again.")
    try:
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            program = cl.Program(cl.Context([device]), design.source()).build()
    except cl.Error as error:
        raise BuildFailed(str(error)) from None
    compiler = f"{device.platform.name} {device.driver_version}"
    return bitstreams.store(EMULATOR, design, bytes(program.binaries[0]), ".aocx", compiler)


def build_for_board(design: Design, maker: Vendor, board: str, target: str) -> Path:
    """`target` is the compiler's name for the board. Its reports stay in a folder beside the bitstream."""
    if target.startswith("-"):
        raise BadInput.at("--target", "Must be a board's or a platform's name.")
    (work := bitstreams.folder() / "builds" / bitstreams.name_for(board, design)).mkdir(parents=True, exist_ok=True)
    (work / "triga.cl").write_text("#define FOR_AMD\n" * (maker == "amd") + design.source(), encoding="utf-8")
    suffix: Literal[".aocx", ".xclbin"] = ".aocx" if maker == "intel" else ".xclbin"
    (output := work / f"triga{suffix}").unlink(missing_ok=True)
    commands = [["aoc", f"-board={target}", "-report", "triga.cl", "-o", output.name]]
    if maker == "amd":
        vitis = ["v++", "--target", "hw", "--platform", target]
        commands = [[*vitis, "--compile", "--kernel", it, "-o", f"{it}.xo", "triga.cl"] for it in design.kernels]
        commands.append([*vitis, "--link", "-o", output.name, *(f"{it}.xo" for it in design.kernels)])
    for command in commands:
        if status := subprocess.run(command, cwd=work, stdout=sys.__stderr__).returncode:
            raise BuildFailed(f"{command[0]} ended with status {status}. Its source and logs are in {work}.")
    if not output.exists():
        raise BuildFailed(f"{COMPILERS[maker]} wrote no {output.name}. Its source and logs are in {work}.")
    return bitstreams.store(board, design, output.read_bytes(), suffix, COMPILERS[maker])

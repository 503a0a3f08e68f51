"""Finds and enables Intel's FPGA emulator, which the fpga-emulator extra installs."""

import os
import platform
import sys
from importlib import metadata

from triga.core.errors import BadInput
from triga.workers.backends import opencl_icd

_PACKAGE, _LIBRARY = "intel-opencl-fpga-emu-rt", "libintelocl_emu.so"


def unavailable_reason() -> str:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return "Intel's FPGA emulator runs only on x86 Linux."
    return "" if _library() else "Intel's FPGA emulator is not installed. Run: pip install 'triga[fpga-emulator]'"


def enable(field: str) -> None:
    """Shows the emulator to this process's children, and to this process if it has listed no OpenCL device yet."""
    if reason := unavailable_reason():
        raise BadInput.at(field, reason)
    os.environ["CL_CONFIG_CHANNEL_DEPTH_EMULATION_MODE"] = "strict"  # a full channel stalls, as on a board
    # The ICD file that comes with the emulator does not work, so its entry is replaced.
    other_drivers = [library for library in opencl_icd.libraries() if not library.endswith(_LIBRARY)]
    opencl_icd.use_libraries([*other_drivers, _library()])


def _library() -> str:
    installed = [file for package in metadata.distributions(name=_PACKAGE) for file in package.files or ()]
    return next((os.path.normpath(str(file.locate())) for file in installed if file.name == _LIBRARY), "")

"""Intel's FPGA emulator, from the optional extra."""

import os
import platform
import sys
from importlib import metadata

from triga.core.errors import BadInput
from triga.workers.daemon.devices import opencl_icd

_PACKAGE, _LIBRARY = "intel-opencl-fpga-emu-rt", "libintelocl_emu.so"


def unavailable_reason() -> str:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return "Intel's FPGA emulator runs only on x86 Linux."
    return "" if _library() else "Intel's FPGA emulator is not installed. Run: pip install 'triga[fpga-emulator]'"


def enable(field: str) -> None:
    """For this process, if it has listed no OpenCL device yet, and for its children."""
    if problem := unavailable_reason():
        raise BadInput.at(field, problem)
    os.environ["CL_CONFIG_CHANNEL_DEPTH_EMULATION_MODE"] = "strict"  # so a full channel stalls, as on a board
    opencl_icd.use_libraries(
        [*(it for it in opencl_icd.libraries() if not it.endswith(_LIBRARY)), _library()]
    )  # its own ICD file is of no use


def _library() -> str:
    listed = [file for package in metadata.distributions(name=_PACKAGE) for file in package.files or ()]
    return next((os.path.normpath(str(file.locate())) for file in listed if file.name == _LIBRARY), "")

"""The files by which OpenCL's loader finds drivers, and NVIDIA's driver where it lacks one."""

import ctypes
import hashlib
import os
from pathlib import Path
from typing import Literal

from triga.core import files
from triga.workers.daemon import conda

NVIDIA_LIBRARY = "libnvidia-opencl.so.1"
NvidiaDriver = Literal["absent", "unlisted", "listed"]
NVIDIA_PROBLEMS: dict[NvidiaDriver, str] = {
    "absent": (
        f"NVIDIA's OpenCL driver, {NVIDIA_LIBRARY}, is not installed. Install your system's package of it, or in a "
        "container set NVIDIA_DRIVER_CAPABILITIES=compute,utility. torch does not need it."
    ),
    "unlisted": "NVIDIA's OpenCL driver is installed, but no ICD file names it. `triga doctor` adds one.",
    "listed": "NVIDIA's OpenCL driver is installed and listed, but does not offer this card. Reinstall the driver.",
}


def nvidia_driver_status() -> NvidiaDriver:
    try:
        ctypes.CDLL(NVIDIA_LIBRARY)
    except OSError:
        return "absent"
    return "listed" if any(Path(NVIDIA_LIBRARY).name in library for library in libraries()) else "unlisted"


def add_nvidia_icd() -> Path:
    """In Triga's own cache, so it needs no root."""
    _added().mkdir(parents=True, exist_ok=True)
    files.write_text(path := _added() / "nvidia.icd", NVIDIA_LIBRARY + "\n")
    return path


def has_additions() -> bool:
    return any(_added().glob("*.icd"))


def libraries() -> list[str]:
    """The system's, and those that were added."""
    named = Path(os.environ.get("OCL_ICD_VENDORS", "/etc/OpenCL/vendors"))
    listed = [icd.read_text().strip() for folder in (named, _added()) for icd in sorted(folder.glob("*.icd"))]
    return list({Path(library).name: library for library in listed}.values())


def use_libraries(chosen: list[str]) -> None:
    """For this process and its children. OCL_ICD_VENDORS hides every other folder, so one must have them all."""
    vendors = conda.cache_dir() / "vendors" / hashlib.sha256("\n".join(chosen).encode()).hexdigest()[:12]
    vendors.mkdir(parents=True, exist_ok=True)
    for index, library in enumerate(chosen):
        if not (icd := vendors / f"{index}.icd").exists():
            files.write_text(icd, library + "\n")
    os.environ["OCL_ICD_VENDORS"] = str(vendors)


def _added() -> Path:
    return conda.cache_dir() / "added-drivers"

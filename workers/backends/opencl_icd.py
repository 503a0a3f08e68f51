"""Manages the ICD files by which OpenCL's loader finds drivers, and adds one for NVIDIA's driver if it has none."""

import ctypes
import hashlib
import os
from pathlib import Path
from typing import Literal

from triga.core import conda, files

NVIDIA_LIBRARY = "libnvidia-opencl.so.1"
NvidiaDriverStatus = Literal["absent", "unlisted", "listed"]
NVIDIA_PROBLEMS: dict[NvidiaDriverStatus, str] = {
    "absent": (
        f"NVIDIA's OpenCL driver, {NVIDIA_LIBRARY}, is not installed. Install your system's package of it, or in a "
        "container set NVIDIA_DRIVER_CAPABILITIES=compute,utility. torch does not need it."
    ),
    "unlisted": "NVIDIA's OpenCL driver is installed, but no ICD file names it. `triga doctor` adds one.",
    "listed": "NVIDIA's OpenCL driver is installed and listed, but does not offer this card. Reinstall the driver.",
}


def nvidia_driver_status() -> NvidiaDriverStatus:
    try:
        ctypes.CDLL(NVIDIA_LIBRARY)
    except OSError:
        return "absent"
    return "listed" if any(Path(NVIDIA_LIBRARY).name in library for library in libraries()) else "unlisted"


def add_nvidia_icd() -> Path:
    """Writes the ICD file in Triga's own cache folder, which needs no root."""
    path = _added_drivers_folder() / "nvidia.icd"
    path.parent.mkdir(parents=True, exist_ok=True)
    files.write_text(path, NVIDIA_LIBRARY + "\n")
    return path


def has_added_drivers() -> bool:
    return any(_added_drivers_folder().glob("*.icd"))


def libraries() -> list[str]:
    """Returns the driver libraries that the system's ICD files name, and those that Triga has added."""
    system_folder = Path(os.environ.get("OCL_ICD_VENDORS", "/etc/OpenCL/vendors"))
    icd_files = sorted(system_folder.glob("*.icd")) + sorted(_added_drivers_folder().glob("*.icd"))
    listed = [icd_file.read_text().strip() for icd_file in icd_files]
    by_file_name = {Path(library).name: library for library in listed}
    return list(by_file_name.values())


def use_libraries(chosen: list[str]) -> None:
    """Selects the drivers of this process and its children. OCL_ICD_VENDORS names one folder, which must list all."""
    folder = conda.cache_dir() / "vendors" / hashlib.sha256("\n".join(chosen).encode()).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)
    for index, library in enumerate(chosen):
        icd_file = folder / f"{index}.icd"
        if not icd_file.exists():
            files.write_text(icd_file, library + "\n")
    os.environ["OCL_ICD_VENDORS"] = str(folder)


def _added_drivers_folder() -> Path:
    return conda.cache_dir() / "added-drivers"

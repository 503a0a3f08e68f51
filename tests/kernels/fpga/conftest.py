import shutil

import pytest

from tests.kernels.conftest import _one_thread  # noqa: F401
from triga.kernels.fpga.design import BitstreamRequirement
from triga.workers.backends.fpga import bitstreams, boards


@pytest.fixture(scope="session")
def address(cpu, bitstream_folder):
    from triga.kernels.opencl.runtime import list_devices

    return next(address for address, device in list_devices().items() if boards.vendor_of(device) == "emulator")


@pytest.fixture(scope="session")
def board(address, bitstream_folder):
    """One bitstream for every shape and algorithm."""
    shutil.copytree(bitstream_folder, bitstreams.folder(), dirs_exist_ok=True)
    return boards.acquire(address, BitstreamRequirement())


@pytest.fixture
def shelf(bitstream_folder, tmp_path):
    """A folder of bitstreams that is this test's own, and so is its board."""
    return shutil.copytree(bitstream_folder, tmp_path / "fpga")

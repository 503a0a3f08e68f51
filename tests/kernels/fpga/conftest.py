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
    """The emulator, with one bitstream that serves every shape and algorithm."""
    shutil.copytree(bitstream_folder, bitstreams.folder(), dirs_exist_ok=True)
    return boards.acquire(address, BitstreamRequirement())


@pytest.fixture
def own_folder(bitstream_folder, tmp_path):
    """A copy of the bitstream folder. It has its own lock files, so the test has the board to itself."""
    return shutil.copytree(bitstream_folder, tmp_path / "fpga")

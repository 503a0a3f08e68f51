import pytest

from tests.workers.conftest import make_train_function
from triga.workers.backends import opencl_icd
from triga.workers.daemon.devices import discovery, nvidia


@pytest.fixture(scope="session")
def gpu(cpu):
    if nvidia.cards() and opencl_icd.nvidia_driver_status() == "unlisted":  # as `triga doctor` does
        opencl_icd.add_nvidia_icd()
    gpus = [device for device in discovery.find_devices() if device.kind == "gpu"]
    if not gpus:
        pytest.skip("this host has no GPU")
    return gpus[0]


@pytest.fixture
def address_for(gpu):
    """A function that returns a back end's address for the GPU, or skips the test."""

    def find_address(backend):
        if backend not in gpu.addresses:
            pytest.skip(gpu.problems.get(backend, f"{backend} does not see the GPU"))
        return gpu.addresses[backend]

    return find_address


@pytest.fixture
def train(gpu, address_for, backend, tmp_path):
    address_for(backend)
    return make_train_function(gpu, backend, tmp_path)

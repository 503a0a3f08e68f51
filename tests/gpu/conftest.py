import pytest

from tests.workers.conftest import make_train_function
from triga.workers.daemon.devices import discovery, nvidia, opencl_icd


@pytest.fixture(scope="session")
def gpu(cpu):
    if nvidia.cards() and opencl_icd.nvidia_driver_status() == "unlisted":  # as `triga doctor` does
        opencl_icd.add_nvidia_icd()
    return next((it for it in discovery.find_devices() if it.kind == "gpu"), None) or pytest.skip(
        "this host has no GPU"
    )


@pytest.fixture
def reach(gpu):
    """A back end's address of it."""
    return lambda name: gpu.addresses.get(name) or pytest.skip(gpu.problems.get(name, f"{name} does not see the GPU"))


@pytest.fixture
def train(gpu, reach, backend, tmp_path):
    reach(backend)
    return make_train_function(gpu, backend, tmp_path)

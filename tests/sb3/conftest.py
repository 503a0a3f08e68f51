import pytest
import torch

from triga.sb3 import policy_kernel


@pytest.fixture(autouse=True)
def kernel_device(cpu, monkeypatch):
    """Uses the device that the other tests have found. torch is quickest for small networks on one thread."""
    monkeypatch.setattr(policy_kernel, "_find_opencl_address", lambda: cpu.addresses["opencl"])
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)

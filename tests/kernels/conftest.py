import pytest
import torch

from triga.kernels.opencl import runtime


@pytest.fixture(autouse=True)
def _one_thread():
    """torch's threads spin while they wait, which on busy cores is a hundred times slower."""
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _compile_here(monkeypatch):
    """Compiles in this process. A subprocess only saves memory and doubles the time, and the CLI's tests cover it."""
    monkeypatch.setattr(runtime, "precompile", lambda *_: None)

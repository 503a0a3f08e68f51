import pytest
import torch

from triga.kernels.opencl import runtime


@pytest.fixture(autouse=True)
def _one_thread():
    """torch's threads spin while they wait, which on busy cores is a hundred times slower."""
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _compile_here(monkeypatch):
    """A subprocess for each program only saves memory, and doubles the time. The commands' own tests go that way."""
    monkeypatch.setattr(runtime, "precompile", lambda *_: None)

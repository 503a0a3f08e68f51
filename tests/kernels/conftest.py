import pytest
import torch


@pytest.fixture(autouse=True)
def _one_thread():
    """torch's threads spin while they wait, which on busy cores is a hundred times slower."""
    torch.set_num_threads(1)

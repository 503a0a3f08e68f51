from dataclasses import replace

import pytest

from triga.core.errors import BadInput
from triga.kernels.selftest import CONFIG
from triga.workers.backends import selection


def test_auto_takes_the_kernel(cpu):
    assert selection.choose_backend("auto", CONFIG, cpu).backend.name == "opencl"


def test_auto_says_why_it_took_torch_and_a_named_back_end_is_never_replaced(cpu):
    broken = cpu.model_copy(update={"addresses": {"torch": "cpu"}, "problems": {"opencl": "It gave wrong values."}})
    backend, reason, _ = selection.choose_backend("auto", CONFIG, broken)
    assert (backend.name, reason) == ("torch", "opencl cannot run this on cpu. It gave wrong values.")
    with pytest.raises(BadInput, match=r"backend: opencl cannot run this on cpu\. It gave wrong values"):
        selection.choose_backend("opencl", CONFIG, broken)


def test_a_replay_past_the_drivers_limit_goes_to_torch(cpu):
    backend, reason, _ = selection.choose_backend("auto", replace(CONFIG, capacity=10**12), cpu)
    assert backend.name == "torch"
    assert "The replay needs 48000.0 GB" in reason


def test_a_prediction_is_followed_only_where_its_back_end_can_run(cpu):
    followed = selection.choose_backend("auto", CONFIG, cpu, fastest="torch")
    assert (followed.backend.name, followed.reason[:21]) == ("torch", "The composer predicts")
    overruled = selection.choose_backend("auto", replace(CONFIG, capacity=10**12), cpu, fastest="opencl")
    assert overruled.backend.name == "torch"
    assert "The replay needs" in overruled.reason

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from triga.webapp.planning.scheduler import DeviceView, Waiting, first_come_first_served
from triga.workers.spec import parse_spec


@pytest.fixture(autouse=True)
def _server():
    """Planning needs no database."""


def device(number, name, slots=1, used=0, labels=(), backends=("opencl", "torch"), **state):
    host, key = name.split("/")
    offers = map(frozenset, (labels, backends, ["CartPole-v1"], ["dqn"]))
    return DeviceView(number, name, host, key[:3], slots, used, *offers, **state)


def queue(*specs):
    base = {"env": "CartPole-v1", "algorithm": "dqn", "steps": 1}
    return [Waiting(number, parse_spec(base | spec)) for number, spec in enumerate(specs)]


POOL = [device(1, "a/cpu", 2, backends=["torch"]), device(2, "a/gpu0", labels=["big"]), device(3, "b/cpu")]


@pytest.mark.parametrize(
    ("spec", "chosen"),
    [({}, 3), ({"placement": "a/cpu"}, 1), ({"placement": ["big"]}, 2), ({"placement": {"learner": "gpu0"}}, 2)],
)
def test_a_run_goes_where_it_is_pinned_or_else_to_the_kernel_on_a_cpu(spec, chosen):
    assert first_come_first_served(POOL, queue(spec)).start == {0: chosen}


@pytest.mark.parametrize(
    ("pool", "spec", "reason"),
    [
        ([device(1, "a/cpu", used=1)], {}, "Waiting for a free slot on a/cpu."),
        ([device(1, "a/cpu", enabled=False)], {}, "Waiting for a/cpu to be enabled."),
        ([device(1, "a/cpu", online=False)], {}, "Waiting for a/cpu to come online."),
        (POOL, {"placement": "a/gpu1"}, "There is no device a/gpu1. Did you mean 'a/gpu0'?"),
        (POOL, {"placement": ["small"]}, "No device carries the labels small"),
        (POOL, {"placement": {"actor": "a/cpu", "learner": "b/cpu"}}, "A run's roles share one device"),
        (POOL, {"placement": "a/cpu", "backend": "opencl"}, "No device that could take this run supports opencl"),
    ],
)
def test_a_waiting_run_says_what_for(pool, spec, reason):
    assert first_come_first_served(pool, queue(spec)).wait[0].startswith(reason)


def test_a_run_that_must_wait_holds_up_no_other():
    pinned = {"placement": "b/cpu"}
    assert first_come_first_served(POOL, queue(pinned, pinned, {})).start == {0: 3, 2: 1}


@given(st.lists(st.sampled_from(["auto", "a/cpu", "gpu0", "b/cpu"]), max_size=8))
def test_no_slot_or_core_is_given_twice(placements):
    start, wait = first_come_first_served(POOL, queue(*({"placement": each} for each in placements)))
    assert sorted([*start, *wait]) == list(range(len(placements)))
    taken = Counter(start.values())
    assert max(taken[2], taken[3]) <= 1
    assert taken[1] + taken[2] <= 2

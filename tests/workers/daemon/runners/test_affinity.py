import threading

import pytest

from tests import harness
from triga.core.protocol import DeviceInfo
from triga.workers.daemon.runners import affinity

CPU = DeviceInfo(key="cpu", kind="cpu", name="CPU", cores=8, memory=64 * 10**9)
GPU = DeviceInfo(key="gpu1", kind="gpu", name="GPU", memory=10**10, uuid="abc", addresses={"torch": "cuda:1"})


@pytest.fixture(autouse=True)
def _eight_cores(monkeypatch):
    monkeypatch.setattr(affinity.os, "sched_getaffinity", lambda _: set(range(8)))


def test_parts_of_cores_are_packed_and_whole_ones_stay_whole():
    cores = affinity.CoreAllocator(3)
    with cores.take(0.5) as first, cores.take(2) as whole, cores.take(0.5) as second:
        assert (first, second, whole) == ([5], [5], [6, 7])


def test_the_roles_of_one_run_share_its_cores_until_the_last_has_ended():
    cores = affinity.CoreAllocator(2)
    with cores.take(1, owner=1) as learner:
        with cores.take(1, owner=1) as actor:
            assert learner == actor == [6]
        with cores.take(1, owner=2) as other:
            assert other == [7]
    with cores.take(1, owner=2) as other:
        assert other == [6]


def test_runs_that_wait_for_a_core_take_turns():
    cores, turns = affinity.CoreAllocator(1), []

    def take_turn():
        with cores.take(1, waits_for_core=True) as taken:
            turns.append(taken)

    waiting = [threading.Thread(target=take_turn) for _ in range(2)]
    with cores.take(1, waits_for_core=True):
        assert not cores.has_backlog
        for thread in waiting:
            thread.start()
        harness.wait_for(lambda: cores.has_backlog)
        assert turns == []
    for thread in waiting:
        thread.join()
    assert (turns, cores.has_backlog) == ([[7], [7]], False)


def test_a_runner_sees_only_its_own_card(monkeypatch):
    monkeypatch.setattr(affinity.nvidia, "cards", lambda: [affinity.nvidia.NvidiaCard("abc", "GPU", 1, 0, 0, None)])
    variables, addresses = affinity.isolate_device(GPU)
    assert (variables["CUDA_VISIBLE_DEVICES"], addresses) == ("GPU-abc", {"torch": "cuda:0"})
    assert affinity.isolate_device(CPU).variables["CUDA_VISIBLE_DEVICES"] == ""

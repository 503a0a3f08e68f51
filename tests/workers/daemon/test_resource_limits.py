import time

import pytest

from triga.core.errors import BadInput
from triga.core.protocol import DeviceInfo
from triga.workers.daemon.resource_limits import ResourceLimits
from triga.workers.daemon.runners import affinity

DEVICES = [
    DeviceInfo(key="cpu", kind="cpu", name="CPU", cores=8, memory=64 * 10**9),
    *(DeviceInfo(key=f"gpu{n}", kind="gpu", name="GPU", memory=10**10) for n in range(3)),
]


def lend(cores=None, memory=None, gpus=None, term=None, idle=None):
    return ResourceLimits.from_flags(cores, memory, gpus, None, ["Vision, arm"], term, idle)


@pytest.mark.parametrize(("gpus", "lent"), [(None, "012"), ("0", ""), ("none", ""), ("2", "01"), ("GPU2, gpu0", "02")])
def test_a_part_of_a_host_is_lent(gpus, lent):
    cpu, *cards = (lending := lend(1, "16 GB", gpus)).offered_devices(DEVICES)
    assert (cpu.cores, cpu.memory, "".join(card.key[-1] for card in cards)) == (1, 16 * 10**9, lent)
    assert (lending.code_projects, lending.temporary) == (["vision", "arm"], False)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"cores": 10**5}, "--cores: This process may use only"),
        ({"memory": "16"}, "--memory: Must be a size with its unit"),
        ({"memory": "1TB"}, "--memory: This host has only 64 GB"),
        ({"gpus": "4"}, "--gpus: .* has gpu0, gpu1, gpu2"),
        ({"term": "10"}, "--time: Must be a time with its unit"),
        ({"idle": "soon"}, "--idle"),
    ],
)
def test_a_bad_flag_is_named(flags, message):
    with pytest.raises(BadInput, match=message):
        lend(**flags).offered_devices(DEVICES)


def test_slurm_gives_the_time_and_the_memory(monkeypatch):
    for name, value in {"JOB_ID": 7, "JOB_END_TIME": int(time.time()) + 3600, "MEM_PER_NODE": 4096}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    lending = lend()
    assert (lending.temporary, lending.memory) == (True, 2**32)
    assert lending.leave_at - time.monotonic() == pytest.approx(3480, abs=30)
    assert lend(term="1h30m").leave_at - lending.leave_at == pytest.approx(1800, abs=30)


def test_parts_of_cores_are_packed_and_whole_ones_stay_whole(monkeypatch):
    monkeypatch.setattr(affinity.os, "sched_getaffinity", lambda _: set(range(8)))
    cores = affinity.CoreAllocator(3)
    with cores.take(0.5) as first, cores.take(2) as whole, cores.take(0.5) as second:
        assert (first, second, whole) == ([5], [5], [6, 7])


def test_a_runner_sees_only_its_own_card(monkeypatch):
    monkeypatch.setattr(affinity.nvidia, "cards", lambda: [affinity.nvidia.NvidiaCard("abc", "GPU", 1, 0, 0, None)])
    variables, addresses = affinity.isolate_device(
        DEVICES[2].model_copy(update={"uuid": "abc", "addresses": {"torch": "cuda:1"}})
    )
    assert (variables["CUDA_VISIBLE_DEVICES"], addresses) == ("GPU-abc", {"torch": "cuda:0"})
    assert affinity.isolate_device(DEVICES[0])[0]["CUDA_VISIBLE_DEVICES"] == ""

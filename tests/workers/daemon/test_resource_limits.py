import time

import pytest

from triga.core.errors import BadInput
from triga.core.protocol import DeviceInfo
from triga.workers.daemon.resource_limits import ResourceLimits

DEVICES = [
    DeviceInfo(key="cpu", kind="cpu", name="CPU", cores=8, memory=64 * 10**9),
    *(DeviceInfo(key=f"gpu{n}", kind="gpu", name="GPU", memory=10**10) for n in range(3)),
]


def from_flags(cores=None, memory=None, gpus=None, time_limit=None, idle=None):
    return ResourceLimits.from_flags(cores, memory, gpus, None, ["Vision, arm"], time_limit, idle)


@pytest.mark.parametrize(
    ("gpus", "offered"), [(None, "012"), ("0", ""), ("none", ""), ("2", "01"), ("GPU2, gpu0", "02")]
)
def test_a_part_of_a_host_is_offered(gpus, offered):
    limits = from_flags(1, "16 GB", gpus)
    cpu, *cards = limits.offered_devices(DEVICES)
    assert (cpu.cores, cpu.memory, "".join(card.key[-1] for card in cards)) == (1, 16 * 10**9, offered)
    assert (limits.code_projects, limits.temporary) == (["vision", "arm"], False)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"cores": 10**5}, "--cores: This process may use only"),
        ({"memory": "16"}, "--memory: Must be a size with its unit"),
        ({"memory": "1TB"}, "--memory: This host has only 64 GB"),
        ({"gpus": "4"}, "--gpus: .* has gpu0, gpu1, gpu2"),
        ({"time_limit": "10"}, "--time: Must be a time with its unit"),
        ({"idle": "soon"}, "--idle"),
    ],
)
def test_a_bad_flag_is_named(flags, message):
    with pytest.raises(BadInput, match=message):
        from_flags(**flags).offered_devices(DEVICES)


def test_slurm_gives_the_time_and_the_memory(monkeypatch):
    for name, value in {"JOB_ID": 7, "JOB_END_TIME": int(time.time()) + 3600, "MEM_PER_NODE": 4096}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    limits = from_flags()
    assert (limits.temporary, limits.memory) == (True, 2**32)
    assert limits.leave_at - time.monotonic() == pytest.approx(3480, abs=30)
    assert from_flags(time_limit="1h30m").leave_at - limits.leave_at == pytest.approx(1800, abs=30)

"""Finding GPUs on hosts that are not at hand, with stand-ins for NVML and for torch's CUDA."""

import os
import tomllib
from types import SimpleNamespace

import psutil
import pynvml
import pytest
import torch
from packaging.requirements import Requirement

from tests import harness
from triga.core.errors import BadInput
from triga.kernels import selftest
from triga.workers.backends import selection
from triga.workers.daemon.devices import discovery, nvidia, torch_self_test
from triga.workers.daemon.resource_limits import ResourceLimits
from triga.workers.daemon.runners import affinity

GB = 10**9
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040)."
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\\nFor debugging consider..."

# It has what the listing and the self-test ask of torch. A card's UUID says how it behaves.
STAND_IN = f"""
import os, sys, types
from triga.kernels import selftest

def visible():
    return os.environ.get("CUDA_VISIBLE_DEVICES", os.environ["ENUMERATED"]).split(",")

def properties(number):
    uuid = visible()[number][4:]
    if uuid == "old":
        raise RuntimeError("{OLD_DRIVER}")
    return types.SimpleNamespace(uuid=uuid, name="Card", total_memory=5 * {GB})

def agent(config, address):
    uuid = properties(int(address.removeprefix("cuda:"))).uuid
    if uuid == "crashes":
        os._exit(3)
    if uuid in ("volta", "full"):
        raise RuntimeError("{NO_KERNEL}" if uuid == "volta" else "CUDA error: out of memory")
    return uuid

torch = sys.modules["torch"] = types.ModuleType("torch")
torch.version = types.SimpleNamespace(cuda="13.0", hip=None)
torch.backends = types.SimpleNamespace(mps=types.SimpleNamespace(is_available=lambda: False))
torch.cuda = types.SimpleNamespace(device_count=lambda: len(visible()), get_device_properties=properties)
backends = sys.modules["triga.workers.backends.selection"] = types.ModuleType("backends")
backends.BACKENDS = dict(torch=types.SimpleNamespace(create_agent=agent))
selftest.gradient_error = lambda uuid: 0.5 if uuid == "wrong" else 0.0
"""


def card(uuid, memory=16 * GB, instances=None, **answers):
    """Returns NVML's answers for one card. An answer that is an exception is raised."""
    not_supported = pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
    usual = {
        "UUID": uuid,
        "Name": "Card",
        "PciInfo": SimpleNamespace(domain=0, bus=1),
        "MemoryInfo": SimpleNamespace(total=memory, used=3 * GB),
        "MigMode": not_supported if instances is None else [1, 1],
        "UtilizationRates": not_supported if uuid.startswith("MIG") else SimpleNamespace(gpu=50),
        "PowerUsage": not_supported,
        "ComputeRunningProcesses": [SimpleNamespace(pid=7, usedGpuMemory=GB)],
        "MaxMigDeviceCount": 7,
    }
    return usual | answers | {"instances": instances}


def answer(value):
    if isinstance(value, Exception):
        raise value
    return value


@pytest.fixture
def gpus(monkeypatch, tmp_path):
    """Gives the host these cards, and returns the GPUs that Triga finds. CUDA lists `enumerated`, or else all."""

    def instance(handle, slot):
        return answer(dict(enumerate(handle["instances"])).get(slot, pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)))

    def find(*cards, enumerated=None, init=None):
        monkeypatch.setattr(pynvml, "nvmlInit", lambda: answer(init))
        monkeypatch.setattr(pynvml, "nvmlSystemGetDriverVersion", lambda: "550.54")
        monkeypatch.setattr(pynvml, "nvmlDeviceGetCount", lambda: len(cards))
        monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", lambda index: answer(cards[index]))
        monkeypatch.setattr(pynvml, "nvmlDeviceGetMigDeviceHandleByIndex", instance)
        for query in card("").keys() - {"instances"}:
            monkeypatch.setattr(pynvml, f"nvmlDeviceGet{query}", lambda handle, query=query: answer(handle[query]))
        monkeypatch.setenv("ENUMERATED", enumerated or ",".join(gpu["UUID"] for gpu in cards if isinstance(gpu, dict)))
        nvidia.cards.cache_clear()
        cpu, *found = discovery.find_devices(with_opencl=False)
        assert cpu.addresses == {"torch": "cpu"}
        return found

    (tmp_path / "sitecustomize.py").write_text(STAND_IN)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    yield find
    nvidia.cards.cache_clear()


def test_a_card_that_torch_counts_but_cannot_start_is_listed_with_the_reason(gpus, monkeypatch):
    def properties(number):
        raise RuntimeError(OLD_DRIVER)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)  # This process would fail in the same way.
    monkeypatch.setattr(torch.cuda, "get_device_properties", properties)
    (gpu,) = gpus(card("GPU-old"))
    assert gpu.addresses == {}
    assert OLD_DRIVER in gpu.problems["torch"]
    assert "built for CUDA 13.0, and NVIDIA's driver is 550.54" in gpu.problems["torch"]


def test_each_card_is_tested_alone_and_only_those_that_work_are_offered(gpus, caplog):
    found = gpus(*(card(f"GPU-{name}") for name in ("volta", "crashes", "wrong", "good", "full")))
    assert [gpu.addresses for gpu in found] == [{}, {}, {}, {"torch": "cuda:3"}, {"torch": "cuda:4"}]
    volta, crashes, wrong = (gpu.problems["torch"] for gpu in found[:3])
    assert "no kernel image is available for execution on the device. This torch" in volta
    assert "exited with status 3" in crashes
    assert "wrong gradients" in wrong
    assert "offered untested" in caplog.text
    cpu = discovery.find_devices(with_opencl=False, with_gpus=False)
    assert [device.key for device in ResourceLimits(gpus="1").offered_devices([*cpu, *found])] == ["cpu", "gpu3"]


def test_an_error_of_nvml_costs_only_its_own_card_and_is_reported(gpus):
    lost = pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
    unknown = pynvml.NVMLError(pynvml.NVML_ERROR_UNKNOWN)
    first, second = gpus(lost, card("GPU-good", MemoryInfo=unknown, PciInfo=unknown))
    assert "NVML cannot read card 0: GPU is lost" in first.problems["torch"]
    assert (second.key, second.addresses, second.memory) == ("gpu1", {"torch": "cuda:0"}, 5 * GB)


def test_a_driver_that_does_not_start_is_reported_unless_there_is_no_card(gpus, monkeypatch, tmp_path):
    (gpu,) = gpus(init=pynvml.NVMLError(pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH))
    assert "version mismatch" in gpu.problems["torch"]
    assert gpus(init=pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)) == []
    monkeypatch.setattr(nvidia, "PCI_DEVICES", tmp_path)
    assert gpus(init=pynvml.NVMLError(pynvml.NVML_ERROR_DRIVER_NOT_LOADED)) == []
    (tmp_path / "0000:01:00.0").mkdir()
    (tmp_path / "0000:01:00.0/vendor").write_text("0x10de\n")
    nvidia.cards.cache_clear()
    assert "Driver Not Loaded" in nvidia.cards()[0].problem


def test_a_card_with_unified_memory_has_what_the_host_has_free(gpus, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=128 * GB, available=100 * GB))
    (gpu,) = gpus(card("GPU-spark", MemoryInfo=pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)))
    assert (gpu.memory, gpu.addresses) == (128 * GB, {"torch": "cuda:0"})
    load = nvidia.load(gpu.uuid, {7})
    assert (load.busy, load.memory_used, load.memory_of_others) == (0.5, 28 * GB, 27 * GB)


def in_mig_mode(*instances):
    return card("GPU-whole", instances=instances, MemoryInfo=pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION))


def test_each_mig_instance_is_a_gpu_that_its_runner_sees_alone(gpus):
    of_another_job = pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)
    first, second = gpus(
        in_mig_mode(card("MIG-a", 10 * GB), of_another_job, card("MIG-b", 20 * GB)), enumerated="MIG-a"
    )
    assert (first.memory, second.memory, first.addresses) == (10 * GB, 20 * GB, {"torch": "cuda:0"})
    variables, addresses = affinity.isolate_device(second)
    assert (variables["CUDA_VISIBLE_DEVICES"], addresses) == ("MIG-b", {"torch": "cuda:0"})
    load = nvidia.load(second.uuid, {7})
    assert (load.busy, load.memory_of_others) == (None, 2 * GB)
    with pytest.raises(BadInput, match="CUDA_VISIBLE_DEVICES=MIG-b"):  # With no runner, it would get the first.
        selection.choose_backend("torch", selftest.CONFIG, second)


def test_only_the_instance_that_a_batch_system_names_is_offered(gpus, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-b")
    (gpu,) = gpus(in_mig_mode(card("MIG-a"), card("MIG-b")), card("GPU-other"))
    assert (gpu.uuid, gpu.addresses) == ("b", {"torch": "cuda:0"})


def test_a_card_in_mig_mode_with_no_instance_says_so(gpus):
    (gpu,) = gpus(in_mig_mode())
    assert "no instance" in gpu.problems["torch"]


def test_the_self_test_passes_on_a_real_torch_and_reports_what_it_raises():
    assert torch_self_test.self_test("cpu").problem == ""
    assert torch_self_test.self_test("cuda:99").problem.startswith("Its test raised")


def test_the_oldest_torch_allowed_has_what_the_gpu_paths_call():
    dependencies = tomllib.loads((harness.ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (wanted,) = [requirement for requirement in map(Requirement, dependencies) if requirement.name == "torch"]
    assert ("2.4.1" in wanted.specifier, "2.5.1" in wanted.specifier) == (False, True)

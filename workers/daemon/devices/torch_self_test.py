"""Lists torch's GPUs, or tests one. It runs as a subprocess, because starting a driver may raise, crash or hang."""

import sys
from typing import Any

from pydantic import BaseModel

from triga.core.error_text import describe_exception
from triga.kernels import selftest
from triga.workers.backends.selection import BACKENDS
from triga.workers.daemon.devices.merging import APPLE_UUID

# How CUDA says that another program has all of a card's memory, or has the card in exclusive mode.
_SIGNS_OF_AN_OCCUPIED_CARD = ("out of memory", "_ALLOC_FAILED", "busy or unavailable")


class TorchGpu(BaseModel):
    address: str
    uuid: str
    name: str
    memory: int


class TorchReport(BaseModel):
    gpus: list[TorchGpu] = []
    driver: str = ""  # such as "CUDA 13.0", or empty if this build of torch is for the CPU only
    problem: str = ""
    is_occupied: bool = False  # The problem is only that another program holds the card.


def list_gpus() -> TorchReport:
    import torch

    if torch.backends.mps.is_available():
        gpu = TorchGpu(address="mps", uuid=APPLE_UUID, name="Apple GPU", memory=torch.mps.recommended_max_memory())
        return TorchReport(gpus=[gpu], driver="Metal")
    if not (torch.version.hip or torch.version.cuda):
        return TorchReport()
    answer = TorchReport(driver=f"ROCm {torch.version.hip}" if torch.version.hip else f"CUDA {torch.version.cuda}")
    # torch counts cards through NVML, so it also counts those that CUDA cannot start.
    for number in range(torch.cuda.device_count()):
        try:
            card: Any = torch.cuda.get_device_properties(number)
        except Exception as error:
            answer.problem = answer.problem or f"Starting it raised {_describe(error)}"
            continue
        uuid = _place_on_pci_bus(card) if torch.version.hip else str(card.uuid)
        answer.gpus.append(TorchGpu(address=f"cuda:{number}", uuid=uuid, name=card.name, memory=card.total_memory))
    return answer


def self_test(address: str) -> TorchReport:
    try:
        error = selftest.gradient_error(BACKENDS["torch"].create_agent(selftest.CONFIG, address))
    except Exception as failure:
        is_occupied = any(sign in str(failure) for sign in _SIGNS_OF_AN_OCCUPIED_CARD)
        return TorchReport(problem=f"Its test raised {_describe(failure)}", is_occupied=is_occupied)
    if error > selftest.TOLERANCE:
        return TorchReport(problem=f"Its test gave wrong gradients (relative error {error:.1e}).")
    return TorchReport()


def _place_on_pci_bus(card: Any) -> str:
    """This is how OpenCL identifies an AMD card. Older versions of torch do not report it."""
    return f"pci-{card.pci_bus_id}-{card.pci_device_id}" if hasattr(card, "pci_bus_id") else ""


def _describe(error: Exception) -> str:
    """Keeps only the first line, because CUDA's errors go on with advice on debugging."""
    return describe_exception(error).splitlines()[0][:400].rstrip(".") + "."


if __name__ == "__main__":
    result = self_test(sys.argv[1]) if len(sys.argv) > 1 else list_gpus()
    sys.stdout.write(f"\n{result.model_dump_json()}\n")

"""Chooses the back end that trains a run."""

from typing import NamedTuple

from triga.core.errors import BadInput
from triga.core.protocol.base import BackendName
from triga.core.protocol.hosts import DeviceInfo
from triga.kernels.config import AgentConfig
from triga.workers.backends.fpga.backend import FpgaBackend
from triga.workers.backends.interface import Backend
from triga.workers.backends.opencl import OpenClBackend
from triga.workers.backends.pytorch import TorchBackend

BACKENDS: dict[BackendName, Backend] = {"opencl": OpenClBackend(), "torch": TorchBackend(), "fpga": FpgaBackend()}


class BackendChoice(NamedTuple):
    backend: Backend
    reason: str


def choose_backend(
    wanted: str, config: AgentConfig, device: DeviceInfo, fastest: BackendName | None = None
) -> BackendChoice:
    """`fastest` is the composer's prediction, which auto follows.

    A back end that was asked for is never replaced: if it cannot run the config, this raises BadInput.
    """
    if wanted == "auto" and fastest:
        backend = choose_backend(fastest, config, device).backend
        return BackendChoice(backend, "The composer predicts that it is the best here, for these shapes.")
    refusals = []
    for backend in _list_candidates(wanted, device):
        if backend.name in device.addresses:
            reason = backend.refusal_reason(config, device.addresses[backend.name])
        else:
            reason = device.problems.get(backend.name, "It has no driver for this device.")
        if reason:
            refusals.append(f"{backend.name} cannot run this on {device.key}. {reason}")
        elif wanted == backend.name:
            return BackendChoice(backend, "The spec asks for it.")
        elif backend.name == "fpga":
            return BackendChoice(backend, "It is the board's own back end.")
        else:
            return BackendChoice(backend, " ".join(refusals) or "auto takes the fused kernel wherever it can run.")
    raise BadInput.at("backend", " ".join(refusals))


def _list_candidates(wanted: str, device: DeviceInfo) -> list[Backend]:
    """Returns the back ends to try, in order."""
    if wanted != "auto":
        return [backend for backend in BACKENDS.values() if backend.name == wanted]
    return [BACKENDS["fpga"]] if device.kind == "fpga" else [BACKENDS["opencl"], BACKENDS["torch"]]

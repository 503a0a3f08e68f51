"""Chooses the back end that trains a run."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from triga.core.errors import BadInput
from triga.core.protocol.base import BackendName
from triga.core.protocol.hosts import DeviceInfo
from triga.kernels.compiler.errors import CompileError
from triga.kernels.config import AgentConfig
from triga.workers.backends.fpga.backend import FpgaBackend
from triga.workers.backends.interface import Backend
from triga.workers.backends.opencl import OpenClBackend
from triga.workers.backends.pytorch import TorchBackend

BACKENDS: dict[BackendName, Backend] = {"opencl": OpenClBackend(), "torch": TorchBackend(), "fpga": FpgaBackend()}

T = TypeVar("T")


class BackendChoice(NamedTuple):
    backend: Backend
    reason: str
    is_required: bool = False  # The spec asks for this back end, so no other may take its place.


def choose_backend(
    wanted: str,
    config: AgentConfig,
    device: DeviceInfo,
    fastest: BackendName | None = None,
    compile_error: CompileError | None = None,
) -> BackendChoice:
    """`fastest` is the composer's prediction, which auto tries first. A `compile_error` rules out opencl.

    A back end that was asked for is never replaced: if it cannot run the config, this raises BadInput.
    """
    refusals = []
    for backend in _list_candidates(wanted, device, fastest):
        if backend.name not in device.addresses:
            reason: str | None = device.problems.get(backend.name, "It has no driver for this device.")
        elif compile_error and backend.name == "opencl":
            reason = compile_error.reason
        else:
            reason = backend.refusal_reason(config, device.addresses[backend.name])
        if reason:
            refusals.append(f"{backend.name} cannot run this on {device.key}. {reason}")
        elif wanted == backend.name:
            return BackendChoice(backend, "The spec asks for it.", is_required=True)
        elif backend.name == fastest:
            return BackendChoice(backend, "The composer predicts that it is the best here, for these shapes.")
        elif backend.name == "fpga":
            return BackendChoice(backend, "It is the board's own back end.")
        else:
            return BackendChoice(backend, " ".join(refusals) or "auto takes the fused kernel wherever it can run.")
    raise BadInput.at("backend", " ".join(refusals))


def create_with_fallback(
    choice: BackendChoice, config: AgentConfig, device: DeviceInfo, create: Callable[[Backend], T]
) -> tuple[BackendChoice, T]:
    """Calls `create` with the chosen back end, and returns the final choice with the result.

    A kernel is checked against torch only when its agent is created. If that fails, auto calls `create` again with
    torch, and a spec that asks for opencl gets BadInput.
    """
    try:
        return choice, create(choice.backend)
    except CompileError as error:
        choice = choose_backend("opencl" if choice.is_required else "auto", config, device, compile_error=error)
    return choice, create(choice.backend)


def _list_candidates(wanted: str, device: DeviceInfo, fastest: BackendName | None) -> list[Backend]:
    """Returns the back ends to try, in order."""
    if wanted != "auto":
        return [backend for backend in BACKENDS.values() if backend.name == wanted]
    backends = [BACKENDS["fpga"]] if device.kind == "fpga" else [BACKENDS["opencl"], BACKENDS["torch"]]
    return sorted(backends, key=lambda backend: backend.name != fastest)

"""Which back end trains a run. Each loads its library only when it is asked."""

from importlib.metadata import version
from typing import NamedTuple, Protocol

from triga.kernels.dqn import DqnConfig
from triga.kernels.interfaces import Agent
from triga.workers.problems import BadInput
from triga.workers.protocol import BackendName, Device


class Backend(Protocol):
    name: BackendName

    def obstacle(self, config: DqnConfig, address: str) -> str | None:
        """Why it cannot run this on a device that it reaches, if it cannot. It never substitutes another."""

    def agent(self, config: DqnConfig, address: str, threads: int = 1) -> Agent: ...

    def versions(self) -> dict[str, str]: ...


class OpenCL:
    name: BackendName = "opencl"

    def obstacle(self, config: DqnConfig, address: str) -> str | None:
        from triga.kernels.opencl.runtime import list_devices

        limit = list_devices()[address].max_mem_alloc_size
        if config.ring().nbytes > limit:
            return f"The replay needs {config.ring().nbytes / 1e9:.1f} GB, and the driver allows {limit / 1e9:.1f} GB."
        if config.working_bytes > min(limit, 2**32):  # the kernel indexes with 32-bit integers
            return f"The network and its batch need {config.working_bytes / 1e9:.1f} GB, more than it can address."
        return None

    def agent(self, config: DqnConfig, address: str, threads: int = 1) -> Agent:
        from triga.kernels.opencl.dqn import DqnAgent
        from triga.kernels.opencl.runtime import Runtime, list_devices

        return DqnAgent(config, Runtime(list_devices()[address]))

    def versions(self) -> dict[str, str]:
        return {"pyopencl": version("pyopencl")}


class Torch:
    name: BackendName = "torch"

    def obstacle(self, config: DqnConfig, address: str) -> str | None:
        return None

    def agent(self, config: DqnConfig, address: str, threads: int = 1) -> Agent:
        import torch

        from triga.kernels.pytorch.dqn import DqnAgent

        torch.set_num_threads(threads)
        return DqnAgent(config, address)

    def versions(self) -> dict[str, str]:
        return {"torch": version("torch")}


BACKENDS: dict[BackendName, Backend] = {"opencl": OpenCL(), "torch": Torch()}  # in auto's order


class Choice(NamedTuple):
    backend: Backend
    reason: str


def choose(wanted: str, config: DqnConfig, device: Device) -> Choice:
    passed_over = []
    for name, backend in BACKENDS.items():
        if wanted not in (name, "auto"):
            continue
        if name in device.addresses:
            obstacle = backend.obstacle(config, device.addresses[name])
        else:
            obstacle = device.problems.get(name, "It has no driver for this device.")
        if obstacle:
            passed_over.append(f"{name} cannot run this on {device.key}. {obstacle}")
        elif wanted == name:
            return Choice(backend, "The spec asks for it.")
        else:
            return Choice(backend, " ".join(passed_over) or "auto takes the fused kernel wherever it can run.")
    raise BadInput.at("backend", " ".join(passed_over))

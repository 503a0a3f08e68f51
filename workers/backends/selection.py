"""Which back end trains a run. Each loads its library only when it is asked."""

import importlib
from functools import cache
from importlib import metadata
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

from triga.core.errors import BadInput
from triga.core.protocol import BackendName, DeviceInfo
from triga.core.work_sizes import useful_groups, useful_threads
from triga.kernels.config import AgentConfig, CompiledEnv, OffPolicyConfig
from triga.kernels.fpga.design import REPLAY_REQUIREMENT, BitstreamRequirement
from triga.kernels.interfaces import A3cServer, DistributedAgent
from triga.kernels.replay.shard import MAX_SAMPLES
from triga.kernels.replay.sum_tree import NumpySumTree, PriorityTree
from triga.workers.backends.fpga import boards

if TYPE_CHECKING:
    from triga.kernels.opencl.binding import KernelSlot
    from triga.kernels.opencl.runtime import Runtime

package_version = cache(metadata.version)


class Backend(Protocol):
    name: BackendName

    def refusal_reason(self, config: AgentConfig, address: str) -> str | None:
        """Why it cannot run this on a device that it reaches, if it cannot. It never substitutes another."""

    def thread_count(self, config: AgentConfig, address: str, offered: int, updates_per_call: float) -> int:
        """How many of the offered cores it would use."""

    def create_agent(
        self,
        config: AgentConfig,
        address: str,
        threads: int = 1,
        compiled_env: CompiledEnv | None = None,
        slot: "KernelSlot | None" = None,
    ) -> DistributedAgent: ...

    def create_a3c_server(self, config: AgentConfig, address: str, threads: int = 1) -> A3cServer:
        """For A3C."""

    def switch_threads(self, threads: int) -> bool:
        """False where that takes a new agent."""

    def create_sum_tree(self, address: str, capacity: int, alpha: float, epsilon: float) -> PriorityTree: ...

    def versions(self) -> dict[str, str]: ...


class OpenClBackend:
    name: BackendName = "opencl"

    def refusal_reason(self, config: AgentConfig, address: str) -> str | None:
        if config.plugin:
            return "The algorithm is a plug-in, written in torch."
        if config.extractor:
            return "features_extractor is a torch module."
        if config.precision != "float32":
            return f"Its kernels are in float32, and precision is {config.precision}."
        if config.cnn and config.sde:
            return "It has no state-dependent exploration on pictures."
        device = self._device(address)
        limit = device.max_mem_alloc_size
        is_resident = not (config.cnn or config.algorithm == "a3c")  # its experience and normaliser
        if is_resident and any(config.normalisation) and "cl_khr_fp64" not in device.extensions:
            return "normalize keeps its statistics in float64, which the driver lacks."
        if is_resident and config.replay_bytes > limit:
            return f"The replay needs {config.replay_bytes / 1e9:.1f} GB, and the driver allows {limit / 1e9:.1f} GB."
        if not config.cnn and config.working_bytes > min(limit, 2**32):  # the kernel indexes with 32-bit integers
            return f"The networks and their batch need {config.working_bytes / 1e9:.1f} GB, more than it can address."
        return None

    def thread_count(self, config: AgentConfig, address: str, offered: int, updates_per_call: float) -> int:
        from triga.kernels.opencl.runtime import find_threaded_device

        useful = useful_threads(config.update_flops * min(1, updates_per_call), config.batch_size, offered)
        useful = offered if config.cnn else 1 if config.algorithm == "a3c" else useful
        return useful if useful > 1 and find_threaded_device(self._device(address), useful) else 1

    def create_agent(
        self,
        config: AgentConfig,
        address: str,
        threads: int = 1,
        compiled_env: CompiledEnv | None = None,
        slot: "KernelSlot | None" = None,
    ) -> DistributedAgent:
        from triga.kernels.opencl import image_agents, role_agent

        runtime = _shared_runtime(address) if slot else _runtime(address, threads)
        if config.cnn:
            return cast(DistributedAgent, image_agents.create_image_agent(config, runtime))
        if runtime.tiling.lanes > 1 and not (slot or config.partial_batches):
            threads = useful_groups(config.update_flops, config.batch_size, runtime.device.max_compute_units)
        return role_agent.FusedRoleAgent(config, runtime, compiled_env, threads, slot)

    def create_a3c_server(self, config: AgentConfig, address: str, threads: int = 1) -> A3cServer:
        from triga.kernels.opencl.network_service import NetworkService

        return (
            cast(A3cServer, self.create_agent(config, address, threads))
            if config.cnn
            else NetworkService(config, _runtime(address))
        )

    def switch_threads(self, threads: int) -> bool:
        return False

    def create_sum_tree(self, address: str, capacity: int, alpha: float, epsilon: float) -> PriorityTree:
        from triga.kernels.opencl import sum_tree

        return sum_tree.SumTree(_runtime(address), capacity, alpha, epsilon, MAX_SAMPLES)

    def versions(self) -> dict[str, str]:
        return {"pyopencl": package_version("pyopencl")}

    def _device(self, address: str) -> Any:
        from triga.kernels.opencl.runtime import list_devices

        return list_devices()[address]


def _runtime(address: str, threads: int = 1) -> "Runtime":
    from triga.kernels.opencl.runtime import Runtime, find_threaded_device, list_devices

    device = list_devices()[address] if threads == 1 else find_threaded_device(list_devices()[address], threads)
    assert device, "threads() has found one"
    return Runtime(device, compile_apart=True)


_shared_runtime = cache(_runtime)  # or each of a fleet's thousands would have a queue


class TorchBackend:
    name: BackendName = "torch"

    def refusal_reason(self, config: AgentConfig, address: str) -> str | None:
        if address.startswith(("GPU-", "MIG-")):  # A worker's runner selects such a device, and finds it at cuda:0.
            return f"CUDA does not show this device to this process. Start it with CUDA_VISIBLE_DEVICES={address}."
        is_unfit = config.precision == "tf32" and not address.startswith("cuda")
        return "precision: tf32 needs a CUDA card." if is_unfit else None

    def thread_count(self, config: AgentConfig, address: str, offered: int, updates_per_call: float) -> int:
        return offered

    def create_agent(
        self,
        config: AgentConfig,
        address: str,
        threads: int = 1,
        compiled_env: CompiledEnv | None = None,
        slot: "KernelSlot | None" = None,
    ) -> DistributedAgent:
        import torch

        assert compiled_env is None
        assert slot is None
        torch.set_num_threads(threads)
        return cast(DistributedAgent, create_torch_agent(config, address))

    def create_a3c_server(self, config: AgentConfig, address: str, threads: int = 1) -> A3cServer:
        return cast(A3cServer, self.create_agent(config, address, threads))

    def switch_threads(self, threads: int) -> bool:
        import torch

        torch.set_num_threads(threads)
        return True

    def create_sum_tree(self, address: str, capacity: int, alpha: float, epsilon: float) -> PriorityTree:
        """In NumPy, as a torch learner's own is. So it is for a CPU only."""
        return NumpySumTree(capacity, alpha, epsilon)

    def versions(self) -> dict[str, str]:
        return {"torch": package_version("torch")}


class FpgaBackend:
    name: BackendName = "fpga"

    def refusal_reason(self, config: AgentConfig, address: str) -> str | None:
        return boards.read_inventory_at(address).refusal_reason(BitstreamRequirement.for_config(config)) or None

    def thread_count(self, config: AgentConfig, address: str, offered: int, updates_per_call: float) -> int:
        return 1

    def create_agent(
        self,
        config: AgentConfig,
        address: str,
        threads: int = 1,
        compiled_env: CompiledEnv | None = None,
        slot: "KernelSlot | None" = None,
    ) -> DistributedAgent:
        from triga.kernels.fpga import a3c, off_policy

        kind: Any = off_policy.FpgaOffPolicyAgent if isinstance(config, OffPolicyConfig) else a3c.FpgaA3cAgent
        return cast(DistributedAgent, kind(config, boards.acquire(address, BitstreamRequirement.for_config(config))))

    def create_a3c_server(self, config: AgentConfig, address: str, threads: int = 1) -> A3cServer:
        return cast(A3cServer, self.create_agent(config, address))

    def switch_threads(self, threads: int) -> bool:
        return False

    def create_sum_tree(self, address: str, capacity: int, alpha: float, epsilon: float) -> PriorityTree:
        from triga.kernels.fpga import replay

        return replay.FpgaSumTree(boards.acquire(address, REPLAY_REQUIREMENT), capacity, alpha, epsilon)

    def versions(self) -> dict[str, str]:
        return {"pyopencl": package_version("pyopencl"), "bitstream": boards.loaded_bitstreams()}


def create_torch_agent(config: AgentConfig, device: str) -> Any:
    make = config.plugin or importlib.import_module(f"triga.kernels.pytorch.{config.algorithm}").Agent
    return make(config, device)


BACKENDS: dict[BackendName, Backend] = {
    "opencl": OpenClBackend(),
    "torch": TorchBackend(),
    "fpga": FpgaBackend(),
}  # in auto's order


class BackendChoice(NamedTuple):
    backend: Backend
    reason: str


def choose_backend(
    wanted: str, config: AgentConfig, device: DeviceInfo, fastest: BackendName | None = None
) -> BackendChoice:
    if wanted == "auto" and fastest:
        return BackendChoice(
            choose_backend(fastest, config, device).backend,
            "The composer predicts that it is the best here, for these shapes.",
        )
    passed_over = []
    for name, backend in BACKENDS.items():
        if wanted not in (name, "auto") or (wanted == "auto" and (name == "fpga") != (device.kind == "fpga")):
            continue
        if name in device.addresses:
            obstacle = backend.refusal_reason(config, device.addresses[name])
        else:
            obstacle = device.problems.get(name, "It has no driver for this device.")
        if obstacle:
            passed_over.append(f"{name} cannot run this on {device.key}. {obstacle}")
        elif wanted == name:
            return BackendChoice(backend, "The spec asks for it.")
        elif name == "fpga":
            return BackendChoice(backend, "It is the board's own back end.")
        else:
            return BackendChoice(backend, " ".join(passed_over) or "auto takes the fused kernel wherever it can run.")
    raise BadInput.at("backend", " ".join(passed_over))

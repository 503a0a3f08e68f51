"""The torch back end, which runs an algorithm's agent.py or a plug-in."""

from typing import TYPE_CHECKING, Any, cast

from triga.core.protocol.base import BackendName
from triga.kernels.algorithms import registry
from triga.kernels.config import AgentConfig, CompiledEnv
from triga.kernels.interfaces import A3cServer, DistributedAgent
from triga.kernels.replay.sum_tree import NumpySumTree, PriorityTree
from triga.workers.backends.interface import package_version

if TYPE_CHECKING:
    from triga.kernels.opencl.binding import KernelSlot


class TorchBackend:
    name: BackendName = "torch"

    def refusal_reason(self, config: AgentConfig, address: str) -> str | None:
        if not registry.has_implementation(config, self.name):
            return registry.describe_missing_implementation(config, self.name)
        if address.startswith(("GPU-", "MIG-")):  # A worker's runner selects such a device, and finds it at cuda:0.
            return f"CUDA does not show this device to this process. Start it with CUDA_VISIBLE_DEVICES={address}."
        if config.precision == "tf32" and not address.startswith("cuda"):
            return "precision: tf32 needs a CUDA card."
        return None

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
        """The tree is in NumPy, as a torch learner's own is, so it suits only a CPU."""
        return NumpySumTree(capacity, alpha, epsilon)

    def versions(self) -> dict[str, str]:
        return {"torch": package_version("torch")}


def create_torch_agent(config: AgentConfig, device: str) -> Any:
    return registry.load_implementation(config, "torch")(config, device)

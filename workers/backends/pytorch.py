"""The torch back end, which runs an algorithm's agent.py or a plug-in."""

from functools import cache
from typing import Any, cast

from triga.kernels.algorithms import registry
from triga.kernels.config import AgentConfig
from triga.kernels.interfaces import DistributedAgent
from triga.kernels.replay.sum_tree import NumpySumTree, PriorityTree
from triga.kernels.torch_lock import TORCH_LOCK
from triga.workers.backends.interface import Backend, package_version


class TorchBackend(Backend):
    name = "torch"

    def refusal_reason(self, config: AgentConfig, address: str) -> str | None:
        if reason := registry.missing_implementation(config, self.name):
            return reason
        if address.startswith(("GPU-", "MIG-")):  # A worker's runner selects such a device, and finds it at cuda:0.
            return f"CUDA does not show this device to this process. Start it with CUDA_VISIBLE_DEVICES={address}."
        if config.precision == "tf32" and not address.startswith("cuda"):
            return "precision: tf32 needs a CUDA card."
        return None

    def thread_count(self, config: AgentConfig, address: str, offered: int, updates_per_call: float) -> int:
        return offered

    def create_agent(
        self, config: AgentConfig, address: str, threads: int = 1, compiled_env: Any = None, slot: Any = None
    ) -> DistributedAgent:
        assert compiled_env is None
        assert slot is None
        self.switch_threads(threads)
        return cast(DistributedAgent, create_torch_agent(config, address))

    def switch_threads(self, threads: int) -> bool:
        import torch

        initial_thread_count()
        torch.set_num_threads(threads)
        return True

    def create_sum_tree(self, address: str, capacity: int, alpha: float, epsilon: float) -> PriorityTree:
        """The tree is in NumPy, as a torch learner's own is, so it suits only a CPU."""
        return NumpySumTree(capacity, alpha, epsilon)

    def versions(self) -> dict[str, str]:
        return {"torch": package_version("torch")}


@cache
def initial_thread_count() -> int:
    """torch's thread count before the first run changed it, which `triga.train` restores."""
    import torch

    return torch.get_num_threads()


def create_torch_agent(config: AgentConfig, device: str) -> Any:
    with TORCH_LOCK:
        return registry.load_implementation(config, "torch")(config, device)

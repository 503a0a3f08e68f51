"""The FPGA back end, which trains on a board with a bitstream that serves the algorithm."""

from typing import Any, cast

from triga.kernels.algorithms import registry
from triga.kernels.config import AgentConfig
from triga.kernels.fpga.design import REPLAY_REQUIREMENT, BitstreamRequirement
from triga.kernels.interfaces import DistributedAgent
from triga.kernels.replay.sum_tree import PriorityTree
from triga.workers.backends.fpga import boards
from triga.workers.backends.interface import Backend, package_version


class FpgaBackend(Backend):
    name = "fpga"

    def refusal_reason(self, config: AgentConfig, address: str) -> str | None:
        return boards.read_inventory_at(address).refusal_reason(BitstreamRequirement.for_config(config)) or None

    def thread_count(self, config: AgentConfig, address: str, offered: int, updates_per_call: float) -> int:
        return 1

    def create_agent(
        self, config: AgentConfig, address: str, threads: int = 1, compiled_env: Any = None, slot: Any = None
    ) -> DistributedAgent:
        board = boards.acquire(address, BitstreamRequirement.for_config(config))
        return cast(DistributedAgent, registry.load_implementation(config, self.name).agent(config, board))

    def create_sum_tree(self, address: str, capacity: int, alpha: float, epsilon: float) -> PriorityTree:
        from triga.kernels.fpga.replay import FpgaSumTree

        return FpgaSumTree(boards.acquire(address, REPLAY_REQUIREMENT), capacity, alpha, epsilon)

    def versions(self) -> dict[str, str]:
        return {"pyopencl": package_version("pyopencl"), "bitstream": boards.loaded_bitstreams()}

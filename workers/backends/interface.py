"""The interface that each back end gives to the code that trains."""

from functools import cache
from importlib import metadata
from typing import TYPE_CHECKING, Any, Protocol, cast

from triga.core.protocol.base import BackendName
from triga.kernels.config import AgentConfig, CompiledEnv
from triga.kernels.interfaces import A3cServer, DistributedAgent
from triga.kernels.replay.sum_tree import PriorityTree

if TYPE_CHECKING:
    from triga.kernels.opencl.binding import KernelSlot

package_version = cache(metadata.version)


class Backend(Protocol):
    """An `address` identifies a device in the back end's own terms, as `DeviceInfo.addresses` gives it.

    A back end subclasses this, and so inherits the methods that have a body.
    """

    name: BackendName

    def refusal_reason(self, config: AgentConfig, address: str) -> str | None:
        """Returns why the back end cannot run this config on the device, or None if it can."""

    def thread_count(self, config: AgentConfig, address: str, offered: int, updates_per_call: float) -> int:
        """Returns how many of the offered cores the back end would use."""

    def create_agent(
        self,
        config: AgentConfig,
        address: str,
        threads: int = 1,
        compiled_env: CompiledEnv | None = None,
        slot: "KernelSlot | None" = None,
    ) -> DistributedAgent:
        """Only OpenCL takes a compiled environment, or a slot in a batched kernel."""

    def create_a3c_server(self, config: AgentConfig, address: str, threads: int = 1) -> A3cServer:
        return cast(A3cServer, self.create_agent(config, address, threads))

    def switch_threads(self, threads: int) -> bool:
        """Changes the number of threads of the existing agent. Returns False if that needs a new agent."""
        return False

    def create_sum_tree(self, address: str, capacity: int, alpha: float, epsilon: float) -> PriorityTree: ...

    def versions(self) -> dict[str, str]: ...


def find_opencl_device(address: str) -> Any:
    from triga.kernels.opencl.runtime import list_devices

    return list_devices()[address]

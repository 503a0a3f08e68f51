"""The OpenCL back end, which runs an algorithm's fused kernel."""

from typing import TYPE_CHECKING, Any, cast

from triga.core.work_sizes import useful_threads
from triga.kernels.algorithms import registry
from triga.kernels.compiler import settings
from triga.kernels.compiler.cache import compile_agent
from triga.kernels.compiler.errors import CompileError
from triga.kernels.config import AgentConfig, CompiledEnv
from triga.kernels.interfaces import DistributedAgent
from triga.kernels.replay.shard import MAX_SAMPLES
from triga.kernels.replay.sum_tree import PriorityTree
from triga.workers.backends.interface import Backend, find_opencl_device, package_version

if TYPE_CHECKING:
    from triga.kernels.opencl.binding import KernelSlot

_MAX_WORKING_BYTES = 2**32  # The kernel indexes its memory with 32-bit integers.


class OpenClBackend(Backend):
    name = "opencl"

    def refusal_reason(self, config: AgentConfig, address: str) -> str | None:
        if reason := registry.missing_implementation(config, self.name):
            return reason
        if config.precision != "float32":
            return f"Its kernels are in float32, and precision is {config.precision}."
        algorithm = registry.algorithm_of(config)
        if config.cnn and algorithm and not algorithm.opencl_image_agent:
            return f"It has no convolutional networks for {algorithm.settings.title}."
        if config.cnn and config.sde:
            return "It has no state-dependent exploration on images."
        device = find_opencl_device(address)
        limit = device.max_mem_alloc_size
        # With images or asynchronous agents, the transitions and the normaliser stay on the host.
        if not (config.cnn or registry.is_asynchronous(config)):
            if any(config.normalisation) and "cl_khr_fp64" not in device.extensions:
                return "normalize keeps its statistics in float64, which the driver lacks."
            if config.replay_bytes > limit:
                needed = config.replay_bytes / 1e9
                return f"The replay needs {needed:.1f} GB, and the driver allows {limit / 1e9:.1f} GB."
        try:
            working_bytes = _working_bytes(config, device)
        except CompileError as error:
            return error.reason
        if not config.cnn and working_bytes > min(limit, _MAX_WORKING_BYTES):
            return f"The networks and their batch need {working_bytes / 1e9:.1f} GB, more than it can address."
        return None

    def thread_count(self, config: AgentConfig, address: str, offered: int, updates_per_call: float) -> int:
        from triga.kernels.opencl.runtime import find_threaded_device
        from triga.workers.backends.opencl_kernels import update_flops

        if config.cnn:
            threads = offered
        elif registry.is_asynchronous(config):
            threads = 1
        else:
            threads = useful_threads(update_flops(config) * min(1, updates_per_call), config.batch_size, offered)
        return threads if threads > 1 and find_threaded_device(find_opencl_device(address), threads) else 1

    def create_agent(
        self,
        config: AgentConfig,
        address: str,
        threads: int = 1,
        compiled_env: CompiledEnv | None = None,
        slot: "KernelSlot | None" = None,
    ) -> DistributedAgent:
        """Raises CompileError if the agent cannot be compiled, or its kernel differs from torch."""
        from triga.kernels.opencl import image_agents, role_agent
        from triga.workers.backends import opencl_kernels

        request = opencl_kernels.KernelRequest(config, address, threads, compiled_env)
        opencl_kernels.require_checked(request)
        if slot:
            return role_agent.FusedRoleAgent(config, opencl_kernels.shared_runtime(address), compiled_env, slot=slot)
        runtime = opencl_kernels.create_runtime(address, threads)
        if config.cnn:
            return cast(DistributedAgent, image_agents.create_image_agent(config, runtime))
        return cast(DistributedAgent, opencl_kernels.create_kernel(request, runtime))

    def create_sum_tree(self, address: str, capacity: int, alpha: float, epsilon: float) -> PriorityTree:
        from triga.kernels.opencl.sum_tree import SumTree
        from triga.workers.backends.opencl_kernels import create_runtime

        return SumTree(create_runtime(address), capacity, alpha, epsilon, MAX_SAMPLES)

    def versions(self) -> dict[str, str]:
        return {"pyopencl": package_version("pyopencl")}


def _working_bytes(config: AgentConfig, device: Any) -> int:
    """A plug-in's networks are known only once it is compiled, which may raise CompileError."""
    if not settings.has_users_code(config):
        return config.working_bytes
    from triga.kernels.opencl.layout import MemoryLayout
    from triga.kernels.opencl.runtime import Tiling

    return MemoryLayout(config, compile_agent(config), Tiling.for_device(device), threads=1, settings=0).memory.size

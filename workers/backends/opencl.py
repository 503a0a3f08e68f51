"""The OpenCL back end, which runs an algorithm's fused kernel."""

from functools import cache
from typing import TYPE_CHECKING, cast

from triga.core.work_sizes import useful_groups, useful_threads
from triga.kernels.algorithms import registry
from triga.kernels.config import AgentConfig, CompiledEnv
from triga.kernels.interfaces import A3cServer, DistributedAgent
from triga.kernels.replay.shard import MAX_SAMPLES
from triga.kernels.replay.sum_tree import PriorityTree
from triga.workers.backends.interface import Backend, find_opencl_device, package_version

if TYPE_CHECKING:
    from triga.kernels.opencl.binding import KernelSlot
    from triga.kernels.opencl.runtime import Runtime

_MAX_WORKING_BYTES = 2**32  # The kernel indexes its memory with 32-bit integers.


class OpenClBackend(Backend):
    name = "opencl"

    def refusal_reason(self, config: AgentConfig, address: str) -> str | None:
        if reason := registry.missing_implementation(config, self.name):
            return reason
        if config.extractor:
            return "features_extractor is a torch module."
        if config.precision != "float32":
            return f"Its kernels are in float32, and precision is {config.precision}."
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
        if not config.cnn and config.working_bytes > min(limit, _MAX_WORKING_BYTES):
            return f"The networks and their batch need {config.working_bytes / 1e9:.1f} GB, more than it can address."
        return None

    def thread_count(self, config: AgentConfig, address: str, offered: int, updates_per_call: float) -> int:
        from triga.kernels.opencl.runtime import find_threaded_device

        if config.cnn:
            threads = offered
        elif registry.is_asynchronous(config):
            threads = 1
        else:
            threads = useful_threads(config.update_flops * min(1, updates_per_call), config.batch_size, offered)
        return threads if threads > 1 and find_threaded_device(find_opencl_device(address), threads) else 1

    def create_agent(
        self,
        config: AgentConfig,
        address: str,
        threads: int = 1,
        compiled_env: CompiledEnv | None = None,
        slot: "KernelSlot | None" = None,
    ) -> DistributedAgent:
        from triga.kernels.opencl import image_agents, role_agent

        runtime = _shared_runtime(address) if slot else _create_runtime(address, threads)
        if config.cnn:
            return cast(DistributedAgent, image_agents.create_image_agent(config, runtime))
        if runtime.tiling.lanes > 1 and not (slot or config.partial_batches):
            threads = useful_groups(config.update_flops, config.batch_size, runtime.device.max_compute_units)
        return role_agent.FusedRoleAgent(config, runtime, compiled_env, threads, slot)

    def create_a3c_server(self, config: AgentConfig, address: str, threads: int = 1) -> A3cServer:
        from triga.kernels.opencl.network_service import NetworkService

        if config.cnn:
            return super().create_a3c_server(config, address, threads)
        return NetworkService(config, _create_runtime(address))

    def create_sum_tree(self, address: str, capacity: int, alpha: float, epsilon: float) -> PriorityTree:
        from triga.kernels.opencl.sum_tree import SumTree

        return SumTree(_create_runtime(address), capacity, alpha, epsilon, MAX_SAMPLES)

    def versions(self) -> dict[str, str]:
        return {"pyopencl": package_version("pyopencl")}


def _create_runtime(address: str, threads: int = 1) -> "Runtime":
    from triga.kernels.opencl.runtime import Runtime, find_threaded_device

    device = find_opencl_device(address) if threads == 1 else find_threaded_device(find_opencl_device(address), threads)
    assert device, "thread_count has found one"
    return Runtime(device, precompiles=True)


# Batched runs share one runtime. Otherwise each of thousands of runs would have a command queue.
_shared_runtime = cache(_create_runtime)

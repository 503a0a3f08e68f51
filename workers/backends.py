"""Which back end trains a run. Each loads its library only when it is asked."""

import importlib
from functools import cache
from importlib import metadata
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

from triga.kernels.config import Config, OffPolicyConfig, World
from triga.kernels.fpga.design import REPLAY, Need
from triga.kernels.interfaces import Detachable, Server
from triga.kernels.shard import MOST_SAMPLES
from triga.kernels.sum_tree import SumTree, Tree
from triga.workers.fpga import boards
from triga.workers.problems import BadInput
from triga.workers.protocol import BackendName, Device
from triga.workers.roles.pacing import useful_groups, useful_threads

if TYPE_CHECKING:
    from triga.kernels.opencl.berths import Berth
    from triga.kernels.opencl.runtime import Runtime

version = cache(metadata.version)


class Backend(Protocol):
    name: BackendName

    def obstacle(self, config: Config, address: str) -> str | None:
        """Why it cannot run this on a device that it reaches, if it cannot. It never substitutes another."""

    def threads(self, config: Config, address: str, offered: int, updates_per_call: float) -> int:
        """How many of the offered cores it would use."""

    def agent(
        self, config: Config, address: str, threads: int = 1, world: World | None = None, berth: "Berth | None" = None
    ) -> Detachable: ...

    def server(self, config: Config, address: str, threads: int = 1) -> Server:
        """For A3C."""

    def switch_threads(self, threads: int) -> bool:
        """False where that takes a new agent."""

    def tree(self, address: str, capacity: int, alpha: float, epsilon: float) -> Tree: ...

    def versions(self) -> dict[str, str]: ...


class OpenCL:
    name: BackendName = "opencl"

    def obstacle(self, config: Config, address: str) -> str | None:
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

    def threads(self, config: Config, address: str, offered: int, updates_per_call: float) -> int:
        from triga.kernels.opencl.runtime import threaded_twin

        useful = useful_threads(config.update_flops * min(1, updates_per_call), config.batch_size, offered)
        useful = offered if config.cnn else 1 if config.algorithm == "a3c" else useful
        return useful if useful > 1 and threaded_twin(self._device(address), useful) else 1

    def agent(
        self, config: Config, address: str, threads: int = 1, world: World | None = None, berth: "Berth | None" = None
    ) -> Detachable:
        from triga.kernels.opencl import detached, pixels

        runtime = _shared_runtime(address) if berth else _runtime(address, threads)
        if config.cnn:
            return cast(Detachable, pixels.agent_for(config, runtime))
        if runtime.tiling.lanes > 1 and not (berth or config.partial):
            threads = useful_groups(config.update_flops, config.batch_size, runtime.device.max_compute_units)
        return detached.DetachableAgent(config, runtime, world, threads, berth)

    def server(self, config: Config, address: str, threads: int = 1) -> Server:
        from triga.kernels.opencl.served import Served

        return cast(Server, self.agent(config, address, threads)) if config.cnn else Served(config, _runtime(address))

    def switch_threads(self, threads: int) -> bool:
        return False

    def tree(self, address: str, capacity: int, alpha: float, epsilon: float) -> Tree:
        from triga.kernels.opencl import sum_tree

        return sum_tree.SumTree(_runtime(address), capacity, alpha, epsilon, MOST_SAMPLES)

    def versions(self) -> dict[str, str]:
        return {"pyopencl": version("pyopencl")}

    def _device(self, address: str) -> Any:
        from triga.kernels.opencl.runtime import list_devices

        return list_devices()[address]


def _runtime(address: str, threads: int = 1) -> "Runtime":
    from triga.kernels.opencl.runtime import Runtime, list_devices, threaded_twin

    device = list_devices()[address] if threads == 1 else threaded_twin(list_devices()[address], threads)
    assert device, "threads() has found one"
    return Runtime(device, compile_apart=True)


_shared_runtime = cache(_runtime)  # or each of a fleet's thousands would have a queue


class Torch:
    name: BackendName = "torch"

    def obstacle(self, config: Config, address: str) -> str | None:
        if address.startswith(("GPU-", "MIG-")):  # A worker's runner selects such a device, and finds it at cuda:0.
            return f"CUDA does not show this device to this process. Start it with CUDA_VISIBLE_DEVICES={address}."
        is_unfit = config.precision == "tf32" and not address.startswith("cuda")
        return "precision: tf32 needs a CUDA card." if is_unfit else None

    def threads(self, config: Config, address: str, offered: int, updates_per_call: float) -> int:
        return offered

    def agent(
        self, config: Config, address: str, threads: int = 1, world: World | None = None, berth: "Berth | None" = None
    ) -> Detachable:
        import torch

        assert world is None
        assert berth is None
        torch.set_num_threads(threads)
        return cast(Detachable, torch_agent(config, address))

    def server(self, config: Config, address: str, threads: int = 1) -> Server:
        return cast(Server, self.agent(config, address, threads))

    def switch_threads(self, threads: int) -> bool:
        import torch

        torch.set_num_threads(threads)
        return True

    def tree(self, address: str, capacity: int, alpha: float, epsilon: float) -> Tree:
        """In NumPy, as a torch learner's own is. So it is for a CPU only."""
        return SumTree(capacity, alpha, epsilon)

    def versions(self) -> dict[str, str]:
        return {"torch": version("torch")}


class Fpga:
    name: BackendName = "fpga"

    def obstacle(self, config: Config, address: str) -> str | None:
        return boards.inventory_at(address).obstacle(Need.of(config)) or None

    def threads(self, config: Config, address: str, offered: int, updates_per_call: float) -> int:
        return 1

    def agent(
        self, config: Config, address: str, threads: int = 1, world: World | None = None, berth: "Berth | None" = None
    ) -> Detachable:
        from triga.kernels.fpga import a3c, learner

        kind: Any = learner.Agent if isinstance(config, OffPolicyConfig) else a3c.Agent
        return cast(Detachable, kind(config, boards.hold(address, Need.of(config))))

    def server(self, config: Config, address: str, threads: int = 1) -> Server:
        return cast(Server, self.agent(config, address))

    def switch_threads(self, threads: int) -> bool:
        return False

    def tree(self, address: str, capacity: int, alpha: float, epsilon: float) -> Tree:
        from triga.kernels.fpga import replay

        return replay.SumTree(boards.hold(address, REPLAY), capacity, alpha, epsilon)

    def versions(self) -> dict[str, str]:
        return {"pyopencl": version("pyopencl"), "bitstream": boards.loaded_here()}


def torch_agent(config: Config, device: str) -> Any:
    make = config.plugin or importlib.import_module(f"triga.kernels.pytorch.{config.algorithm}").Agent
    return make(config, device)


BACKENDS: dict[BackendName, Backend] = {"opencl": OpenCL(), "torch": Torch(), "fpga": Fpga()}  # in auto's order


class Choice(NamedTuple):
    backend: Backend
    reason: str


def choose(wanted: str, config: Config, device: Device, fastest: BackendName | None = None) -> Choice:
    if wanted == "auto" and fastest:
        return Choice(
            choose(fastest, config, device).backend, "The composer predicts that it is the best here, for these shapes."
        )
    passed_over = []
    for name, backend in BACKENDS.items():
        if wanted not in (name, "auto") or (wanted == "auto" and (name == "fpga") != (device.kind == "fpga")):
            continue
        if name in device.addresses:
            obstacle = backend.obstacle(config, device.addresses[name])
        else:
            obstacle = device.problems.get(name, "It has no driver for this device.")
        if obstacle:
            passed_over.append(f"{name} cannot run this on {device.key}. {obstacle}")
        elif wanted == name:
            return Choice(backend, "The spec asks for it.")
        elif name == "fpga":
            return Choice(backend, "It is the board's own back end.")
        else:
            return Choice(backend, " ".join(passed_over) or "auto takes the fused kernel wherever it can run.")
    raise BadInput.at("backend", " ".join(passed_over))

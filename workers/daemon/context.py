"""The resources that all of a worker's attempts and side jobs share."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path

from triga.core import code_snapshots, module_store
from triga.core.errors import BadInput
from triga.core.protocol import DeviceInfo, LinkSettings, ModuleSnapshot, UserCode
from triga.workers.daemon.connection.server_client import KeepTrying, ServerClient
from triga.workers.daemon.devices import discovery
from triga.workers.daemon.resource_limits import ResourceLimits
from triga.workers.daemon.runners import affinity
from triga.workers.daemon.runners.batched_runs import BatchCollector
from triga.workers.daemon.runners.handle import Runner
from triga.workers.daemon.runners.runner_pool import RunnerPool
from triga.workers.envs.user_code import module_snapshots


class WorkerContext:
    def __init__(self, server: ServerClient, folder: Path, devices: list[DeviceInfo], limits: ResourceLimits) -> None:
        cpu = devices[0]
        self.server = server
        self.folder = folder
        self.attempts_folder = folder / "attempts"
        self.snapshot_store = folder / module_store.STORE
        self.devices = {device.key: device for device in devices}
        self.limits = limits
        self.link_settings = LinkSettings(secret="")  # The worker replaces these once it has joined.
        self.batches = BatchCollector()
        self.cores = affinity.CoreAllocator(cpu.cores)
        self._board_locks = {device.key: threading.Lock() for device in devices if device.board}
        preload = "opencl" if "opencl" in cpu.addresses else "torch"
        self.runners = RunnerPool(preload, list(limits.modules), affinity.NO_GPUS, cpu.cores)

    @contextlib.contextmanager
    def borrow_runner(
        self, device: DeviceInfo, cores: float, threads: int = 1, owner: int | None = None, waits_for_core: bool = False
    ) -> Iterator[tuple[Runner, DeviceInfo]]:
        """Lends a runner that is pinned to its cores, and that sees no other accelerator than `device`.

        It also yields the device, with the addresses under which that runner finds it.
        `owner` is an attempt's id, or None for a measurement. The roles of a split run all give their coordinator's.
        """
        variables, addresses = affinity.isolate_device(device)
        if threads > 1:
            variables = variables | discovery.pocl_variables(threads)
        with (
            self._lock_board(device, wait=owner is not None) if device.board else contextlib.nullcontext(),
            self.cores.take(1 if waits_for_core else cores, owner, waits_for_core) as taken,
            self.runners.borrow(variables) as runner,
        ):
            affinity.pin(runner.process.pid, taken)
            yield runner, device.model_copy(update={"addresses": device.addresses | addresses})

    def fetch_code(self, code: UserCode, route: str, folder: Path, keep_trying: KeepTrying) -> UserCode:
        """Returns `code` with its folder on this host. The worker checks --allow-code itself, as the server does."""
        if isinstance(code, ModuleSnapshot):
            if code.digest not in self.list_module_snapshots():
                raise BadInput.at("code", f"This host no longer has the snapshot {code.digest[:12]} of its module.")
            return code.model_copy(update={"folder": self.snapshot_store / code.digest})
        if code.project not in self.limits.code_projects:
            raise BadInput.at("code", f"This host takes no code from {code.project}. See --allow-code.")
        zip_file = folder.with_suffix(".zip")
        self.server.download(route, zip_file, keep_trying)
        code_snapshots.unpack(zip_file.read_bytes(), folder)
        return code.model_copy(update={"folder": folder})

    def list_module_snapshots(self) -> list[str]:
        return module_snapshots.list_digests(self.snapshot_store, self.limits.modules)

    @contextlib.contextmanager
    def _lock_board(self, device: DeviceInfo, wait: bool) -> Iterator[None]:
        """A measurement reserves nothing. So a run waits for an FPGA board, and a measurement fails if it is taken."""
        lock = self._board_locks[device.key]
        if not lock.acquire(blocking=wait):
            raise BadInput.at("", "A run holds the board.")
        try:
            yield
        finally:
            lock.release()

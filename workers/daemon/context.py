"""What a worker's attempts, probes and benchmarks all work with."""

import contextlib
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from triga.core import code_snapshots, module_store, protocol
from triga.core.errors import BadInput
from triga.core.protocol import (
    BenchmarkAnswer,
    DeviceInfo,
    LinkBenchmarkAnswer,
    LinkBenchmarkRequest,
    LinkSettings,
    ModuleSnapshot,
    ProbeAnswer,
    ProbeRequest,
    ProfileAnswer,
    ProfileRequest,
    ProjectSnapshot,
    RecordAnswer,
    RecordRequest,
)
from triga.workers.daemon.connection.server_client import ServerClient
from triga.workers.daemon.devices import discovery
from triga.workers.daemon.resource_limits import ResourceLimits
from triga.workers.daemon.runners import affinity
from triga.workers.daemon.runners.batched_runs import BatchCollector
from triga.workers.daemon.runners.handle import Runner, RunnerDied, RunnerPool
from triga.workers.daemon.runners.messages import BenchmarkRequest
from triga.workers.envs.user_code import module_snapshots
from triga.workers.training.transport import link_benchmark
from triga.workers.training.transport.interfaces import LinkError
from triga.workers.training.transport.multiplexer import Multiplexer

_BENCHMARK_SECONDS = 300.0
_RECORDING_SECONDS = 600.0  # a render() that hangs holds up the host's other videos so long
_CALLER_SECONDS = 30.0
_HEADLESS = {"SDL_VIDEODRIVER": "dummy", "LP_NUM_THREADS": "1"}  # the second is for Mesa's software renderer


class WorkerContext:
    def __init__(self, server: ServerClient, folder: Path, devices: list[DeviceInfo], lending: ResourceLimits) -> None:
        self.server = server
        self.folder = folder
        self._snapshot_store = folder / module_store.STORE
        self.devices = {device.key: device for device in devices}
        self.lending = lending
        self.wiring = LinkSettings(secret="")  # until it has joined
        self.convoys = BatchCollector()
        self.cores = affinity.CoreAllocator(devices[0].cores)
        self._boards = {device.key: threading.Lock() for device in devices if device.board}
        preload = "opencl" if "opencl" in devices[0].addresses else "torch"
        self.runners = RunnerPool(preload, list(lending.modules), affinity.isolate_device()[0], devices[0].cores)

    @contextlib.contextmanager
    def runner_for(
        self, device: DeviceInfo, cores: float, threads: int = 1, run: int | None = None, is_brief: bool = False
    ) -> Iterator[tuple[Runner, DeviceInfo]]:
        """Pinned to its cores, with the device as that runner finds it."""
        variables, addresses = affinity.isolate_device(device)
        if threads > 1:
            variables = variables | discovery.pocl_variables(threads)
        with (
            self._turn_on(device, waits=run is not None),
            self.cores.take(1 if is_brief else cores, run, is_brief) as taken,
            self.runners.borrow(variables) as runner,
        ):
            affinity.pin(runner.process.pid, taken)
            yield runner, device.model_copy(update={"addresses": device.addresses | addresses})

    @contextlib.contextmanager
    def _turn_on(self, device: DeviceInfo, waits: bool) -> Iterator[None]:
        """Measuring reserves nothing. So a run waits for it to leave a board, and it gives way to a run."""
        turn = self._boards.get(device.key) or threading.Lock()
        if not turn.acquire(blocking=waits):
            raise BadInput.at("", "A run holds the board.")
        try:
            yield
        finally:
            turn.release()

    def fetch_code(
        self, code: ProjectSnapshot | ModuleSnapshot, route: str, folder: Path, wanted: Callable[[], bool]
    ) -> ProjectSnapshot | ModuleSnapshot:
        """The operator's word is checked here too, whatever the server believes."""
        if isinstance(code, ModuleSnapshot):
            if code.digest not in self._module_digests():
                raise BadInput.at("code", f"This host no longer has the snapshot {code.digest[:12]} of its module.")
            return code.model_copy(update={"folder": self._snapshot_store / code.digest})
        if code.project not in self.lending.code_projects:
            raise BadInput.at("code", f"This host takes no code from {code.project}. See --allow-code.")
        self.server.download(route, packed := folder.with_suffix(".zip"), wanted)
        code_snapshots.unpack(packed.read_bytes(), folder)
        return code.model_copy(update={"folder": folder})

    def probe(self, request: ProbeRequest, number: int = 0) -> ProbeAnswer:
        try:
            with contextlib.ExitStack() as stack:
                code = self._borrow(request.code, f"probes/{number}", stack)
                request = request.model_copy(update={"code": code, "snapshot_store": self._snapshot_store})
                runner = stack.enter_context(self.runners.borrow())
                affinity.pin(runner.process.pid, self.cores.lent)
                *_, answer = runner.request(request, protocol.PROBE_SECONDS)
        except RunnerDied as death:
            problem = f"The process that loads the environment {death}. {death.output[-1000:]}".strip()
            return ProbeAnswer(problems=[("env", problem)])
        except (BadInput, OSError) as error:
            return ProbeAnswer(problems=[("", str(error))])
        assert isinstance(answer, ProbeAnswer)
        if answer.module_digest:
            packed = self._snapshot_store / answer.module_digest / module_store.ZIP
            self.server.report(f"probes/{number}/module-snapshot", packed)
        if not answer.environments:
            return answer
        environments = answer.environments.model_copy(update={"module_snapshots": self._module_digests()})
        return answer.model_copy(update={"environments": environments})

    def _module_digests(self) -> list[str]:
        return module_snapshots.list_digests(self._snapshot_store, self.lending.modules)

    def benchmark(self, key: str) -> BenchmarkAnswer:
        try:
            with self.runner_for(self.devices[key], cores=1) as (runner, device):
                runner.reusable = False  # it loads every back end
                *_, answer = runner.request(BenchmarkRequest(device=device), _BENCHMARK_SECONDS)
        except RunnerDied as death:
            return BenchmarkAnswer(problem=f"Its process {death}.")
        except BadInput as error:
            return BenchmarkAnswer(problem=str(error))
        assert isinstance(answer, BenchmarkAnswer)
        return answer

    def profile(self, number: int, key: str, request: ProfileRequest) -> ProfileAnswer:
        try:
            with contextlib.ExitStack() as stack:
                code = self._borrow(request.code, f"profiles/{number}", stack)
                runner, device = stack.enter_context(
                    self.runner_for(self.devices[key], request.threads, request.threads)
                )
                runner.reusable = False  # it loads every back end
                *_, answer = runner.request(
                    request.model_copy(update={"device": device, "code": code}), _BENCHMARK_SECONDS
                )
        except RunnerDied as death:
            return ProfileAnswer(problem=f"Its process {death}.")
        except (BadInput, OSError) as error:
            return ProfileAnswer(problem=str(error))
        assert isinstance(answer, ProfileAnswer)
        return answer

    def record(self, number: int, request: RecordRequest) -> RecordAnswer:
        """It reserves nothing, and shares the lent cores with training. The video is sent before this returns."""
        route = f"recordings/{number}"
        try:
            with contextlib.ExitStack() as stack:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=self.folder)))
                paths = {"policy": folder / "policy.safetensors", "video": folder / "video.webm"}
                self.server.download(f"{route}/policy", paths["policy"], lambda: False)
                request = request.model_copy(update={**paths, "code": self._borrow(request.code, route, stack)})
                runner = stack.enter_context(self.runners.borrow(affinity.isolate_device()[0] | _HEADLESS))
                affinity.pin(runner.process.pid, self.cores.lent)
                *_, answer = runner.request(request, _RECORDING_SECONDS)
                assert isinstance(answer, RecordAnswer)
                if not answer.problem:
                    self.server.report(f"{route}/video", paths["video"])
                return answer
        except RunnerDied as death:
            return RecordAnswer(problem=f"Its process {death}. {death.output[-500:]}".strip())
        except (BadInput, OSError) as error:
            return RecordAnswer(problem=str(error))

    def gauge(self, request: LinkBenchmarkRequest, answer: Callable[[LinkBenchmarkAnswer], None]) -> None:
        try:
            with Multiplexer(
                self.wiring.model_copy(update={"secret": request.secret, "spans_hosts": True})
            ) as exchange:
                if request.endpoint:
                    answer(LinkBenchmarkAnswer(speed=link_benchmark.measure(exchange, request.endpoint)))
                else:
                    answer(LinkBenchmarkAnswer(endpoint=exchange.listen()))
                    link_benchmark.echo(exchange, _CALLER_SECONDS)
        except LinkError as error:
            answer(LinkBenchmarkAnswer(problem=str(error)))

    def _borrow(
        self, code: ProjectSnapshot | ModuleSnapshot | None, route: str, stack: contextlib.ExitStack
    ) -> ProjectSnapshot | ModuleSnapshot | None:
        if not code:
            return None
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=self.folder)), "code")
        return self.fetch_code(code, f"{route}/code", folder, lambda: False)

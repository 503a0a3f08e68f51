"""The work that a worker does besides training: probes, benchmarks, profiles and videos. None reserves resources."""

import contextlib
import logging
import tempfile
from functools import partial
from pathlib import Path

from triga.core import module_store, protocol
from triga.core.error_text import describe_exception
from triga.core.errors import BadInput
from triga.core.protocol import BenchmarkAnswer, LinkBenchmarkAnswer, ProbeAnswer, ProfileAnswer, RecordAnswer
from triga.workers.daemon.connection.server_client import ServerRefused, ServerUnreachable, try_once
from triga.workers.daemon.context import WorkerContext
from triga.workers.daemon.runners import affinity
from triga.workers.daemon.runners.handle import RunnerDied
from triga.workers.daemon.runners.messages import BenchmarkRequest
from triga.workers.training.transport import link_benchmark
from triga.workers.training.transport.interfaces import LinkError
from triga.workers.training.transport.multiplexer import Multiplexer

_BENCHMARK_SECONDS = 300.0
_RECORDING_SECONDS = 600.0  # A render() that hangs delays the host's other videos for this long.
_LINK_WAIT_SECONDS = 30.0
_HEADLESS = {"SDL_VIDEODRIVER": "dummy", "LP_NUM_THREADS": "1"}  # The second is for Mesa's software renderer.
log = logging.getLogger(__name__)


def probe(context: WorkerContext, request: protocol.ProbeRequest, probe_id: int = 0) -> ProbeAnswer:
    try:
        with contextlib.ExitStack() as stack:
            code = _fetch_temporary_code(context, request.code, f"probes/{probe_id}", stack)
            request = request.model_copy(update={"code": code, "snapshot_store": context.snapshot_store})
            runner = stack.enter_context(context.runners.borrow())
            affinity.pin(runner.process.pid, context.cores.offered)
            *_, answer = runner.request(request, protocol.PROBE_SECONDS)
    except RunnerDied as death:
        problem = f"The process that loads the environment {death}. {death.output[-1000:]}".strip()
        return ProbeAnswer(problems=[("env", problem)])
    except (BadInput, OSError) as error:
        return ProbeAnswer(problems=[("", str(error))])
    assert isinstance(answer, ProbeAnswer)
    if answer.module_digest:
        zip_file = context.snapshot_store / answer.module_digest / module_store.ZIP
        context.server.report(f"probes/{probe_id}/module-snapshot", zip_file)
    if not answer.environments:
        return answer
    environments = answer.environments.model_copy(update={"module_snapshots": context.list_module_snapshots()})
    return answer.model_copy(update={"environments": environments})


def benchmark(context: WorkerContext, device_key: str) -> BenchmarkAnswer:
    try:
        with context.borrow_runner(context.devices[device_key], cores=1) as (runner, device):
            runner.reusable = False  # It loads every back end.
            *_, answer = runner.request(BenchmarkRequest(device=device), _BENCHMARK_SECONDS)
    except RunnerDied as death:
        return BenchmarkAnswer(problem=f"Its process {death}.")
    except BadInput as error:
        return BenchmarkAnswer(problem=str(error))
    assert isinstance(answer, BenchmarkAnswer)
    return answer


def profile(
    context: WorkerContext, request: protocol.ProfileRequest, profile_id: int, device_key: str
) -> ProfileAnswer:
    try:
        with contextlib.ExitStack() as stack:
            code = _fetch_temporary_code(context, request.code, f"profiles/{profile_id}", stack)
            borrowed = context.borrow_runner(context.devices[device_key], request.threads, threads=request.threads)
            runner, device = stack.enter_context(borrowed)
            runner.reusable = False  # It loads every back end.
            request = request.model_copy(update={"device": device, "code": code})
            *_, answer = runner.request(request, _BENCHMARK_SECONDS)
    except RunnerDied as death:
        return ProfileAnswer(problem=f"Its process {death}.")
    except (BadInput, OSError) as error:
        return ProfileAnswer(problem=str(error))
    assert isinstance(answer, ProfileAnswer)
    return answer


def benchmark_link(context: WorkerContext, request: protocol.LinkBenchmarkRequest, benchmark_id: int) -> None:
    """This job reports its own answer, because the host that listens must do so before it has finished."""
    send_answer = partial(context.server.report, f"link-benchmarks/{benchmark_id}")
    settings = context.link_settings.model_copy(update={"secret": request.secret, "spans_hosts": True})
    try:
        with Multiplexer(settings) as multiplexer:
            if request.endpoint:
                send_answer(LinkBenchmarkAnswer(speed=link_benchmark.measure(multiplexer, request.endpoint)))
            else:
                send_answer(LinkBenchmarkAnswer(endpoint=multiplexer.listen()))
                link_benchmark.echo(multiplexer, _LINK_WAIT_SECONDS)
    except LinkError as error:
        send_answer(LinkBenchmarkAnswer(problem=str(error)))


def record_video(context: WorkerContext, request: protocol.RecordRequest, recording_id: int) -> RecordAnswer:
    """Every error becomes an answer, because the server sends this host no other video until it has one."""
    if not request.spec.evaluation.videos:
        return RecordAnswer(problem="Videos are off: evaluation.videos is 0.")
    try:
        return _record_and_upload(context, request, f"recordings/{recording_id}")
    except RunnerDied as death:
        return RecordAnswer(problem=f"Its process {death}. {death.output[-500:]}".strip())
    except (BadInput, OSError) as error:
        return RecordAnswer(problem=str(error))
    except ServerUnreachable:
        raise  # The server asks again once it is back.
    except ServerRefused as refusal:
        return RecordAnswer(problem=f"The server refused its worker. {refusal}")
    except Exception as error:
        log.exception("Recording %s failed.", recording_id)
        return RecordAnswer(problem=f"Its worker raised {describe_exception(error)}")


def _record_and_upload(context: WorkerContext, request: protocol.RecordRequest, route: str) -> RecordAnswer:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=context.folder)))
        policy, video = folder / "policy.safetensors", folder / "video.webm"
        context.server.download(f"{route}/policy", policy, try_once)
        code = _fetch_temporary_code(context, request.code, route, stack)
        request = request.model_copy(update={"policy": policy, "video": video, "code": code})
        runner = stack.enter_context(context.runners.borrow(affinity.NO_GPUS | _HEADLESS))
        affinity.pin(runner.process.pid, context.cores.offered)
        *_, answer = runner.request(request, _RECORDING_SECONDS)
        assert isinstance(answer, RecordAnswer)
        if not answer.problem:
            context.server.report(f"{route}/video", video)
        return answer


def _fetch_temporary_code(
    context: WorkerContext, code: protocol.UserCode | None, route: str, stack: contextlib.ExitStack
) -> protocol.UserCode | None:
    if not code:
        return None
    parent = stack.enter_context(tempfile.TemporaryDirectory(dir=context.folder))
    return context.fetch_code(code, f"{route}/code", Path(parent, "code"), try_once)

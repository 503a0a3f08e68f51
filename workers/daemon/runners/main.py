"""A runner: the subprocess that trains and probes, so that a crash or a leak stays there.

Requests arrive on standard input and answers leave by their own pipe, one JSON object a line. What an
environment prints goes to standard output, and becomes the run's log.
"""

import faulthandler
import gc
import importlib
import os
import queue
import shutil
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TextIO

from triga.core import checkpoints
from triga.core.error_text import describe_exception
from triga.core.errors import BadInput
from triga.core.protocol import (
    Ended,
    Event,
    Job,
    Message,
    ProbeRequest,
    ProfileAnswer,
    ProfileRequest,
    RecordAnswer,
    RecordRequest,
)
from triga.workers.daemon.profiling import update_benchmark
from triga.workers.daemon.runners import probing
from triga.workers.daemon.runners.messages import (
    REQUEST,
    BatchEnded,
    BatchEvent,
    BatchRequest,
    BenchmarkRequest,
    RunnerRequest,
    StopCommand,
    needs_exit_after,
)
from triga.workers.daemon.runners.process_tree import ProcessTree
from triga.workers.envs import call_tracking
from triga.workers.envs.errors import EnvError
from triga.workers.envs.user_code import imports
from triga.workers.policies import playback, rendering
from triga.workers.training.batched_runs import BatchedJob, train_batch
from triga.workers.training.jobs import run_job
from triga.workers.training.progress import StopRequest

_Work = queue.SimpleQueue[tuple[RunnerRequest, list[StopRequest]]]


def main(answers_descriptor: int, preload: str, modules: list[str]) -> None:
    faulthandler.enable()
    os.set_inheritable(answers_descriptor, False)
    answers = os.fdopen(answers_descriptor, "w", buffering=1, encoding="utf-8")
    requests = os.fdopen(os.dup(0), encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # an environment that asks for input must not read our requests

    def answer(message: Message) -> None:
        line = message.model_dump_json() + "\n"
        with writing:
            answers.write(line)

    def stop_all(*_: object) -> None:
        for stop in stops:
            stop.requested = True

    writing, stops = threading.Lock(), list[StopRequest]()
    work: _Work = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, work), daemon=True).start()
    # A batch system signals every process of a job, and expects a checkpoint.
    signal.signal(signal.SIGTERM, stop_all)
    call_tracking.allow_interruption()
    if preload:
        _warm_up(preload)
    gc.freeze()  # collections then skip what is loaded for good
    while True:
        request, stops = work.get()
        if isinstance(request, ProbeRequest):
            answer(probing.probe(request, modules))
        elif isinstance(request, BenchmarkRequest):
            answer(update_benchmark.benchmark(request.device))
        elif isinstance(request, RecordRequest):
            answer(_record(request, modules))
        elif isinstance(request, BatchRequest):
            _travel(request, stops, answer)
        elif isinstance(request, Job | ProfileRequest):
            try:
                imports.import_code(request.code, modules)
            except BadInput as error:
                refusal = Ended(state="failed", cause="refused", reason=str(error))
                answer(refusal if isinstance(request, Job) else ProfileAnswer(problem=str(error)))
            else:
                answer(run_job(request, answer, stops[0]) if isinstance(request, Job) else _profile(request))
        if modules or needs_exit_after(request):  # the next run must import that code, or program that board, afresh
            os._exit(0)
        gc.collect()  # a run is a cycle of objects, and its replay would count against the next run's memory


def _listen(requests: TextIO, work: _Work) -> None:
    stops: list[StopRequest] = []
    for line in requests:
        request = REQUEST.validate_json(line)
        if isinstance(request, StopCommand):
            for stop in stops if request.member is None else [stops[request.member]]:
                stop.requested = True
        else:
            stops = [StopRequest() for _ in (request.jobs if isinstance(request, BatchRequest) else [request])]
            work.put((request, stops))
    _end_with_descendants()  # the worker is gone


def _end_with_descendants() -> None:
    try:
        folder = Path(os.environ[call_tracking.FOLDER_VARIABLE])
        ProcessTree(os.getpid(), folder).kill()
        shutil.rmtree(folder, ignore_errors=True)
    finally:
        os.killpg(0, signal.SIGKILL)


def _travel(request: BatchRequest, stops: list[StopRequest], answer: Callable[[Message], None]) -> None:
    """Their environment is one of Gymnasium's own, so there is no code to import."""

    def emit(member: int, event: Event) -> None:
        answer(BatchEvent(member=member, event=event))

    train_batch([BatchedJob(job, partial(emit, at), stops[at]) for at, job in enumerate(request.jobs)])
    answer(BatchEnded())


def _profile(request: ProfileRequest) -> ProfileAnswer:
    from triga.workers.daemon.profiling import profiler

    return profiler.profile(request)


def _record(request: RecordRequest, modules: list[str]) -> RecordAnswer:
    assert request.policy
    assert request.video
    try:
        imports.import_code(request.code, modules)
        return playback.record_video(request.spec, checkpoints.load_weights(request.policy, ""), request.video)
    except (BadInput, EnvError) as error:
        if rendering.is_render_mode_error(error):  # A factory has passed it on to a class that does not take it.
            return RecordAnswer(problem=rendering.no_render_mode_message(request.spec.env))
        return RecordAnswer(problem=str(error))
    except Exception as error:  # a user can upload any file as a policy
        return RecordAnswer(problem=f"Recording raised {describe_exception(error)}")


def _warm_up(backend: str) -> None:
    if backend == "opencl":
        importlib.import_module("triga.kernels.opencl.runtime").list_devices()
    importlib.import_module(
        "triga.kernels.opencl.fused_agent" if backend == "opencl" else "triga.kernels.algorithms.dqn.agent"
    )


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], sys.argv[3:])

"""The main program of a runner: the subprocess that trains and probes, so that a crash or a leak spares the worker.

Requests arrive on standard input, and answers leave by a pipe of their own, one JSON object a line. Whatever an
environment prints goes to standard output, and becomes the run's log.
"""

import faulthandler
import gc
import importlib
import os
import queue
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TextIO

from triga.core import protocol
from triga.core.errors import BadInput
from triga.workers.daemon.profiling import update_benchmark
from triga.workers.daemon.runners import messages, probing, process_tree, recording
from triga.workers.envs import current_call
from triga.workers.envs.user_code import imports
from triga.workers.training.batched_runs import BatchedJob, train_batch
from triga.workers.training.jobs import run_job
from triga.workers.training.progress import StopRequest

_RequestQueue = queue.SimpleQueue[tuple[messages.RunnerRequest, list[StopRequest]]]
_Send = Callable[[protocol.Message], None]


def main(answers_descriptor: int, preload: str, modules: list[str]) -> None:
    faulthandler.enable()
    os.set_inheritable(answers_descriptor, False)
    answers = os.fdopen(answers_descriptor, "w", buffering=1, encoding="utf-8")
    requests = os.fdopen(os.dup(0), encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # An environment that asks for input must not read the requests.
    write_lock = threading.Lock()
    stops: list[StopRequest] = []  # one for each run of the current request

    def send(message: protocol.Message) -> None:
        line = message.model_dump_json() + "\n"
        with write_lock:
            answers.write(line)

    def stop_all(*_: object) -> None:
        for stop in stops:
            stop.requested = True

    pending: _RequestQueue = queue.SimpleQueue()
    threading.Thread(target=_read_requests, args=(requests, pending), daemon=True).start()
    # A batch system signals every process of a job, and expects a checkpoint.
    signal.signal(signal.SIGTERM, stop_all)
    current_call.allow_interruption()
    if preload:
        _preload_backend(preload)
    gc.freeze()  # Later collections skip everything that has been loaded so far.
    while True:
        request, stops = pending.get()
        match request:
            case protocol.Job():
                send(_train(request, modules, send, stops[0]))
            case messages.BatchRequest():
                send(_train_batch(request, send, stops))
            case protocol.ProbeRequest():
                send(probing.probe(request, modules))
            case messages.BenchmarkRequest():
                send(update_benchmark.benchmark(request.device))
            case protocol.ProfileRequest():
                send(_profile(request, modules))
            case protocol.RecordRequest():
                send(recording.answer(request, modules))
        if modules or messages.needs_exit_after(request):
            os._exit(0)  # The next run must import a user's code, or program the board, afresh.
        gc.collect()  # A run is a cycle of objects, and its replay would count against the next run's memory.


def _read_requests(requests: TextIO, pending: _RequestQueue) -> None:
    stops: list[StopRequest] = []
    for line in requests:
        request = messages.REQUEST.validate_json(line)
        if isinstance(request, messages.StopCommand):
            addressed = stops if request.member is None else [stops[request.member]]
            for stop in addressed:
                stop.requested = True
        else:
            run_count = len(request.jobs) if isinstance(request, messages.BatchRequest) else 1
            stops = [StopRequest() for _ in range(run_count)]
            pending.put((request, stops))
    try:  # The pipe has closed, so the worker is gone.
        process_tree.kill_tree(os.getpid(), Path(os.environ[current_call.FOLDER_VARIABLE]))
    finally:
        os.killpg(0, signal.SIGKILL)


def _train(job: protocol.Job, modules: list[str], send: _Send, stop: StopRequest) -> protocol.Ended:
    try:
        imports.import_code(job.code, modules)
    except BadInput as error:
        return protocol.Ended(state="failed", cause="refused", reason=str(error))
    return run_job(job, send, stop)


def _train_batch(request: messages.BatchRequest, send: _Send, stops: list[StopRequest]) -> messages.BatchEnded:
    """Batched runs use only Gymnasium's own environments, so there is no code to import."""

    def emit(member: int, event: protocol.Event) -> None:
        send(messages.BatchEvent(member=member, event=event))

    train_batch([BatchedJob(job, partial(emit, member), stops[member]) for member, job in enumerate(request.jobs)])
    return messages.BatchEnded()


def _profile(request: protocol.ProfileRequest, modules: list[str]) -> protocol.ProfileAnswer:
    try:
        imports.import_code(request.code, modules)
    except BadInput as error:
        return protocol.ProfileAnswer(problem=str(error))
    from triga.workers.daemon.profiling import profiler

    return profiler.profile(request)


def _preload_backend(backend: str) -> None:
    if backend == "opencl":
        importlib.import_module("triga.kernels.opencl.runtime").list_devices()
        importlib.import_module("triga.kernels.opencl.fused_agent")
    else:
        importlib.import_module("triga.kernels.pytorch.off_policy")


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], sys.argv[3:])

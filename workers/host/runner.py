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

from triga.workers import checkpoints, environment_calls, playback, rendering
from triga.workers.envs import imports
from triga.workers.envs.faults import EnvironmentFault, describe_exception
from triga.workers.host import probing, timing
from triga.workers.host.messages import REQUEST, Aboard, Arrived, Measure, Request, Stop, Together, spends_runner
from triga.workers.host.process_tree import ProcessTree
from triga.workers.problems import BadInput
from triga.workers.protocol import (
    Ended,
    Event,
    Job,
    Message,
    ProbeRequest,
    Profile,
    ProfileRequest,
    Recorded,
    RecordRequest,
)
from triga.workers.roles.casting import train
from triga.workers.roles.progress import StopRequest
from triga.workers.roles.together import Passage, train_together

_Work = queue.SimpleQueue[tuple[Request, list[StopRequest]]]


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
    environment_calls.allow_interruption()
    if preload:
        _warm_up(preload)
    gc.freeze()  # collections then skip what is loaded for good
    while True:
        request, stops = work.get()
        if isinstance(request, ProbeRequest):
            answer(probing.answer(request, modules))
        elif isinstance(request, Measure):
            answer(timing.benchmark(request.device))
        elif isinstance(request, RecordRequest):
            answer(_record(request, modules))
        elif isinstance(request, Together):
            _travel(request, stops, answer)
        elif isinstance(request, Job | ProfileRequest):
            try:
                imports.import_code(request.code, modules)
            except BadInput as error:
                refusal = Ended(state="failed", cause="refused", reason=str(error))
                answer(refusal if isinstance(request, Job) else Profile(problem=str(error)))
            else:
                answer(train(request, answer, stops[0]) if isinstance(request, Job) else _profile(request))
        if modules or spends_runner(request):  # the next run must import that code, or program that board, afresh
            os._exit(0)
        gc.collect()  # a run is a cycle of objects, and its replay would count against the next run's memory


def _listen(requests: TextIO, work: _Work) -> None:
    stops: list[StopRequest] = []
    for line in requests:
        request = REQUEST.validate_json(line)
        if isinstance(request, Stop):
            for stop in stops if request.member is None else [stops[request.member]]:
                stop.requested = True
        else:
            stops = [StopRequest() for _ in (request.jobs if isinstance(request, Together) else [request])]
            work.put((request, stops))
    _end_with_descendants()  # the worker is gone


def _end_with_descendants() -> None:
    try:
        folder = Path(os.environ[environment_calls.FOLDER_VARIABLE])
        ProcessTree(os.getpid(), folder).kill()
        shutil.rmtree(folder, ignore_errors=True)
    finally:
        os.killpg(0, signal.SIGKILL)


def _travel(request: Together, stops: list[StopRequest], answer: Callable[[Message], None]) -> None:
    """Their environment is one of Gymnasium's own, so there is no code to import."""

    def emit(member: int, event: Event) -> None:
        answer(Aboard(member=member, event=event))

    train_together([Passage(job, partial(emit, at), stops[at]) for at, job in enumerate(request.jobs)])
    answer(Arrived())


def _profile(request: ProfileRequest) -> Profile:
    from triga.workers.host import profiling

    return profiling.profile(request)


def _record(request: RecordRequest, modules: list[str]) -> Recorded:
    assert request.policy
    assert request.video
    try:
        imports.import_code(request.code, modules)
        return playback.record(request.spec, checkpoints.load_weights(request.policy, ""), request.video)
    except (BadInput, EnvironmentFault) as error:
        if rendering.rejected_render_mode(error):  # A factory has passed it on to a class that does not take it.
            return Recorded(problem=rendering.takes_no_render_mode(request.spec.env))
        return Recorded(problem=str(error))
    except Exception as error:  # a user can upload any file as a policy
        return Recorded(problem=f"Recording raised {describe_exception(error)}")


def _warm_up(backend: str) -> None:
    if backend == "opencl":
        importlib.import_module("triga.kernels.opencl.runtime").list_devices()
    importlib.import_module("triga.kernels.opencl.agent" if backend == "opencl" else "triga.kernels.pytorch.dqn")


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], sys.argv[3:])

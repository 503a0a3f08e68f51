"""A runner: the subprocess that trains and probes, so that a crash or a leak stays there.

Requests arrive on standard input and answers leave by their own pipe, one JSON object a line. What an
environment prints goes to standard output, and becomes the run's log.
"""

import faulthandler
import importlib
import os
import queue
import signal
import sys
import threading
from typing import TextIO

from triga.workers import checkpoints, playback
from triga.workers.envs import loading
from triga.workers.envs.faults import EnvironmentFault, describe_exception
from triga.workers.host import probing, timing
from triga.workers.host.messages import REQUEST, Measure, Request, Stop, uses_plugins
from triga.workers.problems import BadInput
from triga.workers.protocol import Ended, Job, Message, ProbeRequest, Profile, ProfileRequest, Recorded, RecordRequest
from triga.workers.roles.casting import train
from triga.workers.roles.progress import StopRequest


def main(answers_descriptor: int, preload: str, modules: list[str]) -> None:
    faulthandler.enable()
    os.set_inheritable(answers_descriptor, False)
    answers = os.fdopen(answers_descriptor, "w", buffering=1, encoding="utf-8")
    requests = os.fdopen(os.dup(0), encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # an environment that asks for input must not read our requests

    def answer(message: Message) -> None:
        answers.write(message.model_dump_json() + "\n")

    work: queue.SimpleQueue[tuple[Request, StopRequest]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, work), daemon=True).start()
    stop = StopRequest()
    # A batch system signals every process of a job, and expects a checkpoint.
    signal.signal(signal.SIGTERM, lambda *_: setattr(stop, "requested", True))
    if preload:
        _warm_up(preload)
    while True:
        request, stop = work.get()
        if isinstance(request, ProbeRequest):
            answer(probing.answer(request, modules))
        elif isinstance(request, Measure):
            answer(timing.benchmark(request.device))
        elif isinstance(request, RecordRequest):
            answer(_record(request, modules))
        elif isinstance(request, Job | ProfileRequest):
            try:
                loading.import_code(request.code, modules)
            except BadInput as error:
                refusal = Ended(state="failed", cause="refused", reason=str(error))
                answer(refusal if isinstance(request, Job) else Profile(problem=str(error)))
            else:
                answer(train(request, answer, stop) if isinstance(request, Job) else _profile(request))
        if modules or uses_plugins(request):  # the next run must import that code afresh
            os._exit(0)


def _listen(requests: TextIO, work: "queue.SimpleQueue[tuple[Request, StopRequest]]") -> None:
    stop = StopRequest()
    for line in requests:
        request = REQUEST.validate_json(line)
        if isinstance(request, Stop):
            stop.requested = True
        else:
            stop = StopRequest()
            work.put((request, stop))
    os.killpg(0, signal.SIGKILL)  # the worker is gone: end, with whatever the environment started


def _profile(request: ProfileRequest) -> Profile:
    from triga.workers.host import profiling

    return profiling.profile(request)


def _record(request: RecordRequest, modules: list[str]) -> Recorded:
    assert request.policy
    assert request.video
    try:
        loading.import_code(request.code, modules)
        return playback.record(request.spec, checkpoints.load_weights(request.policy, ""), request.video)
    except (BadInput, EnvironmentFault) as error:
        return Recorded(problem=str(error))
    except Exception as error:  # a user can upload any file as a policy
        return Recorded(problem=f"Recording raised {describe_exception(error)}")


def _warm_up(backend: str) -> None:
    if backend == "opencl":
        importlib.import_module("triga.kernels.opencl.runtime").list_devices()
    importlib.import_module("triga.kernels.opencl.agent" if backend == "opencl" else "triga.kernels.pytorch.dqn")


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], sys.argv[3:])

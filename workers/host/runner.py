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

from triga.workers.envs import check, loading
from triga.workers.host.messages import REQUEST, Request, Stop
from triga.workers.problems import BadInput
from triga.workers.protocol import Ended, Environments, Job, Message, ProbeAnswer, ProbeRequest
from triga.workers.roles.progress import StopRequest
from triga.workers.roles.run import train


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
    _warm_up(preload)
    while True:
        request, stop = work.get()
        if isinstance(request, ProbeRequest):
            answer(_probe(request, modules))
        elif isinstance(request, Job):
            try:
                loading.import_modules(modules)
            except BadInput as error:
                answer(Ended(state="failed", cause="refused", reason=str(error)))
            else:
                answer(train(request, answer, stop))
        if modules:  # the next run must import them afresh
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


def _warm_up(backend: str) -> None:
    if backend == "opencl":
        importlib.import_module("triga.kernels.opencl.runtime").list_devices()
    importlib.import_module(f"triga.kernels.{'pytorch' if backend == 'torch' else backend}.dqn")


def _probe(request: ProbeRequest, modules: list[str]) -> ProbeAnswer:
    try:
        loading.import_modules(modules)
    except BadInput as error:
        environments = Environments(ids=loading.registered_ids(), modules=modules, problem=error.problems[0].message)
        return ProbeAnswer(environments=environments, problem=environments.problem)
    environments = Environments(ids=loading.registered_ids(), modules=modules)
    if request.env not in environments.ids:
        return ProbeAnswer(environments=environments)
    try:
        return ProbeAnswer(environments=environments, spaces=check.probe(request.env, request.env_kwargs))
    except BadInput as error:
        return ProbeAnswer(environments=environments, field=error.problems[0].field, problem=error.problems[0].message)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], sys.argv[3:])

"""Runs that share each launch of the kernel. Each keeps its own loop, events, files and stop."""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from triga.workers.protocol import Event, Job
from triga.workers.roles.progress import StopRequest
from triga.workers.roles.run import Run

_STACK_BYTES = 2**23  # a CPU's driver runs the kernel on the stack of whichever thread launches it


class Passage(NamedTuple):
    job: Job
    emit: Callable[[Event], None]  # its last event is an Ended
    stop: StopRequest


def train_together(passages: Sequence[Passage]) -> None:
    from triga.kernels.opencl.fleet import Fleet

    def train(passage: Passage) -> None:
        with fleet.berth() as berth:
            ended = Run(*passage, berth).perform()
        passage.emit(ended)

    fleet = Fleet(len(passages))
    threading.stack_size(_STACK_BYTES)
    threads = [threading.Thread(target=train, args=(each,), daemon=True) for each in passages]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()

"""Runs that share each launch of the kernel. Each keeps its own loop, events, files and stop."""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from triga.core.protocol import Event, Job
from triga.workers.training.progress import StopRequest
from triga.workers.training.trainer import Trainer

_STACK_BYTES = 2**23  # a CPU's driver runs the kernel on the stack of whichever thread launches it


class BatchedJob(NamedTuple):
    job: Job
    emit: Callable[[Event], None]  # its last event is an Ended
    stop: StopRequest


def train_batch(passages: Sequence[BatchedJob]) -> None:
    from triga.kernels.opencl.batched import BatchedKernel

    def train(passage: BatchedJob) -> None:
        with fleet.new_slot() as berth:
            ended = Trainer(*passage, berth).perform()
        passage.emit(ended)

    fleet = BatchedKernel(len(passages))
    threading.stack_size(_STACK_BYTES)
    threads = [threading.Thread(target=train, args=(each,), daemon=True) for each in passages]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()

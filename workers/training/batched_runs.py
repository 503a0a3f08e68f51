"""Trains several runs that share each kernel launch. Each has its own thread, trainer, events, files and stop."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from triga.core.protocol import Event, Job
from triga.workers.training.drivers.batched import BatchedDriver
from triga.workers.training.progress import StopRequest
from triga.workers.training.trainer import Trainer

_STACK_BYTES = 2**23  # A CPU's OpenCL driver runs the kernel on the stack of whichever thread launches it.


class BatchedJob(NamedTuple):
    job: Job
    emit: Callable[[Event], None]  # The last event that it receives is an Ended.
    stop: StopRequest


def train_batch(jobs: Sequence[BatchedJob]) -> None:
    from triga.kernels.opencl.batched import BatchedKernel  # It loads PyOpenCL.

    kernel = BatchedKernel(len(jobs))

    def train(job: Job, emit: Callable[[Event], None], stop: StopRequest) -> None:
        with kernel.new_slot() as slot:
            ended = Trainer(job, emit, stop, partial(BatchedDriver, slot=slot)).run()
        emit(ended)

    threading.stack_size(_STACK_BYTES)
    threads = [threading.Thread(target=train, args=job, daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()

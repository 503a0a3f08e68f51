"""Runs one job, for `triga train` or a worker's runner. Batched runs start in batched_runs.py instead."""

from collections.abc import Callable

from triga.core.protocol import Ended, Event, Job
from triga.workers.training.drivers.base import Driver, DriverContext
from triga.workers.training.drivers.fused import FusedDriver
from triga.workers.training.progress import StopRequest
from triga.workers.training.trainer import Trainer


def run_job(job: Job, emit: Callable[[Event], None], stop: StopRequest) -> Ended:
    """Train a run, or serve one remote role of it. It never raises: an error is reported in the result."""
    if job.topology and not job.topology.is_coordinator:
        from triga.workers.training.roles.dispatch import run_remote_role

        return run_remote_role(job, emit, stop)
    return Trainer(job, emit, stop, create_driver).run()


def create_driver(context: DriverContext) -> Driver:
    # The imports are local so that a fused run does not load the transport.
    if context.job.spec.is_asynchronous:
        from triga.workers.training.drivers.a3c import A3cDriver

        return A3cDriver(context)
    if context.job.topology:
        from triga.workers.training.drivers.distributed import DistributedDriver

        return DistributedDriver(context)
    return FusedDriver(context)

"""The entry point of training, for both `triga train` and a worker's runner. It chooses the code that runs a job."""

from collections.abc import Callable

from triga.core.protocol import Ended, Event, Job
from triga.workers.training.drivers.base import Driver, DriverContext
from triga.workers.training.drivers.fused import FusedDriver
from triga.workers.training.progress import StopRequest
from triga.workers.training.trainer import Trainer


def run_job(job: Job, emit: Callable[[Event], None], stop: StopRequest) -> Ended:
    """Train a run, or serve one remote role of it. It never raises: an error is reported in the result."""
    if job.topology and not job.topology.is_coordinator:
        return _run_remote_role(job, emit, stop)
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


def _run_remote_role(job: Job, emit: Callable[[Event], None], stop: StopRequest) -> Ended:
    from triga.workers.training.roles import a3c_actor, actor, connection, evaluator, learner_replica, replay

    assert job.topology
    functions = {
        "actor": a3c_actor.run_a3c_actor if job.spec.is_asynchronous else actor.run_actor,
        "replay": replay.run_replay_shard,
        "sum_tree": replay.run_sum_tree,
        "learner": learner_replica.run_learner_replica,
        "evaluator": evaluator.run_evaluator,
    }
    return connection.run_role(functions[job.topology.assignment.role], job, emit, stop)

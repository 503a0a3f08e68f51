"""Which code a job runs. `triga train` and a worker's runner both come through here."""

from collections.abc import Callable

from triga.core.protocol import Ended, Event, Job
from triga.workers.training.progress import StopRequest
from triga.workers.training.trainer import Trainer


def run_job(job: Job, emit: Callable[[Event], None], stop: StopRequest) -> Ended:
    """Never raises: whatever happens is in the result."""
    is_a3c = job.spec.algorithm == "a3c"
    if not (job.topology or is_a3c):
        return Trainer(job, emit, stop).perform()
    # Only these load the links.
    from triga.workers.training.drivers.a3c import A3cRun, SplitA3cRun
    from triga.workers.training.drivers.distributed import LeadRun
    from triga.workers.training.roles import a3c_actor, actor, connection, evaluator, learner_replica, replay

    if not job.topology:
        return A3cRun(job, emit, stop).perform()
    if job.topology.is_coordinator:
        return (SplitA3cRun if is_a3c else LeadRun)(job, emit, stop).perform()
    duties = {
        "actor": a3c_actor.run_a3c_actor if is_a3c else actor.run_actor,
        "replay": replay.run_replay_shard,
        "sum_tree": replay.run_sum_tree,
        "learner": learner_replica.run_learner_replica,
        "evaluator": evaluator.run_evaluator,
    }
    return connection.run_role(duties[job.topology.assignment.role], job, emit, stop)

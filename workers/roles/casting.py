"""Which code a job runs. `triga train` and a worker's runner both come through here."""

from collections.abc import Callable

from triga.workers.protocol import Ended, Event, Job
from triga.workers.roles.progress import StopRequest
from triga.workers.roles.run import Run


def train(job: Job, emit: Callable[[Event], None], stop: StopRequest) -> Ended:
    """Never raises: whatever happens is in the result."""
    is_a3c = job.spec.algorithm == "a3c"
    if not (job.cast or is_a3c):
        return Run(job, emit, stop).perform()
    # Only these load the links.
    from triga.workers.roles.a3c.run import A3cRun, SplitA3cRun
    from triga.workers.roles.lead.run import LeadRun
    from triga.workers.roles.parts import actor, evaluator, mate, post, replay, stable

    if not job.cast:
        return A3cRun(job, emit, stop).perform()
    if job.cast.is_lead:
        return (SplitA3cRun if is_a3c else LeadRun)(job, emit, stop).perform()
    duties = {
        "actor": stable.step_environments if is_a3c else actor.act,
        "replay": replay.keep_shard,
        "sum_tree": replay.keep_tree,
        "learner": mate.share_batches,
        "evaluator": evaluator.score,
    }
    return post.perform(duties[job.cast.seat.role], job, emit, stop)

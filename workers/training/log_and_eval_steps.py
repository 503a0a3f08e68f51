"""The steps at which training pauses to log and to evaluate. They are fixed, so that a seed's curves repeat exactly."""

from triga.core.protocol import Job
from triga.workers.training.progress import Progress

_FIRST_POINT_STEP = 32


def next_pause(job: Job, step: int) -> int:
    spec = job.spec
    pauses = [job.last_step, _next_multiple(step, spec.log_interval), _next_multiple(step, spec.evaluation_interval)]
    if step < spec.log_interval and not spec.log_every:
        # The first points fall on powers of two, so that a slow environment shows them early.
        pauses.append(max(_FIRST_POINT_STEP, 2 ** step.bit_length()))
    return min(pauses)


def is_evaluation_due(job: Job, progress: Progress) -> bool:
    """Whether a periodic evaluation is due, before the job's last step."""
    spec = job.spec
    if progress.step >= spec.steps and job.last_step == spec.total_steps:
        return False  # The last round runs a little past `steps`, and the final evaluation follows it.
    return progress.step >= _next_multiple(progress.evaluated_at, spec.evaluation_interval)


def _next_multiple(step: int, interval: int) -> int:
    return (step // interval + 1) * interval

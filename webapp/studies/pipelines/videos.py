"""The `video` step of a pipeline, which records an episode of the best seed of another step's result."""

from django.db.models import Q

from triga.core import checkpoints
from triga.core.errors import BadInput
from triga.webapp.experiments.files import artifacts, recordings
from triga.webapp.experiments.models import Recording, Run
from triga.webapp.studies.models import StudyStep, Trial


def record_video(step: StudyStep, source: Trial) -> Trial | None:
    """Asks for a video of the best seed's last weights, and returns `source` once it has been recorded."""
    step.result = source
    run = _best_run(source)
    policy = artifacts.latest_weights(run.pk) if run else None
    if not (run and policy):
        raise BadInput.at("", "The best seed's weights have been deleted.")
    video = find_video(step)
    if video and video.policy == policy and video.outcome:
        if video.outcome["problem"]:
            raise BadInput.at("", video.outcome["problem"])
        step.reason = ""
        return source
    recordings.queue_missing(run, [policy])
    is_queued = recordings.queued().filter(policy=policy).exists()
    step.reason = recordings.explain_wait(run.experiment) if is_queued else "A worker is recording it."
    return None


def find_video(step: StudyStep) -> Recording | None:
    """Returns the recording of the best seed's final policy, or of its last checkpoint if it was cut short."""
    run = _best_run(step.result) if step.result else None
    is_last_weights = Q(policy__name=checkpoints.POLICY) | Q(policy__name__startswith="checkpoint-")
    candidates = Recording.objects.filter(is_last_weights, policy__run=run or 0)
    return candidates.select_related("policy").order_by("-policy__step").first()


def _best_run(trial: Trial) -> Run | None:
    """Returns the seed with the highest return when the trial was last scored, which may have been at a rung."""
    if not (trial.experiment and trial.returns):
        return None
    best_seed = trial.experiment.document["seeds"][trial.returns.index(max(trial.returns))]
    return trial.experiment.runs.filter(seed=best_seed).first()

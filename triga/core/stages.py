"""A run's history. "Train further" ends one stage and begins another, and every start or resume begins a segment."""

from pydantic import Field

from triga.core.protocol import Cause, Count, Finite, Message, Name, Started, Text


class RunStage(Message):
    """A stage that is over. Schedules stretch over a stage's total, so the totals are among a run's inputs."""

    steps: Count = Field(description="The total of steps that the run was training towards.")
    reached: Count = Field(description="The step at which the stage ended.")
    finished: bool = Field(description="False if the run went on to another stage before it had finished.")
    cause: Cause = Field("", description="Why the stage finished before its total, if it did.")
    eval_mean: Finite | None = Field(None, description="The final evaluation, if the stage finished.")
    last_return: Finite | None = Field(None, description="The last mean return in training, if the stage finished.")
    changes: list[Text] = Field(
        [], max_length=100, description="The inputs that `triga train --allow-changes` changed after this stage."
    )


class TrainingSegment(Message):
    """A stretch of training in one process, with everything about it that decides the arithmetic."""

    step: Count  # the step at which it began
    backend: Name
    device: Name
    native_env: bool
    threads: Count
    is_split: bool


def with_new_segment(segments: list[TrainingSegment], started: Started, is_split: bool) -> list[TrainingSegment]:
    """Segments from the new one's step on are dropped, since the checkpoint holds nothing of what they did."""
    kept = [segment for segment in segments if segment.step < started.step]
    details = started.model_dump(include=set(TrainingSegment.model_fields))
    return [*kept, TrainingSegment(**details, is_split=is_split)]


def truncate_stages(stages: list[RunStage], step: int) -> list[RunStage]:
    """Returns the stages of a run that resumes at `step`. An unfinished stage counts only up to that step."""
    kept: list[RunStage] = []
    for stage in stages:
        began_at = kept[-1].reached if kept else 0
        reached = min(stage.reached, step)
        if stage.finished:
            kept.append(stage)
        elif reached > began_at or stage.changes:
            kept.append(stage.model_copy(update={"reached": reached}))
    return kept

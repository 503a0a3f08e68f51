"""Takes a run from one stage of its training to the next."""

from collections.abc import Iterable, Sequence
from typing import Any, cast

from triga.core import checkpoints
from triga.core.protocol import Cause
from triga.core.stages import RunStage
from triga.webapp.experiments.models import Artifact, Run
from triga.webapp.experiments.states import State


def begin_next(run: Run, totals: Sequence[int], has_finished: bool) -> dict[str, Any]:
    """Returns the fields with which the run trains towards each of `totals` in turn.

    The stage that ends here is recorded with its result, and its final policy is kept under the name of its step.
    """
    fields: dict[str, Any] = {"target_steps": totals[0], "later_totals": list(totals[1:])}
    steps = run.target_steps
    first_step = run.stages[-1].reached if run.stages else 0
    if has_finished:
        stage = RunStage(
            steps=steps,
            reached=run.step,
            finished=True,
            cause=cast(Cause, run.cause),
            eval_mean=run.eval_mean,
            last_return=run.summary.last_return,
        )
        _keep_final_policy(run)
    elif run.step > first_step and totals[0] != steps:
        stage = RunStage(steps=steps, reached=run.step, finished=False)
    else:  # The current stage continues, or has not trained yet.
        return fields
    return fields | {"earlier_stages": [*run.earlier_stages, stage.model_dump()]}


def train_up_to(steps: int, runs: Iterable[Run], all_seeds: Iterable[Run]) -> dict[int, dict[str, Any]]:
    """Returns the fields with which each of the runs reaches `steps`, by the run's id.

    A run follows the stages of a seed that is ahead of it, so that the two can be pooled.
    """
    schedules = {tuple(seed.stage_totals) for seed in all_seeds}
    fields_by_run = {}
    for run in sorted(runs, key=lambda run: run.stage_totals[-1], reverse=True):
        totals = _remaining_totals(steps, run, schedules)
        fields = begin_next(run, totals, has_finished=run.state == State.FINISHED)
        fields_by_run[run.pk] = fields
        changed_run = Run(**{"earlier_stages": run.earlier_stages, **fields})
        schedules.add(tuple(changed_run.stage_totals))
    return fields_by_run


def _remaining_totals(steps: int, run: Run, schedules: set[tuple[int, ...]]) -> list[int]:
    """Each schedule is a seed's stage totals. One that began as this run did is preferred, and then the longest."""
    finished = tuple(stage.steps for stage in run.stages if stage.finished)
    if run.experiment.stop:  # After an early stop a total can come twice, or fall, so stages are matched by position.
        done = (*finished, run.target_steps) if run.state == State.FINISHED else finished
        for schedule in sorted(schedules, key=lambda schedule: (-len(schedule), schedule)):
            later = schedule[len(done) :]
            if schedule[: len(done)] == done and steps in later:
                return [total for total in later[: later.index(steps) + 1] if total > run.step]
        return [steps]

    def preference(schedule: tuple[int, ...]) -> tuple[Any, ...]:
        return schedule[: len(finished)] != finished, -len(schedule), schedule

    for schedule in sorted(schedules, key=preference):
        if steps in schedule and run.target_steps in schedule:
            totals = schedule[: schedule.index(steps) + 1]
            if remaining := [total for total in totals if total > run.step and total >= run.target_steps]:
                return remaining
    return [steps]


def _keep_final_policy(run: Run) -> None:
    if final := run.artifacts.filter(name=checkpoints.POLICY).first():
        same_file = {"step": final.step, "file": final.file.name, "size": final.size}
        Artifact.objects.get_or_create(run=run, name=checkpoints.policy_name(final.step), defaults=same_file)

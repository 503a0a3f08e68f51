"""Taking a run from one stage of its training to the next."""

from collections.abc import Iterable, Sequence
from typing import Any

from triga.core import checkpoints
from triga.core.stages import RunStage
from triga.webapp.experiments.models import Artifact, Run
from triga.webapp.experiments.states import State


def begin_next(run: Run, totals: Sequence[int], has_finished: bool) -> dict[str, Any]:
    """Returns the fields with which the run trains towards each of `totals` in turn.

    The stage that ends here is recorded with its result, and its final policy is kept under the name of its step.
    """
    fields: dict[str, Any] = {"steps_wanted": totals[0], "later_totals": list(totals[1:])}
    began_at = run.stages[-1].reached if run.stages else 0
    if has_finished:
        stage = RunStage(
            steps=run.steps_wanted,
            reached=run.step,
            finished=True,
            eval_mean=run.eval_mean,
            last_return=run.last_return,
        )
        _keep_final_policy(run)
    elif run.step > began_at and totals[0] != run.steps_wanted:
        stage = RunStage(steps=run.steps_wanted, reached=run.step, finished=False)
    else:  # the current stage goes on, or has not trained yet
        return fields
    return fields | {"earlier_stages": [*run.earlier_stages, stage.model_dump()]}


def train_up_to(steps: int, runs: Iterable[Run], seeds: Iterable[Run]) -> dict[int, dict[str, Any]]:
    """Returns the fields with which each of the runs reaches `steps`, by its id.

    A run follows the stages of a seed that went ahead, or that goes ahead now, so that the two can be pooled.
    """
    paths = {tuple(seed.stage_totals) for seed in seeds}
    changes = {}
    for run in sorted(runs, key=lambda run: run.stage_totals[-1], reverse=True):
        fields = begin_next(run, _totals_up_to(steps, run, paths), has_finished=run.state == State.FINISHED)
        changes[run.pk] = fields
        paths.add(tuple(Run(**{"earlier_stages": run.earlier_stages, **fields}).stage_totals))
    return changes


def _totals_up_to(steps: int, run: Run, paths: set[tuple[int, ...]]) -> list[int]:
    """Each path is a seed's totals. One that began as this run did comes first."""
    past = tuple(stage.steps for stage in run.stages if stage.finished)
    for path in sorted(paths, key=lambda path: (path[: len(past)] != past, -len(path), path)):
        if steps in path and run.steps_wanted in path:
            totals = path[: path.index(steps) + 1]
            if remaining := [total for total in totals if total > run.step and total >= run.steps_wanted]:
                return remaining
    return [steps]


def _keep_final_policy(run: Run) -> None:
    final = run.artifacts.filter(name=checkpoints.POLICY).first()
    if final:
        shared = {"step": final.step, "file": final.file.name, "size": final.size}
        Artifact.objects.get_or_create(run=run, name=checkpoints.policy_name(final.step), defaults=shared)

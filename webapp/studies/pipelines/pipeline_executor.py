"""Starts a study's steps as their dependencies finish. All state is in the database, so a restart loses nothing."""

import math
from collections.abc import Callable
from functools import partial

from django.utils import timezone

from triga.core.errors import BadInput
from triga.webapp.common import isolation
from triga.webapp.experiments.models import Experiment
from triga.webapp.notifications import endings
from triga.webapp.studies import trials
from triga.webapp.studies.models import FAILED_OR_STOPPED, Study, StudyState, StudyStep, Trial
from triga.webapp.studies.pipelines import pipeline_file, videos
from triga.webapp.studies.reporting import summaries
from triga.webapp.studies.sweeps import sweep_executor
from triga.webapp.studies.sweeps.sweep_file import StudyStage

_CHANGING_FIELDS = (
    *("state", "reason", "paused_runs", "stage", "started", "ended", "winner", "result"),
    *("spec", "probe", "stage_rows", "module_snapshot", "starting_weights"),
)


def advance(study: Study, max_concurrent_runs: Callable[[StudyStep], int]) -> list[StudyStep]:
    """Advances every step as far as it can go, and returns the steps. The caller has the study locked."""
    steps = {step.name: step for step in study.steps.all()}
    for step in steps.values():
        before = _fingerprint(step)
        is_ready = all(steps[name].state == StudyState.FINISHED for name in step.dependencies)
        if step.state == StudyState.WAITING and is_ready:
            step.state, step.started = StudyState.RUNNING, timezone.now()
        if step.state != StudyState.RUNNING:
            continue
        try:
            result = _advance_step(step, [steps[name] for name in step.options.sources], max_concurrent_runs(step))
            if result:
                step.state, step.result, step.ended = StudyState.FINISHED, result, timezone.now()
        except BadInput as error:
            step.state, step.reason, step.ended = StudyState.FAILED, str(error), timezone.now()
        if _fingerprint(step) != before:
            step.save(update_fields=_CHANGING_FIELDS)
    states = {step.state for step in steps.values()}
    if StudyState.RUNNING not in states:
        end_study(study, next((state for state in FAILED_OR_STOPPED if state in states), StudyState.FINISHED))
    return list(steps.values())


def end_study(study: Study, state: StudyState) -> None:
    """Ends the study, and sends its notification."""
    study.state, study.ended = state, timezone.now()
    study.save(update_fields=["state", "ended"])
    experiment = Experiment.objects.filter(trial__step__study=study).first()
    if experiment is None:
        return
    payload = {study.kind: study.public_id, "name": study.name, "status": state}
    failures = summaries.describe_failures(summaries.count_states_by_study([study]).get(study.pk, {}))
    text = f"The {study.kind} {study} has ended: {state}. {failures}".strip()
    notify = partial(endings.notify, experiment, f"{study.kind}.ended", text, study.get_absolute_url(), payload)
    isolation.run(f"announcing the end of study {study.pk}", notify)


def find_blocked_steps(steps: list[StudyStep]) -> dict[str, str]:
    """Maps each step that cannot start to the earlier step that failed or was stopped."""
    causes: dict[str, str] = {}
    for step in steps:
        if step.state in FAILED_OR_STOPPED:
            causes[step.name] = step.name
        elif inherited := [causes[name] for name in step.dependencies if name in causes]:
            causes[step.name] = inherited[0]
    return {name: cause for name, cause in causes.items() if name != cause}


def _fingerprint(step: StudyStep) -> tuple[object, ...]:
    """Returns a value that changes whenever the step needs saving."""
    return step.state, step.reason, step.paused_runs, step.stage, step.winner_id, step.result_id, repr(step.spec)


def _advance_step(step: StudyStep, sources: list[StudyStep], max_concurrent_runs: int) -> Trial | None:
    """Returns the step's result once it has one. Raises BadInput if the step has failed."""
    if sources and not step.trials.exists():
        best = max(sources, key=_result_score)
        source_trial = _inherit_from(step, best)
        if step.kind == "pick":
            step.reason = _describe_pick(best, sources)
            return source_trial
        if step.kind == "video":
            return videos.record_video(step, source_trial)
        if step.kind in ("train", "sweep"):
            seeds = (step.sweep.seeds or 1) if step.kind == "sweep" else step.stages[0].runs
            step.spec["seeds"] = trials.fresh_seeds(step.study, seeds)
        else:
            _start_from_checkpoints(step, source_trial)
    trials.collect_results(step)
    if step.kind == "sweep":
        return sweep_executor.advance(step, max_concurrent_runs)
    trial = step.trials.first() or trials.create(step, step.spec)
    if trial.state in FAILED_OR_STOPPED:
        raise BadInput.at("", trial.reason)
    return None if trial.state == StudyState.RUNNING else trial


def _result_score(step: StudyStep) -> float:
    return (step.result.score or 0) if step.result else -math.inf


def _inherit_from(step: StudyStep, source: StudyStep) -> Trial:
    """Gives the step the spec and inputs of its source's result, and returns that result."""
    if not (source.result and source.result.experiment):
        raise BadInput.at("", f"The result of {source.name} has been deleted.")
    # A search trial skips most evaluations, so the evaluation settings come from its step.
    document = source.result.experiment.document | {"evaluation": source.spec["evaluation"]}
    step.probe, step.spec = source.probe, pipeline_file.derive_spec(step.options, document)
    step.module_snapshot, step.starting_weights = source.module_snapshot, source.starting_weights
    return source.result


def _describe_pick(best: StudyStep, sources: list[StudyStep]) -> str:
    tied = [other.name for other in sources if other is not best and _result_score(other) == _result_score(best)]
    return f"{best.name} tied with {', '.join(tied)}." if tied else f"{best.name} scored highest."


def _start_from_checkpoints(step: StudyStep, source: Trial) -> None:
    """The source may have stopped short of its spec's steps, as the winner of a sweep that ran out of time does."""
    if isinstance(step.options, pipeline_file.ContinueOptions):
        checkpoints = trials.latest_checkpoints(source)
        reached = max(checkpoint.step for checkpoint in checkpoints.values())
        step.spec["steps"] = reached + step.options.steps
        step.stage_rows = [StudyStage(len(checkpoints), reached, step.spec["steps"])]
    trials.create(step, step.spec, parent=source)

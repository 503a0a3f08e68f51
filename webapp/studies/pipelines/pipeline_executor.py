"""Moving a study's steps on. It reads everything from the database, so a restart loses nothing."""

from collections.abc import Callable
from functools import partial

from django.db.models import Q
from django.utils import timezone

from triga.core import checkpoints
from triga.core.errors import BadInput
from triga.webapp.common import isolation
from triga.webapp.experiments.files import artifacts, recordings
from triga.webapp.experiments.models import Experiment, Recording, Run
from triga.webapp.notifications import endings
from triga.webapp.studies import trials
from triga.webapp.studies.models import SETBACKS, Status, Step, Study, Trial
from triga.webapp.studies.pipelines import pipeline_file
from triga.webapp.studies.reporting import summaries
from triga.webapp.studies.sweeps import sweep_executor
from triga.webapp.studies.sweeps.sweep_file import StudyStage

_PAUSED = "It cannot end while runs are paused"
_CHANGING = (
    *("state", "reason", "stage", "started", "ended", "winner", "result"),
    *("spec", "probe", "stage_rows", "module_snapshot", "starting_weights"),
)


def advance(study: Study, lanes: Callable[[Step], int]) -> list[Step]:
    """In a transaction that has it locked."""
    steps = {step.name: step for step in study.steps.all()}
    for step in steps.values():
        before = _version(step)
        try:
            if step.state == Status.WAITING and all(steps[name].state == Status.FINISHED for name in step.needs):
                step.state, step.started = Status.RUNNING, timezone.now()
            if step.state == Status.RUNNING and (
                result := _work(step, [steps[it] for it in step.options.sources], lanes(step))
            ):
                step.state, step.result, step.ended = Status.FINISHED, result, timezone.now()
        except BadInput as error:
            step.state, step.reason, step.ended = Status.FAILED, str(error), timezone.now()
        if _version(step) != before:
            step.save(update_fields=_CHANGING)
    if not any(step.state == Status.RUNNING for step in steps.values()):
        states = {step.state for step in steps.values()}
        end(study, next((state for state in SETBACKS if state in states), Status.FINISHED))
    return list(steps.values())


def end(study: Study, state: Status) -> None:
    study.state, study.ended = state, timezone.now()
    study.save(update_fields=["state", "ended"])
    if last := Experiment.objects.filter(trial__step__study=study).first():
        facts = {study.kind: study.number, "name": study.name, "status": state}
        losses = summaries.losses_text(summaries.count_states_by_study([study]).get(study.pk, {}))
        text = f"The {study.kind} {study} has ended: {state}. {losses}".strip()
        announce = partial(endings.notify, last, f"{study.kind}.ended", text, study.get_absolute_url(), facts)
        isolation.run(f"announcing the end of study {study.pk}", announce)


def held_back(steps: list[Step]) -> dict[str, str]:
    """For each step that cannot begin, the one that failed or was stopped before it."""
    causes: dict[str, str] = {}
    for step in steps:
        if step.state in SETBACKS:
            causes[step.name] = step.name
        elif inherited := [causes[it] for it in step.needs if it in causes]:
            causes[step.name] = inherited[0]
    return {name: cause for name, cause in causes.items() if name != cause}


def video_of(step: Step) -> Recording | None:
    run = best_run(step.result) if step.result else None
    of_last_weights = Q(policy__name=checkpoints.POLICY) | Q(policy__name__startswith="checkpoint-")
    recordings_of_run = Recording.objects.filter(of_last_weights, policy__run=run or 0)
    return recordings_of_run.select_related("policy").order_by("-policy__step").first()


def best_run(trial: Trial) -> Run | None:
    """The seed with the highest return when the trial was last scored, which may have been at a rung."""
    if not (trial.experiment and trial.returns):
        return None
    best_seed = trial.experiment.document["seeds"][trial.returns.index(max(trial.returns))]
    return trial.experiment.runs.filter(seed=best_seed).first()


def _version(step: Step) -> tuple[object, ...]:
    return step.state, step.reason, step.stage, step.winner_id, step.result_id, repr(step.spec)


def _work(step: Step, sources: list[Step], lanes: int) -> Trial | None:
    """Its result, once it has one. Raises BadInput if it has failed."""
    if sources and not step.trials.exists():
        source = max(sources, key=lambda it: (it.result.score or 0) if it.result else -float("inf"))
        if not (source.result and (experiment := source.result.experiment)):
            raise BadInput.at("", f"The result of {source.name} has been deleted.")
        document = experiment.document | {"evaluation": source.spec["evaluation"]}  # a trial's own is sparing
        step.probe, step.spec = source.probe, pipeline_file.derive_spec(step.options, document)
        step.module_snapshot, step.starting_weights = source.module_snapshot, source.starting_weights
        if step.kind == "pick":
            tied = [
                it.name for it in sources if it is not source and it.result and it.result.score == source.result.score
            ]
            step.reason = f"{source.name} tied with {', '.join(tied)}." if tied else f"{source.name} scored highest."
            return source.result
        if step.kind == "video":
            return _record(step, source.result)
        if step.kind in ("train", "sweep"):
            step.spec["seeds"] = trials.fresh_seeds(step.study, _seeds(step))
        else:
            _begin_from_checkpoints(step, source.result)
    paused = trials.settle(step)
    if paused or step.reason.startswith(_PAUSED):
        step.reason = f"{_PAUSED}: {paused:,}. Resume or stop them." * bool(paused)
    if step.kind == "sweep":
        return sweep_executor.advance(step, lanes)
    trial = step.trials.first() or trials.begin(step, step.spec)
    if trial.state in SETBACKS:
        raise BadInput.at("", trial.reason)
    return None if trial.state == Status.RUNNING else trial


def _begin_from_checkpoints(step: Step, source: Trial) -> None:
    """The source may have stopped short of its spec's steps, as the winner of a sweep that ran out of time does."""
    if isinstance(step.options, pipeline_file.Continue):
        saved = trials.latest_checkpoints(source)
        reached = max(checkpoint.step for checkpoint in saved.values())
        step.spec["steps"] = reached + step.options.steps
        step.stage_rows = [StudyStage(len(saved), reached, step.spec["steps"])]
    trials.begin(step, step.spec, parent=source)


def _seeds(step: Step) -> int:
    return (step.sweep.seeds or 1) if step.kind == "sweep" else step.stages[0].runs


def _record(step: Step, source: Trial) -> Trial | None:
    """Records the best seed's final policy, or its last checkpoint if it was cut short."""
    step.result = source
    run = best_run(source)
    policy = artifacts.latest_weights(run.pk) if run else None
    if not (run and policy):
        raise BadInput.at("", "The best seed's weights have been deleted.")
    if (video := video_of(step)) and video.policy == policy and video.outcome:
        if problem := video.outcome["problem"]:
            raise BadInput.at("", problem)
        step.reason = ""
        return source
    recordings.queue_missing(run, [policy])
    is_queued = recordings.queued().filter(policy=policy).exists()
    step.reason = recordings.explain_wait(run.experiment) if is_queued else "A worker is recording it."
    return None

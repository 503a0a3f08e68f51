"""What people do to studies. The pages and the API both come through here."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from triga.core.documents import write_yaml
from triga.core.errors import BadInput
from triga.webapp.accounts import access, audit
from triga.webapp.accounts.models import Project, Role, User
from triga.webapp.common import broker
from triga.webapp.common.conflicts import Conflict
from triga.webapp.experiments import services as experiments
from triga.webapp.experiments.files import code, starting_weights
from triga.webapp.experiments.launching import admission
from triga.webapp.experiments.models import Code, Run, StartingWeights
from triga.webapp.pool import selectors
from triga.webapp.studies import trials
from triga.webapp.studies.models import SETBACKS, Status, Step, Study, Trial
from triga.webapp.studies.pipelines import pipeline_executor, pipeline_file, retries
from triga.webapp.studies.pipelines.pipeline_file import StepDefinition
from triga.webapp.studies.sweeps import ineffective_settings
from triga.webapp.studies.sweeps.sweep_file import within

MAX_RUNNING = 20  # in one project


def launch(
    document: Any,
    is_sweep: bool,
    owner: User,
    project: Project,
    priority: int = 0,
    snapshot: Code | None = None,
    modules: Sequence[str] = (),
    kept_weights: Mapping[int, StartingWeights] | None = None,
) -> Study:
    """Every step's spec is tried on a worker now, so that none is refused hours later.

    `kept_weights` are those of the study or the experiment that this one copies, by the run that `init_from` names.
    """
    access.require_role(owner, project, Role.MEMBER)
    experiments.require_priority(priority)
    read = pipeline_file.read_sweep if is_sweep else pipeline_file.read_pipeline
    heading, outlines = read(document, selectors.algorithm_names())
    _require_room(project)
    study = Study(
        project=project,
        owner=owner,
        name=heading.name or f"{outlines[0].spec.name[:100]} {'sweep' if is_sweep else 'study'}",
        is_sweep=is_sweep,
        document=document,
        text=write_yaml(document),
        scheduler=heading.scheduler,
        measures=None if heading.measure == "auto" else heading.measure,
        priority=priority,
        code=snapshot,
        code_modules=list(modules),
    )
    steps: dict[str, Step] = {}
    for outline in outlines:
        with within("spec" if is_sweep else f"steps.{outline.name}"):
            steps[outline.name] = _admitted(study, outline, steps, owner, kept_weights or {})
        ineffective_settings.require_effect(outline, steps, "" if is_sweep else f"steps.{outline.name}")
    with transaction.atomic():
        admission.require_not_deleted(project, snapshot)
        study.save()
        for step in steps.values():
            step.starting_weights = starting_weights.keep(step.starting_weights, project)
        Step.objects.bulk_create(steps.values())
        _record(owner, "launched", study)
    return study


@transaction.atomic
def stop(study: Study, user: User) -> None:
    """Its runs save a checkpoint. Steps that have not begun stay as they are, for a retry."""
    if (study := _locked(study, user)).state != Status.RUNNING:
        return
    steps, reason = list(study.steps.all()), f"Stopped by {user}."
    done = {step.name for step in steps if step.state == Status.FINISHED}
    for step in steps:
        if step.state == Status.RUNNING or (step.state == Status.WAITING and done.issuperset(step.needs)):
            trials.settle(step)
            trials.stop(step.trials.filter(state=Status.RUNNING), reason)
            Step.objects.filter(pk=step.pk).update(state=Status.STOPPED, reason=reason, ended=timezone.now())
    pipeline_executor.end(study, Status.STOPPED)
    _record(user, "stopped", study)


@transaction.atomic
def retry(study: Study, user: User, name: str = "") -> None:
    """Retries the named step, or all that failed or were stopped. Their runs go on from their checkpoints.

    If no such step has failed or was stopped, it retries the trials that failed or were stopped in the sweeps.
    """
    study = _locked(study, user)
    steps = [step for step in study.steps.all() if name in ("", step.name)]
    if not steps:
        raise BadInput.at("step", f"There is no such step. There are {', '.join(it.name for it in study.steps.all())}.")
    setbacks = [step for step in steps if step.state in SETBACKS]
    lost = {} if setbacks else _lost_trials(study, steps)
    retried = Q(experiment__trial__step__in=setbacks) | Q(experiment__trial__in=list(chain(*lost.values())))
    if Run.objects.filter(retried, state="stopping").exists():
        raise Conflict("Its runs are still saving their checkpoints. Try again in a moment.")
    if study.state != Status.RUNNING:
        _require_room(study.project)
    for step in setbacks:
        retries.retry_step(step)
    for step, own in lost.items():
        retries.retry_trials(step, own)
    Study.objects.filter(pk=study.pk).update(state=Status.RUNNING, ended=None, note="")
    _record(user, "retried", study)


@transaction.atomic
def delete(study: Study, user: User) -> None:
    """With its experiments."""
    if (study := _locked(study, user)).state == Status.RUNNING:
        raise Conflict(f"A {study.kind} must end before it is deleted. Stop it first.")
    access.require_role(user, study.project, access.role_to_delete(user, study.owner_id))
    _record(user, "deleted", study)
    runs = list(Run.objects.filter(experiment__trial__step__study=study).select_related("experiment__project"))
    started_from = list(study.steps.exclude(starting_weights=None).values_list("starting_weights", flat=True))
    study.delete()
    experiments.delete(runs, user)
    starting_weights.discard_unused(StartingWeights.objects.filter(pk__in=started_from))


def _admitted(
    study: Study,
    outline: StepDefinition,
    earlier: dict[str, Step],
    owner: User,
    kept_weights: Mapping[int, StartingWeights],
) -> Step:
    spec, sources = outline.spec, outline.options.sources
    if study.code and not sources:
        spec, study.code_modules = code.resolve_modules(study.code, spec, study.code_modules)
    elif sources:
        spec = spec.model_copy(update={"env": earlier[sources[0]].spec["env"]})
    step = Step(
        study=study,
        name=outline.name,
        kind=outline.options.do,
        document=outline.options.model_dump(by_alias=True),
        sweep_document=outline.sweep and outline.sweep.model_dump(),
        needs=outline.needs,
        stage_rows=outline.stages,
    )
    # Steps that name the same run or environment share what the first of them found, whatever has changed since.
    known = next((it.starting_weights for it in earlier.values() if it.spec["init_from"] == spec.init_from), None)
    if known is None and isinstance(spec.init_from, int):
        known = kept_weights.get(spec.init_from)
    step.starting_weights = starting_weights.read(spec, owner, study.project, known)
    step.module_snapshot = next((it.module_snapshot for it in earlier.values() if it.spec["env"] == spec.env), None)

    experiment = trials.blank_experiment(step, spec.model_dump())
    like = next((it for it in earlier.values() if _asks_the_same(it.spec, experiment.document)), None)
    if like:
        admission.admit_with_answer(experiment, answer := like.answer, selectors.read_hosts())
    else:
        answer = admission.admit(experiment)
    step.spec, step.module_snapshot = experiment.document, experiment.module_snapshot
    step.probe = answer.model_dump(mode="json", exclude={"environments", "plugins"})
    return step


def _asks_the_same(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Of a worker that tries the environment."""

    def question(spec: dict[str, Any]) -> list[Any]:
        keys = ("env", "env_kwargs", "wrappers", "algorithm", "hyperparameters", "backend", "native_env")
        return [*map(spec.get, keys), spec["evaluation"]["env_kwargs"]]

    return question(first) == question(second)


def _lost_trials(study: Study, steps: list[Step]) -> dict[Step, list[Trial]]:
    """The trials to retry in each sweep. Raises Conflict if there are none."""
    lost, refusal = {}, "Only a step or a trial that has failed or was stopped can be retried."
    for step in steps:
        if step.kind != "sweep":
            continue
        searched = list(step.trials.filter(confirms=False))
        retriable = retries.retriable_trials(step, searched)
        if retriable:
            lost[step] = retriable
        elif any(trial.state in SETBACKS for trial in searched):
            obstacle = retries.obstacle_to_retrying_trials(step, searched) or "They were replaced or deleted."
            refusal = f"The trials of {step} cannot be retried. {obstacle} Clone the {study.kind} to run it again."
    if not lost:
        raise Conflict(refusal)
    return lost


def _require_room(project: Project) -> None:
    if project.studies.filter(state=Status.RUNNING).count() >= MAX_RUNNING:
        raise BadInput.at("", f"A project runs up to {MAX_RUNNING} sweeps and pipelines at once.")


def _locked(study: Study, user: User) -> Study:
    access.require_role(user, study.project, Role.MEMBER)
    locked = Study.objects.select_for_update().filter(pk=study.pk).first()
    if locked is None:
        raise Conflict(f"The {study.kind} {study} has just been deleted.")
    return locked


def _record(user: User, verb: str, study: Study) -> None:
    audit.record(user, f"{verb} the {study.kind} {study}", study.project)
    transaction.on_commit(broker.wake_controller)

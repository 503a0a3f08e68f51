"""What people do to studies. The pages and the API both come through here."""

from collections.abc import Sequence
from typing import Any

from django.db import transaction
from django.utils import timezone

from triga.webapp import broker
from triga.webapp.accounts import access, audit
from triga.webapp.accounts.models import Project, Role, User
from triga.webapp.conflicts import Conflict
from triga.webapp.experiments import admission, code
from triga.webapp.experiments import services as experiments
from triga.webapp.experiments.models import Code, Recording, Run
from triga.webapp.pool import selectors
from triga.webapp.studies import pipeline_file, stepping, sweeping, trials
from triga.webapp.studies.models import SETBACKS, Status, Step, Study
from triga.webapp.studies.pipeline_file import Outline
from triga.webapp.studies.sweep_file import within
from triga.workers.documents import write_yaml
from triga.workers.problems import BadInput

MAX_RUNNING = 20  # in one project


def launch(
    document: Any,
    is_sweep: bool,
    owner: User,
    project: Project,
    priority: int = 0,
    snapshot: Code | None = None,
    modules: Sequence[str] = (),
) -> Study:
    """Every step's spec is tried on a worker now, so that none is refused hours later."""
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
            steps[outline.name] = _admitted(study, outline, steps, owner)
    with transaction.atomic():
        study.save()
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
    stepping.end(study, Status.STOPPED)
    _record(user, "stopped", study)


@transaction.atomic
def retry(study: Study, user: User, name: str = "") -> None:
    """The named step, or all that failed or were stopped. Their runs go on from their checkpoints."""
    study = _locked(study, user)
    if name and not study.steps.filter(name=name).exists():
        raise BadInput.at("step", f"There is no such step. There are {', '.join(it.name for it in study.steps.all())}.")
    if not (steps := [it for it in study.steps.filter(state__in=SETBACKS) if name in ("", it.name)]):
        raise Conflict("Only a step that has failed or was stopped can be retried.")
    if Run.objects.filter(experiment__trial__step__in=steps, state="stopping").exists():
        raise Conflict("Its runs are still saving their checkpoints. Try again in a moment.")
    if study.state != Status.RUNNING:
        _require_room(study.project)
    for step in steps:
        _revive(step)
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
    study.delete()
    experiments.delete(runs, user)


def _admitted(study: Study, outline: Outline, earlier: dict[str, Step], owner: User) -> Step:
    spec, sources = outline.spec, outline.options.sources
    if study.code and not sources:
        spec, study.code_modules = code.with_modules(study.code, spec, study.code_modules)
    elif sources:
        spec = spec.model_copy(update={"env": earlier[sources[0]].spec["env"]})
    experiment = trials.blank_experiment(study, spec.model_dump())
    admission.require_weights(spec, owner)
    like = next((it for it in earlier.values() if _asks_the_same(it.spec, experiment.document)), None)
    if like:
        admission.admit_as(experiment, answer := like.answer, selectors.pool_view())
    else:
        answer = admission.admit(experiment)
    return Step(
        study=study,
        name=outline.name,
        kind=outline.options.do,
        document=outline.options.model_dump(by_alias=True),
        sweep_document=outline.sweep and outline.sweep.model_dump(),
        needs=outline.needs,
        spec=experiment.document,
        probe=answer.model_dump(mode="json", exclude={"environments", "plugins"}),
        stage_rows=outline.stages,
    )


def _asks_the_same(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Of a worker that tries the environment."""

    def question(spec: dict[str, Any]) -> list[Any]:
        keys = ("env", "env_kwargs", "wrappers", "algorithm", "hyperparameters", "backend", "native_env")
        return [*map(spec.get, keys), spec["evaluation"]["env_kwargs"]]

    return question(first) == question(second)


def _revive(step: Step) -> None:
    if step.kind == "video" and (video := stepping.video_of(step)) and video.outcome and video.outcome["problem"]:
        Recording.objects.filter(pk=video.pk).delete()
    setbacks = step.trials.filter(state__in=SETBACKS if step.state == Status.FAILED else [Status.STOPPED])
    if step.winner_id:
        setbacks = setbacks.filter(confirms=True)
    if step.kind != "sweep" or step.winner_id:
        setbacks.filter(experiment=None).delete()
    for trial in setbacks.exclude(experiment=None):
        if step.winner_id or len(trial.scores) == step.stage:  # or it dropped out at an earlier stage
            trials.go_on(trial, sweeping.halt_of(step))
    if step.started and step.ended:  # the time between counts against no budget
        step.started += timezone.now() - step.ended
    step.state, step.reason, step.ended = Status.RUNNING if step.started else Status.WAITING, "", None
    step.save()


def _require_room(project: Project) -> None:
    if project.studies.filter(state=Status.RUNNING).count() >= MAX_RUNNING:
        raise BadInput.at("", f"A project runs up to {MAX_RUNNING} sweeps and pipelines at once.")


def _locked(study: Study, user: User) -> Study:
    access.require_role(user, study.project, Role.MEMBER)
    return Study.objects.select_for_update().get(pk=study.pk)


def _record(user: User, verb: str, study: Study) -> None:
    audit.record(user, f"{verb} the {study.kind} {study}", study.project)
    transaction.on_commit(broker.wake_controller)

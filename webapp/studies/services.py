"""Launches, stops, retries and deletes studies, for both the pages and the API."""

from collections.abc import Mapping, Sequence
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
from triga.webapp.experiments.states import State
from triga.webapp.pool import selectors
from triga.webapp.studies import trials
from triga.webapp.studies.models import FAILED_OR_STOPPED, Study, StudyState, StudyStep
from triga.webapp.studies.pipelines import pipeline_executor, pipeline_file, retries
from triga.webapp.studies.pipelines.pipeline_file import StepDefinition
from triga.webapp.studies.spec_paths import prefix_errors
from triga.webapp.studies.sweeps import ineffective_settings

MAX_RUNNING_STUDIES = 20  # in one project
_PROBED_KEYS = ("env", "env_kwargs", "wrappers", "curriculum", "algorithm", "hyperparameters", "backend", "native_env")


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
    """Every step's spec is probed on a worker now, so that none is refused hours later.

    `kept_weights` are those of the study or the experiment that this one copies, by the run that `init_from` names.
    """
    access.require_role(owner, project, Role.MEMBER)
    experiments.require_priority(priority)
    read = pipeline_file.read_sweep if is_sweep else pipeline_file.read_pipeline
    header, definitions = read(document, selectors.algorithm_names())
    _check_study_limit(project)
    study = Study(
        project=project,
        owner=owner,
        name=header.name or f"{definitions[0].spec.name[:100]} {'sweep' if is_sweep else 'study'}",
        is_sweep=is_sweep,
        document=document,
        text=write_yaml(document),
        scheduler=header.scheduler,
        measure_devices=None if header.measure == "auto" else header.measure,
        priority=priority,
        code=snapshot,
        code_modules=list(modules),
    )
    steps: dict[str, StudyStep] = {}
    for definition in definitions:
        path = "" if is_sweep else f"steps.{definition.name}"
        with prefix_errors(path or "spec"):
            steps[definition.name] = _admit_step(study, definition, steps, kept_weights or {})
        with prefix_errors(path):
            ineffective_settings.require_effect(definition, steps)
    with transaction.atomic():
        admission.require_not_deleted(project, snapshot)
        study.save()
        for step in steps.values():
            step.starting_weights = starting_weights.keep(step.starting_weights, project)
        StudyStep.objects.bulk_create(steps.values())
        _record_change(owner, "launched", study)
    return study


@transaction.atomic
def stop(study: Study, user: User) -> None:
    """The study's runs save a checkpoint. Steps that wait for others stay as they are, for a retry."""
    study = _lock(study, user)
    if study.state != StudyState.RUNNING:
        return
    steps = list(study.steps.all())
    reason = f"Stopped by {user}."
    finished = {step.name for step in steps if step.state == StudyState.FINISHED}
    for step in steps:
        is_ready = step.state == StudyState.WAITING and finished.issuperset(step.dependencies)
        if is_ready or step.state == StudyState.RUNNING:
            trials.collect_results(step)
            trials.stop(step.trials.filter(state=StudyState.RUNNING), reason)
            StudyStep.objects.filter(pk=step.pk).update(state=StudyState.STOPPED, reason=reason, ended=timezone.now())
    pipeline_executor.end_study(study, StudyState.STOPPED)
    _record_change(user, "stopped", study)


@transaction.atomic
def retry(study: Study, user: User, step_name: str = "") -> None:
    """Retries the named step, or all that failed or were stopped. Their runs resume from their checkpoints.

    If no such step has failed or was stopped, it retries the trials that failed or were stopped in the sweeps.
    """
    study = _lock(study, user)
    steps = [step for step in study.steps.all() if step_name in ("", step.name)]
    if not steps:
        names = ", ".join(step.name for step in study.steps.all())
        raise BadInput.at("step", f"There is no such step. There are {names}.")
    failed_steps = [step for step in steps if step.state in FAILED_OR_STOPPED]
    trials_by_sweep = {} if failed_steps else retries.require_retriable_trials(study, steps)
    all_trials = [trial for failed_trials in trials_by_sweep.values() for trial in failed_trials]
    is_retried = Q(experiment__trial__step__in=failed_steps) | Q(experiment__trial__in=all_trials)
    if Run.objects.filter(is_retried, state=State.STOPPING).exists():
        raise Conflict("Its runs are still saving their checkpoints. Try again in a moment.")
    if study.state != StudyState.RUNNING:
        _check_study_limit(study.project)
    for step in failed_steps:
        retries.retry_step(step)
    for step, failed_trials in trials_by_sweep.items():
        retries.retry_trials(step, failed_trials)
    Study.objects.filter(pk=study.pk).update(state=StudyState.RUNNING, ended=None, note="", planning_failed=False)
    _record_change(user, "retried", study)


@transaction.atomic
def delete(study: Study, user: User) -> None:
    """Deletes the study and its experiments."""
    study = _lock(study, user)
    if study.state == StudyState.RUNNING:
        raise Conflict(f"A {study.kind} must end before it is deleted. Stop it first.")
    access.require_role(user, study.project, access.role_to_delete(user, study.owner_id))
    _record_change(user, "deleted", study)
    runs = list(Run.objects.filter(experiment__trial__step__study=study).select_related("experiment__project"))
    weights = list(study.steps.exclude(starting_weights=None).values_list("starting_weights", flat=True))
    study.delete()
    experiments.delete(runs, user)
    starting_weights.discard_unused(StartingWeights.objects.filter(pk__in=weights))


def _admit_step(
    study: Study, definition: StepDefinition, steps: dict[str, StudyStep], kept_weights: Mapping[int, StartingWeights]
) -> StudyStep:
    """`steps` holds the steps that were admitted before this one."""
    assert study.owner
    spec, sources = definition.spec, definition.options.sources
    if sources:
        spec = spec.model_copy(update={"env": steps[sources[0]].spec["env"]})
    elif study.code:
        spec, study.code_modules = code.resolve_modules(study.code, spec, study.code_modules)
    step = StudyStep(
        study=study,
        name=definition.name,
        kind=definition.options.do,
        options_document=definition.options.model_dump(by_alias=True),
        sweep_document=definition.sweep.model_dump() if definition.sweep else None,
        dependencies=definition.dependencies,
        stage_rows=definition.stages,
    )
    # Steps that name the same run or environment share what the first of them found, whatever has changed since.
    earlier = steps.values()
    weights = next((other.starting_weights for other in earlier if other.spec["init_from"] == spec.init_from), None)
    if weights is None and isinstance(spec.init_from, int):
        weights = kept_weights.get(spec.init_from)
    step.starting_weights = starting_weights.read(spec, study.owner, study.project, weights)
    step.module_snapshot = next((other.module_snapshot for other in earlier if other.spec["env"] == spec.env), None)

    experiment = trials.build_experiment(step, spec.model_dump())
    if probed := next((other for other in earlier if _probe_key(other.spec) == _probe_key(experiment.document)), None):
        answer = probed.probe_answer
        admission.admit_with_answer(experiment, answer, selectors.read_hosts())
    else:
        answer = admission.admit(experiment)
    step.spec, step.module_snapshot = experiment.document, experiment.module_snapshot
    step.probe = answer.model_dump(mode="json", exclude={"environments", "plugins"})
    if definition.sweep and (trial := ineffective_settings.find_hindsight_trial(spec, definition.sweep.space)):
        admission.admit(trials.build_experiment(step, trial.model_dump()))
    return step


def _probe_key(document: dict[str, Any]) -> list[Any]:
    """Returns the parts of a spec that a worker's probe depends on."""
    return [*map(document.get, _PROBED_KEYS), document["evaluation"]["env_kwargs"]]


def _check_study_limit(project: Project) -> None:
    if project.studies.filter(state=StudyState.RUNNING).count() >= MAX_RUNNING_STUDIES:
        raise BadInput.at("", f"A project runs up to {MAX_RUNNING_STUDIES} sweeps and pipelines at once.")


def _lock(study: Study, user: User) -> Study:
    access.require_role(user, study.project, Role.MEMBER)
    locked = Study.objects.select_for_update().filter(pk=study.pk).first()
    if locked is None:
        raise Conflict(f"The {study.kind} {study} has just been deleted.")
    return locked


def _record_change(user: User, verb: str, study: Study) -> None:
    audit.record(user, f"{verb} the {study.kind} {study}", study.project)
    transaction.on_commit(broker.wake_controller)

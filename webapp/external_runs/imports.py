"""Stores other tools' log files as experiments and runs."""

from collections.abc import Sequence

from django.core.files.uploadedfile import UploadedFile
from django.db import transaction
from django.utils import timezone

from triga.core.errors import BadInput
from triga.webapp.accounts import access
from triga.webapp.accounts.models import Project, Role, User
from triga.webapp.experiments.models import Execution, Experiment, LogLine, Run, RunSummary, StateTransition
from triga.webapp.experiments.states import State
from triga.webapp.external_runs import details
from triga.webapp.external_runs.descriptions import DEVICE_NAME, ExternalRunDescription, create_experiment
from triga.webapp.external_runs.import_plans import ImportPlan, PlannedExperiment, UploadedLog
from triga.webapp.metrics import storage


def read_uploads(files: Sequence["UploadedFile[bytes]"], paths: Sequence[str]) -> list[UploadedLog]:
    """A form sends only the last part of a file's name, so the full paths come in a field of their own."""
    if paths and len(paths) != len(files):
        raise BadInput.at("paths", f"There must be one for each of the {len(files)} files, or none.")
    names = paths or [file.name or "" for file in files]
    return [UploadedLog(name, file.read()) for name, file in zip(names, files, strict=True)]


@transaction.atomic
def store(plan: ImportPlan, user: User, project: Project) -> list[Experiment]:
    """Each experiment's runs get seeds from 1. Each run's log says what became of its points."""
    access.require_role(user, project, Role.MEMBER)
    if not plan.experiments:
        raise BadInput.at("files", "Every file is left out. Put at least one in a run.")
    return [_store_experiment(planned, user, project) for planned in plan.experiments]


def _store_experiment(planned: PlannedExperiment, user: User, project: Project) -> Experiment:
    steps = max(1, *(imported.last_step for imported in planned.runs))
    description = ExternalRunDescription.model_construct(
        name=planned.name, env=planned.env, algorithm=planned.algorithm, steps=steps
    )
    seeds = list(range(1, len(planned.runs) + 1))
    experiment = create_experiment(description, seeds, user, project, "imported", planned.return_metric)
    for seed, imported in zip(seeds, planned.runs, strict=True):
        run = Run(
            experiment=experiment,
            seed=seed,
            target_steps=max(1, imported.last_step),
            step=max(1, imported.last_step),
            updates=max(int(points["updates"][-1]) for points in imported.series.values()),
            state=State.FINISHED,
            reason=f"Imported by {user} from {', '.join(imported.paths)}."[:2000],
            ended=timezone.now(),
        )
        run.execution = Execution(device_name=DEVICE_NAME)
        run.summary = RunSummary()
        details.summarise(run, experiment, imported.series)
        run.save()
        storage.store_series(run.pk, imported.series)
        StateTransition.objects.create(run=run, state=run.state, reason=run.reason)
        lines = [str(imported.counts), *imported.notes, *planned.notes]
        LogLine.objects.bulk_create(LogLine(run=run, text=line) for line in lines)
    return experiment

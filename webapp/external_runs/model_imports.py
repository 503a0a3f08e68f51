"""Stores a Stable-Baselines3 model as a finished run, whose policy is like that of any other."""

import hashlib
import io
import json
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any, NamedTuple

from django.core.files.uploadedfile import UploadedFile
from django.db import transaction
from django.utils import timezone

from triga.core import checkpoints, documents
from triga.core.checkpoints import Checkpoint
from triga.core.errors import BadInput, Problem
from triga.interop import policy_export, policy_files
from triga.interop.sb3 import importing, model_files
from triga.webapp.accounts import access, audit
from triga.webapp.accounts.models import Project, Role, User
from triga.webapp.common import stored_files
from triga.webapp.experiments.files import artifacts, recordings
from triga.webapp.experiments.models import Artifact, Execution, Experiment, LogLine, Run, RunSummary, StateTransition
from triga.webapp.experiments.models.experiment import SB3_SOURCE
from triga.webapp.experiments.states import State
from triga.webapp.external_runs import details
from triga.webapp.external_runs.descriptions import DEVICE_NAME

_ADVICE = "Send that file too, or say that the observations were not normalised."


class ModelUpload(NamedTuple):
    model: "UploadedFile[bytes]"
    vec_normalize: "UploadedFile[bytes] | None"
    is_unnormalised: bool  # The user says so, whatever the model suggests.
    fields: Mapping[str, str]  # any of name and env, and as YAML env_kwargs and wrappers


class ImportedModel(NamedTuple):
    run: Run
    notes: list[str]


def import_model(upload: ModelUpload, user: User, project: Project) -> ImportedModel:
    """The same files with the same fields give the run that they gave this user before."""
    access.require_role(user, project, Role.MEMBER)
    if upload.vec_normalize and upload.is_unnormalised:
        raise BadInput.at("vec_normalize", "Either send this file, or say that observations were not normalised.")
    given, notes = _parse_fields(upload.fields)
    content, statistics = upload.model.read(), upload.vec_normalize.read() if upload.vec_normalize else None
    name = PurePath(upload.model.name or "model").stem
    documents.require_storable({"model": name})
    try:
        model = model_files.from_uploads(name, content, False if upload.is_unnormalised else statistics, _ADVICE)
        policy = importing.convert(model, given)
    except BadInput as error:
        raise BadInput(*(Problem(field or "model", cause) for field, cause in error.problems)) from None
    notes += policy_files.notes_of(policy)
    documents.require_storable({"model": [notes, model.archive.version]})

    parts = content, model.vec_normalize or b"", json.dumps(policy.metadata["spec"]).encode()
    digest = hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()
    converted = policy_export.to_safetensors(policy)
    file = artifacts.save_file(checkpoints.POLICY, io.BytesIO(converted))
    is_kept = False
    try:
        with transaction.atomic():
            access.require_role(user, project, Role.MEMBER)
            own_runs = Run.objects.filter(experiment__project=project, experiment__owner=user)
            if earlier := own_runs.filter(execution__upload_digest=digest, artifacts__name=checkpoints.POLICY).first():
                return ImportedModel(earlier, [*notes, "You had imported this model before, so nothing was added."])
            run = _create_run(policy, f"Imported by {user} from {name}.zip", digest, user, project)
            Artifact.objects.create(run=run, name=checkpoints.POLICY, step=run.step, file=file, size=len(converted))
            LogLine.objects.bulk_create(LogLine(run=run, text=note, warning=True) for note in notes)
            if not recordings.explain_unrecordable(run.experiment):
                recordings.queue_missing(run)  # The worker that records it also evaluates it.
        is_kept = True
    finally:
        if not is_kept:
            stored_files.delete(file)
    return ImportedModel(run, notes)


def _parse_fields(fields: Mapping[str, str]) -> tuple[dict[str, Any], list[str]]:
    """Returns fields of a spec, and notes."""
    given: dict[str, Any] = {field: text.strip() for field, text in fields.items() if text.strip()}
    for field in given.keys() & {"env_kwargs", "wrappers"}:
        given[field] = documents.read_yaml(given[field], field)
    documents.require_storable(given)
    notes: list[str] = []
    if "env" in given:
        given["env"], notes = details.resolve_env(given["env"])
    return given, notes


def _create_run(policy: Checkpoint, imported: str, digest: str, user: User, project: Project) -> Run:
    metadata, origin = policy.metadata, policy.metadata[policy_files.ORIGIN]
    spec = metadata["spec"]
    experiment = Experiment.objects.create(
        project=project, owner=user, name=spec["name"], document=spec, source=SB3_SOURCE
    )
    run = Run(
        experiment=experiment,
        seed=metadata["seed"],
        target_steps=max(1, metadata["step"]),
        step=metadata["step"],
        state=State.FINISHED,
        reason=f"{imported}, a model of Stable-Baselines3's {origin['algorithm']}."[:2000],
        ended=timezone.now(),
    )
    versions = {"stable-baselines3": origin["version"]} if origin["version"] else {}
    run.execution = Execution(device_name=DEVICE_NAME, upload_digest=digest, versions=versions)
    run.summary = RunSummary()
    run.save()
    StateTransition.objects.create(run=run, state=run.state, reason=run.reason)
    audit.record(user, f"imported {experiment} (experiment {experiment.pk})", project)
    return run

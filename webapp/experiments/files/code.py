"""Snapshots of researchers' code. The server stores them and passes them on, and never runs them."""

import hashlib
import io
from collections.abc import Sequence
from functools import partial

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from triga.core import code_snapshots
from triga.core.errors import BadInput
from triga.core.spec import Spec
from triga.webapp.accounts.models import Project
from triga.webapp.common import stored_files
from triga.webapp.experiments.files import artifacts
from triga.webapp.experiments.models import Code
from triga.webapp.pool.models import Host
from triga.webapp.scheduling.feasibility import explain_code_not_allowed

MAX_MODULES = 20


def store(project: Project | None, packed: bytes) -> Code:
    """A project keeps one copy of equal snapshots. A snapshot of a host's own module has no project."""
    if project and not any(project.name in names for names in Host.objects.values_list("code_projects", flat=True)):
        raise BadInput.at("code", explain_code_not_allowed(project.name))
    code_snapshots.check(packed)
    digest = hashlib.sha256(packed).hexdigest()
    existing = Code.objects.filter(project=project, digest=digest).exclude(file="")
    with transaction.atomic():
        if existing.update(last_used=timezone.now()):
            return existing.get()
    # Saving may be slow, so it is outside any transaction.
    file = artifacts.save_file(f"code-{digest[:12]}.zip", io.BytesIO(packed))
    try:
        with transaction.atomic():
            code = existing.first()
            if code is None:
                defaults = {"size": len(packed), "file": file}
                code, _ = Code.objects.update_or_create(project=project, digest=digest, defaults=defaults)
    finally:
        if not Code.objects.filter(file=file).exists():
            stored_files.delete(file)
    return code


def resolve_modules(code: Code, spec: Spec, modules: Sequence[str]) -> tuple[Spec, list[str]]:
    """Returns the spec without the module of a `module:Id`, and the snapshot's modules that a worker must import."""
    env_module, _, env = spec.env.rpartition(":")
    names = [name for name in dict.fromkeys([*modules, env_module]) if name]
    if len(names) > MAX_MODULES or any(len(name) > 200 or not name.isprintable() for name in names):
        raise BadInput.at("env_module", f"Name up to {MAX_MODULES} modules or files, each of up to 200 characters.")
    with code.file.open("rb") as file:
        if not names:
            names = code_snapshots.find_registering_modules(file.read(), env)[:MAX_MODULES]
    return spec.model_copy(update={"env": env}), names


@transaction.atomic
def discard_unused(candidates: QuerySet[Code]) -> None:
    for code in candidates.filter(experiments=None, studies=None, module_experiments=None, steps=None):
        if code.file.name:
            transaction.on_commit(partial(stored_files.delete, code.file.name))
        code.delete()

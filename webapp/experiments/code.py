"""Snapshots of researchers' code. The server stores and passes them on, and never runs them."""

import hashlib
import io
from collections.abc import Sequence
from functools import partial

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from triga.webapp import stored_files
from triga.webapp.accounts.models import Project
from triga.webapp.experiments import artifacts
from triga.webapp.experiments.models import Code
from triga.webapp.planning.suitability import no_code_from
from triga.webapp.pool.models import Host
from triga.workers import snapshots
from triga.workers.problems import BadInput
from triga.workers.spec import Spec

MAX_MODULES = 20


def store(project: Project | None, packed: bytes) -> Code:
    """The same files are kept once for a project. A snapshot of a host's own module has no project."""
    if project and not any(project.name in each for each in Host.objects.values_list("code_projects", flat=True)):
        raise BadInput.at("code", no_code_from(project.name))
    snapshots.check(packed)
    digest = hashlib.sha256(packed).hexdigest()
    known = Code.objects.filter(project=project, digest=digest).exclude(file="")
    with transaction.atomic():
        if known.update(sent=timezone.now()):
            return known.get()
    stored = artifacts.save(f"code-{digest[:12]}.zip", io.BytesIO(packed))  # not while others wait to write
    try:
        with transaction.atomic():
            defaults = {"size": len(packed), "file": stored}
            code = known.first() or Code.objects.update_or_create(project=project, digest=digest, defaults=defaults)[0]
    finally:
        if not Code.objects.filter(file=stored).exists():
            stored_files.delete(stored)
    return code


def with_modules(code: Code, spec: Spec, modules: Sequence[str]) -> tuple[Spec, list[str]]:
    """The module of a `module:Id` joins those that were named."""
    module, _, env = spec.env.rpartition(":")
    named = list(dict.fromkeys(filter(None, [*modules, module])))
    if len(named) > MAX_MODULES or any(len(each) > 200 or not each.isprintable() for each in named):
        raise BadInput.at("env_module", f"Name up to {MAX_MODULES} modules or files, each of up to 200 characters.")
    with code.file.open("rb") as file:
        return spec.model_copy(update={"env": env}), named or snapshots.registering(file.read(), env)[:MAX_MODULES]


@transaction.atomic
def discard_unused(codes: QuerySet[Code]) -> None:
    for code in codes.filter(experiments=None, studies=None, module_experiments=None, steps=None):
        if code.file.name:
            transaction.on_commit(partial(stored_files.delete, code.file.name))
        code.delete()

"""Snapshots of researchers' code. The server stores and passes them on, and never runs them."""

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
    """The same files are kept once for a project. A snapshot of a host's own module has no project."""
    if project and not any(project.name in each for each in Host.objects.values_list("code_projects", flat=True)):
        raise BadInput.at("code", explain_code_not_allowed(project.name))
    code_snapshots.check(packed)
    digest = hashlib.sha256(packed).hexdigest()
    known = Code.objects.filter(project=project, digest=digest).exclude(file="")
    with transaction.atomic():
        if known.update(sent=timezone.now()):
            return known.get()
    stored = artifacts.save_file(f"code-{digest[:12]}.zip", io.BytesIO(packed))  # not while others wait to write
    try:
        with transaction.atomic():
            defaults = {"size": len(packed), "file": stored}
            code = known.first() or Code.objects.update_or_create(project=project, digest=digest, defaults=defaults)[0]
    finally:
        if not Code.objects.filter(file=stored).exists():
            stored_files.delete(stored)
    return code


def resolve_modules(code: Code, spec: Spec, modules: Sequence[str]) -> tuple[Spec, list[str]]:
    """The module of a `module:Id` joins those that were named."""
    module, _, env = spec.env.rpartition(":")
    named = list(dict.fromkeys(filter(None, [*modules, module])))
    if len(named) > MAX_MODULES or any(len(each) > 200 or not each.isprintable() for each in named):
        raise BadInput.at("env_module", f"Name up to {MAX_MODULES} modules or files, each of up to 200 characters.")
    with code.file.open("rb") as file:
        return spec.model_copy(update={"env": env}), named or code_snapshots.find_registering_modules(file.read(), env)[
            :MAX_MODULES
        ]


@transaction.atomic
def discard_unused(codes: QuerySet[Code]) -> None:
    for code in codes.filter(experiments=None, studies=None, module_experiments=None, steps=None):
        if code.file.name:
            transaction.on_commit(partial(stored_files.delete, code.file.name))
        code.delete()

"""The Import page: an RL Zoo entry as a spec, and other tools' curves as runs."""

from typing import Any
from urllib.parse import urlencode

from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_http_methods

from triga.core import documents
from triga.core.errors import BadInput
from triga.core.fields import validate
from triga.interop import log_folders
from triga.interop.zoo import converting
from triga.kernels.algorithms.registry import BUILT_IN_ALGORITHMS
from triga.webapp.accounts import access
from triga.webapp.accounts.models import Project, Role
from triga.webapp.accounts.requests import request_user
from triga.webapp.dashboard.views import launch_page
from triga.webapp.external_runs import details
from triga.webapp.pool.selectors import environment_ids


@require_http_methods(["GET", "POST"])
def import_page(request: HttpRequest) -> HttpResponse:
    if request.method == "GET":
        return _page(request)
    try:
        if request.POST.get("kind") == "zoo":
            return launch_page.showing_yaml(request, documents.write_yaml(_zoo_spec(request)))
        return _import_curves(request)
    except BadInput as error:
        return _page(request, status=422, problems=error.problems)


def _page(request: HttpRequest, status: int = 200, **context: Any) -> HttpResponse:
    projects = access.projects_of(request_user(request), Role.MEMBER)
    context |= {
        "algorithms": list(BUILT_IN_ALGORITHMS),
        "projects": projects,
        "project": launch_page.destination_of(request).project if projects else None,
        "environments": environment_ids(),
        "typed": request.POST,
        "log_file_name": log_folders.LOG_FILE_NAME,
        "max_bytes": log_folders.MAX_BYTES,
        "max_files": settings.DATA_UPLOAD_MAX_NUMBER_FILES,
    }
    return render(request, "experiments/import.html", context, status=status)


def _import_curves(request: HttpRequest) -> HttpResponse:
    """The browser keeps the files, and sends them with each preview and with the import, so nothing waits here."""
    from triga.webapp.external_runs import import_plans, imports  # They load protobuf, which would slow the start.

    typed, project = request.POST, _project_of(request)
    uploads = imports.uploads(request.FILES.getlist("files"), typed.getlist("paths"))
    if "layout" in typed:
        layout = documents.read_json(typed.get("layout", "").encode())
        plan = import_plans.arrange(uploads, validate(import_plans.ImportLayout, layout))
    else:
        given = {field: typed[field] for field in ("name", "env", "algorithm") if typed.get(field, "").strip()}
        plan = import_plans.propose(uploads, details.parse_details(given))
    if "preview" in typed:
        return render(request, "experiments/import_preview.html", {"plan": plan})
    experiments = imports.store(plan, request_user(request), project)
    if len(experiments) == 1:
        return redirect(experiments[0])
    return redirect(f"{reverse('experiments')}?{urlencode({'project': project.name})}")


def _project_of(request: HttpRequest) -> Project:
    if name := request.POST.get("project"):
        return access.project_to_work_in(request_user(request), name)
    return launch_page.destination_of(request).project


def _zoo_spec(request: HttpRequest) -> object:
    if not (files := request.FILES.getlist("file")):
        raise BadInput.at("file", "Choose one of the Zoo's files, such as ppo.yml.")
    algorithm = request.POST.get("algorithm") or (files[0].name or "").partition(".")[0]
    env, entry = (request.POST.get(name, "").strip() for name in ("env", "entry"))
    spec, notes = converting.convert_entry(files[0].read(documents.MAX_BYTES + 1), env, algorithm, entry)
    for note in notes:
        messages.warning(request, note)
    return spec

"""The Import page, which turns an RL Zoo entry into a spec, and other tools' log files and models into runs."""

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
from triga.webapp.experiments.launching.destination import destination_of
from triga.webapp.external_runs import details
from triga.webapp.pool.selectors import environment_ids


@require_http_methods(["GET", "POST"])
def import_files(request: HttpRequest) -> HttpResponse:
    if request.method == "GET":
        return _render_page(request)
    try:
        if request.POST.get("kind") == "zoo":
            return launch_page.render_page(request, yaml=documents.write_yaml(_convert_zoo_entry(request)))
        if request.POST.get("kind") == "model":
            return _import_model(request)
        return _import_curves(request)
    except BadInput as error:
        return _render_page(request, status=422, problems=error.problems)


def _render_page(request: HttpRequest, status: int = 200, **context: Any) -> HttpResponse:
    projects = access.projects_of(request_user(request), Role.MEMBER)
    context |= {
        "algorithms": list(BUILT_IN_ALGORITHMS),
        "projects": projects,
        "project": destination_of(request).project if projects else None,
        "environments": environment_ids(),
        "typed": request.POST,
        "log_file_name": log_folders.LOG_FILE_NAME,
        "max_bytes": log_folders.MAX_BYTES,
        "max_files": settings.DATA_UPLOAD_MAX_NUMBER_FILES,
    }
    return render(request, "dashboard/import.html", context, status=status)


def _import_curves(request: HttpRequest) -> HttpResponse:
    """The browser sends the files with each preview and again with the import, so the server keeps none in between."""
    from triga.webapp.external_runs import import_plans, imports  # They load protobuf, which would slow the start.

    posted, project = request.POST, _chosen_project(request)
    uploads = imports.read_uploads(request.FILES.getlist("files"), posted.getlist("paths"))
    if "layout" in posted:
        layout = documents.read_json(posted.get("layout", "").encode())
        plan = import_plans.arrange(uploads, validate(import_plans.ImportLayout, layout))
    else:
        given = {field: posted[field] for field in ("name", "env", "algorithm") if posted.get(field, "").strip()}
        plan = import_plans.propose(uploads, details.parse_details(given))
    if "preview" in posted:
        return render(request, "dashboard/import_preview.html", {"plan": plan})
    experiments = imports.store(plan, request_user(request), project)
    if len(experiments) == 1:
        return redirect(experiments[0])
    return redirect(f"{reverse('experiments')}?{urlencode({'project': project.name})}")


def _import_model(request: HttpRequest) -> HttpResponse:
    from triga.webapp.external_runs import model_imports  # The server starts sooner without the converter.

    models, statistics = request.FILES.getlist("model"), request.FILES.getlist("vec_normalize")
    if not models:
        raise BadInput.at("model", "Choose the zip file that Stable-Baselines3 saved.")
    fields = {field: request.POST.get(field, "") for field in ("name", "env", "env_kwargs", "wrappers")}
    upload = model_imports.ModelUpload(models[0], next(iter(statistics), None), "unnormalised" in request.POST, fields)
    return redirect(model_imports.import_model(upload, request_user(request), _chosen_project(request)).run)


def _chosen_project(request: HttpRequest) -> Project:
    name = request.POST.get("project")
    return access.project_to_work_in(request_user(request), name) if name else destination_of(request).project


def _convert_zoo_entry(request: HttpRequest) -> object:
    files = request.FILES.getlist("file")
    if not files:
        raise BadInput.at("file", "Choose one of the Zoo's files, such as ppo.yml.")
    algorithm = request.POST.get("algorithm") or (files[0].name or "").partition(".")[0]
    env, entry = request.POST.get("env", "").strip(), request.POST.get("entry", "").strip()
    spec, notes = converting.convert_entry(files[0].read(documents.MAX_BYTES + 1), env, algorithm, entry)
    for note in notes:
        messages.warning(request, note)
    return spec

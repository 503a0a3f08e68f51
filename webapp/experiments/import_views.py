"""The Import page: an RL Zoo entry as a spec, and other tools' curves as runs."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods

from triga.webapp.accounts import access
from triga.webapp.accounts.models import Role
from triga.webapp.experiments import launch_views, outside
from triga.webapp.pages import user_of
from triga.workers import documents, zoo
from triga.workers.algorithms import ALGORITHMS
from triga.workers.problems import BadInput


@require_http_methods(["GET", "POST"])
def import_page(request: HttpRequest) -> HttpResponse:
    user, typed = user_of(request), request.POST
    context = {"algorithms": list(ALGORITHMS), "projects": access.projects_of(user, Role.MEMBER), "typed": typed}
    if request.method == "GET":
        return render(request, "experiments/import.html", context)
    try:
        if typed.get("kind") == "zoo":
            return launch_views.showing_yaml(request, documents.write_yaml(_zoo_spec(request)))
        about = outside.describe({key: typed.get(key, "") for key in ("name", "env", "algorithm")})
        files = [(file.name or "", file.read()) for file in request.FILES.getlist("files")]
        return redirect(
            outside.import_baselines(files, about, user, access.project_to_work_in(user, typed.get("project", "")))
        )
    except BadInput as error:
        return render(request, "experiments/import.html", {**context, "problems": error.problems}, status=422)


def _zoo_spec(request: HttpRequest) -> object:
    if not (files := request.FILES.getlist("file")):
        raise BadInput.at("file", "Choose one of the Zoo's files, such as ppo.yml.")
    algorithm = request.POST.get("algorithm") or (files[0].name or "").partition(".")[0]
    return zoo.spec_of(files[0].read(documents.MAX_BYTES + 1), request.POST.get("env", "").strip(), algorithm)

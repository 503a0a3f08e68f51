"""The list of runs: searching it, sorting it, and changing many at once."""

from typing import Any
from urllib.parse import urlencode

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.template.defaultfilters import pluralize
from django.urls import reverse
from django.views.decorators.http import require_GET, require_POST

from triga.core.documents import write_yaml
from triga.core.errors import BadInput, Problem
from triga.webapp.accounts import access
from triga.webapp.accounts.models import Role
from triga.webapp.accounts.requests import errors_as_messages, request_user
from triga.webapp.experiments import labelling, search, services
from triga.webapp.experiments.models import Run
from triga.webapp.experiments.selectors import runs_for, stored_sizes

_RUNS_PER_PAGE = 50
_DONE = {"tag": "Tagged", "untag": "Untagged", "archive": "Archived", "restore": "Restored"}


@require_GET
def experiment_list(request: HttpRequest) -> HttpResponse:
    user, query, order = request_user(request), request.GET.get("q", ""), request.GET.get("sort", "").strip()
    projects = list(access.projects_of(user))
    chosen = next((project for project in projects if project.name == request.GET.get("project")), None)
    runs = runs_for(user).defer("traceback", "placement", "pulse").prefetch_related("experiment__tags")
    runs = runs.filter(experiment__project=chosen) if chosen else runs
    problems: tuple[Problem, ...] = ()
    try:
        found = search.find(runs, query, order)
    except BadInput as error:
        found, problems = runs.none(), error.problems
    page = Paginator(found, _RUNS_PER_PAGE).get_page(request.GET.get("page"))
    sizes, setting = stored_sizes(page), "" if (key := order.removeprefix("-")) in search.COLUMNS else key
    may_change = access.projects_of(user, Role.MEMBER).exists()
    context = {
        "page": page,
        "rows": [(run, sizes[run.pk], _setting_of(run, setting)) for run in page],
        "projects": projects,
        "chosen": chosen,
        "query": query,
        "order": order,
        "setting": setting,
        "problems": problems,
        "is_first_visit": not page.object_list and not runs.exists(),
        "may_change": may_change,
        "may_launch": access.has_role(user, chosen, Role.MEMBER) if chosen else may_change,
        "search": urlencode({"project": chosen or "", "q": query}),
        "filters": urlencode({"project": chosen or "", "q": query, "sort": order}),
    }
    template = "experiments/run_table.html" if "HX-Request" in request.headers else "experiments/list.html"
    return render(request, template, context)


@require_POST
def change_many(request: HttpRequest) -> HttpResponse:
    user, action = request_user(request), request.POST.get("action", "")
    numbers = [int(each) for each in request.POST.getlist("run") if each.isdecimal() and len(each) < 18]
    runs = list(runs_for(user).filter(pk__in=numbers))
    if action == "compare" and runs:
        chosen = sorted({run.experiment_id for run in runs})
        return redirect(f"{reverse('compare')}?{urlencode({'experiment': chosen}, doseq=True)}")
    with errors_as_messages(request):
        if not runs:
            raise BadInput.at("", "Tick some runs first.")
        if action in _DONE:
            experiments = list({run.experiment for run in runs})
            changed = labelling.change_all(experiments, user, action, labelling.read_tags(request.POST.get("tags", "")))
            unchanged = f" {len(experiments) - changed} needed no change." if changed < len(experiments) else ""
            messages.success(request, f"{_DONE[action]} {changed} experiment{pluralize(changed)}.{unchanged}")
        elif action in ("stop", "pause", "delete"):
            getattr(services, action)(runs, user)
        elif action == "resume":
            for experiment in {run.experiment_id for run in runs if run.can_resume} or {runs[0].experiment_id}:
                services.resume([run for run in runs if run.experiment_id == experiment], user)
        else:
            raise Http404
    return redirect(f"{reverse('experiments')}?{request.GET.urlencode()}")


def _setting_of(run: Run, key: str) -> str:
    value: Any = run.experiment.document
    for part in search.path_of(key):
        value = value.get(part) if isinstance(value, dict) else None
    return "—" if value is None else write_yaml(value, one_line=True)

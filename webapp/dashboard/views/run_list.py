"""The Experiments page: a list of runs to search, sort and change in bulk."""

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
from triga.webapp.accounts.models import Role, User
from triga.webapp.accounts.requests import errors_as_messages, request_user
from triga.webapp.dashboard.storage_use import stored_sizes
from triga.webapp.experiments import labelling, search, services
from triga.webapp.experiments.launching.destination import MAX_ID_DIGITS
from triga.webapp.experiments.models import Run
from triga.webapp.experiments.selectors import LARGE_RUN_COLUMNS, experiments_for, runs_for

_RUNS_PER_PAGE = 50
_LABEL_ACTIONS = {"tag": "Tagged", "untag": "Untagged", "archive": "Archived", "restore": "Restored"}


@require_GET
def home(request: HttpRequest) -> HttpResponse:
    user = request_user(request)
    is_first_visit = not experiments_for(user).exists() and access.projects_of(user, Role.MEMBER).exists()
    return redirect("launch" if is_first_visit else "experiments")


@require_GET
def list_runs(request: HttpRequest) -> HttpResponse:
    user = request_user(request)
    query, order = request.GET.get("q", ""), request.GET.get("sort", "").strip()
    projects = list(access.projects_of(user))
    chosen = next((project for project in projects if project.name == request.GET.get("project")), None)
    runs = runs_for(user).defer(*LARGE_RUN_COLUMNS).prefetch_related("experiment__tags")
    if chosen:
        runs = runs.filter(experiment__project=chosen)
    problems: tuple[Problem, ...] = ()
    try:
        matches = search.find(runs, query, order)
    except BadInput as error:
        matches, problems = runs.none(), error.problems
    page = Paginator(matches, _RUNS_PER_PAGE).get_page(request.GET.get("page"))
    sizes = stored_sizes(page)
    sort_key = order.removeprefix("-")
    setting = "" if sort_key in search.COLUMNS else sort_key  # A setting that sorts the list gets its own column.
    may_change = access.projects_of(user, Role.MEMBER).exists()
    context = {
        "page": page,
        "rows": [(run, sizes[run.pk], _format_setting(run, setting)) for run in page],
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
    template = "dashboard/run_table.html" if "HX-Request" in request.headers else "dashboard/run_list.html"
    return render(request, template, context)


@require_POST
def change_many(request: HttpRequest) -> HttpResponse:
    user, action = request_user(request), request.POST.get("action", "")
    run_ids = [int(text) for text in request.POST.getlist("run") if text.isdecimal() and len(text) < MAX_ID_DIGITS]
    runs = list(runs_for(user).filter(pk__in=run_ids))
    if action == "compare" and runs:
        experiment_ids = sorted({run.experiment_id for run in runs})
        return redirect(f"{reverse('compare')}?{urlencode({'experiment': experiment_ids}, doseq=True)}")
    with errors_as_messages(request):
        if not runs:
            raise BadInput.at("", "Tick some runs first.")
        if action in _LABEL_ACTIONS:
            _label_experiments(request, runs, action)
        elif action == "stop":
            services.stop(runs, user)
        elif action == "pause":
            services.pause(runs, user)
        elif action == "delete":
            services.delete(runs, user)
        elif action == "resume":
            _resume_by_experiment(runs, user)
        else:
            raise Http404
    return redirect(f"{reverse('experiments')}?{request.GET.urlencode()}")


def _label_experiments(request: HttpRequest, runs: list[Run], action: str) -> None:
    experiments = list({run.experiment for run in runs})
    tags = labelling.parse_tags(request.POST.get("tags", ""))
    changed = labelling.change_all(experiments, request_user(request), action, tags)
    message = f"{_LABEL_ACTIONS[action]} {changed} experiment{pluralize(changed)}."
    if changed < len(experiments):
        message += f" {len(experiments) - changed} needed no change."
    messages.success(request, message)


def _resume_by_experiment(runs: list[Run], user: User) -> None:
    """If no run can be resumed, the first one's experiment is tried, so that the user is told why."""
    experiment_ids = {run.experiment_id for run in runs if run.can_resume} or {runs[0].experiment_id}
    for experiment_id in experiment_ids:
        services.resume([run for run in runs if run.experiment_id == experiment_id], user)


def _format_setting(run: Run, key: str) -> str:
    value: Any = run.experiment.document
    for part in search.spec_path(key):
        value = value.get(part) if isinstance(value, dict) else None
    return "—" if value is None else write_yaml(value, one_line=True)

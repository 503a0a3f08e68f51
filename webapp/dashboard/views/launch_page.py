"""The launch page. It shows one spec as a form or as YAML, and never loses what was typed."""

from typing import Any, NamedTuple
from urllib.parse import urlencode

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST

from triga.core.documents import read_yaml, with_value, write_yaml
from triga.core.errors import BadInput, Problem
from triga.core.experiment_names import without_automatic_name
from triga.core.spec import parse_spec
from triga.webapp.accounts import access
from triga.webapp.accounts.models import Project, Role
from triga.webapp.accounts.requests import request_user
from triga.webapp.dashboard.launch_form import LaunchForm
from triga.webapp.experiments import services
from triga.webapp.experiments.launching import preview
from triga.webapp.experiments.launching.presets import cards, presets
from triga.webapp.experiments.models import Experiment
from triga.webapp.experiments.selectors import experiments_for
from triga.webapp.pool import selectors
from triga.webapp.studies.reporting import reports

_BLANK = {"env": "CartPole-v1", "algorithm": "dqn", "steps": 50_000}


class _Destination(NamedTuple):
    project: Project
    code_of: Experiment | None  # whose snapshot a clone takes along


@require_http_methods(["GET", "POST"])
def launch(request: HttpRequest) -> HttpResponse:
    if request.method == "GET":
        return _page(request, form=LaunchForm.from_document(_starting_point(request)))
    posted = request.POST
    text, form = posted.get("yaml"), None
    try:
        cloned_by(request)
    except Http404:
        return _page_without_clone(request)
    if "preset" in posted:
        form = LaunchForm.from_document(_preset(posted["preset"]))
    elif text is None:
        form = LaunchForm.from_post(posted)
        has_new_algorithm = posted.get("shown", form.algorithm) != form.algorithm
        if posted.get("show") == "settings" or (has_new_algorithm and form.set_aside):
            return _page(request, form=form)
    if posted.get("show") == "unchanged":  # another project was chosen
        return _page(request, form=form, yaml=text)
    try:
        document = form.document() if form else read_yaml(text or "")
        if "pin" in posted:  # one of the placements that were shown
            document = with_value(document, "placement", read_yaml(posted["pin"], "placement"))
            return (
                _page(request, form=LaunchForm.from_document(document))
                if form
                else _page(request, yaml=write_yaml(document))
            )
        if posted.get("show") == "yaml":
            return _page(request, yaml=write_yaml(document))
        if posted.get("show") == "form":
            spec = parse_spec(document, selectors.algorithm_names())
            return _page(request, form=LaunchForm.from_document(without_automatic_name(spec.model_dump())))
        project, source = destination_of(request)
        code, modules = (source.code, source.code_modules) if source else (None, [])
        experiment = services.launch(document, request_user(request), project, 0, code, modules, cloned_by(request))
        for warning in experiment.warnings:
            messages.warning(request, warning)
        return redirect(experiment)
    except BadInput as error:
        if form:
            form.mark(error.problems)
        return _page(request, status=422, form=form, yaml=text, problems=error.problems)


@require_POST
def plan(request: HttpRequest) -> HttpResponse:
    """The launch page's panel, for the spec as it is typed."""
    posted, (project, source) = request.POST, destination_of(request)
    try:
        document = read_yaml(posted["yaml"]) if "yaml" in posted else LaunchForm.from_post(posted).document()
        found = preview.preview_launch(document, request_user(request), project, "measure" in posted, source)
        context: dict[str, Any] = {"plan": found, "best": found.placements[0]}
    except BadInput as error:
        context = {"problems": error.problems}
    return render(request, "experiments/plan.html", {**context, "query": request.GET.urlencode()})


def _page_without_clone(request: HttpRequest) -> HttpResponse:
    """The experiment was deleted after its clone's form was drawn. What was typed comes back."""
    request.GET = QueryDict(urlencode({"project": request.GET.get("project", "")}))
    text = request.POST.get("yaml")
    form = LaunchForm.from_post(request.POST) if text is None else None
    problem = Problem("", "The experiment that this clones is gone. Launch again to go without its code and weights.")
    return _page(request, status=404, form=form, yaml=text, problems=[problem])


def showing_yaml(request: HttpRequest, text: str) -> HttpResponse:
    return _page(request, yaml=text)


def _starting_point(request: HttpRequest) -> dict[str, Any]:
    if "preset" in request.GET:
        return _without_given_name(_preset(request.GET.get("preset", "")))
    sweep = request.GET.get("winner", "")
    if sweep.isdecimal():
        return reports.winner_spec_for(request_user(request), int(sweep[:18]))
    if cloned := cloned_by(request):
        document = _without_given_name(cloned.document)
        source = request.GET.get("init_from", "")
        return {**document, "init_from": int(source[:18])} if source.isdecimal() else document
    # PPO takes every kind of action.
    return {**_BLANK, "env": env, "algorithm": "ppo"} if (env := request.GET.get("env")) else _BLANK


def cloned_by(request: HttpRequest) -> Experiment | None:
    """Its document has the steps that the named run, or else its furthest seed, is now trained for."""
    clone, run = request.GET.get("clone", ""), request.GET.get("run", "")
    if not clone.isdecimal():
        return None
    cloned = get_object_or_404(experiments_for(request_user(request)), pk=clone[:18])
    steps = cloned.runs.filter(pk=run[:18]).values_list("steps_wanted", flat=True).first() if run.isdecimal() else None
    cloned.document = {**cloned.document, "steps": steps} if steps else cloned.current_document
    return cloned


def _without_given_name(document: dict[str, Any]) -> dict[str, Any]:
    """A name that nobody typed would be wrong as soon as the environment or the algorithm is changed."""
    preset = presets().get(document.get("name", ""), {})
    if all(document.get(key) == preset.get(key) for key in ("name", "env", "algorithm")):
        return {key: value for key, value in document.items() if key != "name"}
    return dict(without_automatic_name(document))


def destination_of(request: HttpRequest) -> _Destination:
    """The project that is asked for, or else the clone's, or else the one last used."""
    user, cloned = request_user(request), cloned_by(request)
    own = {project.name: project for project in access.projects_of(user, Role.MEMBER)}
    if (asked := request.GET.get("project")) and asked not in own:
        raise PermissionDenied("You are not a member of that project.")
    wishes = (asked, cloned and cloned.project.name, request.session.get("project"))
    project = next((own[name] for name in wishes if name and name in own), None) or access.project_to_work_in(user)
    if request.session.get("project") != project.name:
        request.session["project"] = project.name
    return _Destination(project, cloned if cloned and cloned.code_id and cloned.project == project else None)


def _preset(name: str) -> dict[str, Any]:
    if name not in presets():
        raise Http404
    return presets()[name]


def _page(request: HttpRequest, status: int = 200, **context: Any) -> HttpResponse:
    (project, code_of), cloned, form = destination_of(request), cloned_by(request), context.get("form")
    context |= {
        "cloned": cloned,
        "set_aside": list(form.set_aside.items()) if form else [],
        "cards": cards(),
        "environments": selectors.environment_ids(),
        "own_environments": selectors.own_environment_ids(),
        "project": project,
        "projects": access.projects_of(request_user(request), Role.MEMBER),
        "code_of": code_of,
        "query": urlencode({"project": project.name, **({"clone": cloned.pk} if cloned else {})}),
    }
    return render(request, "experiments/launch.html", context, status=status)

"""The launch page. It shows one spec as a form or as YAML, and never loses what was typed."""

from typing import Any
from urllib.parse import urlencode

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods, require_POST

from triga.core.documents import read_yaml, with_value, write_yaml
from triga.core.errors import BadInput, Problem
from triga.core.experiment_names import without_automatic_name
from triga.core.spec import parse_spec
from triga.webapp.accounts import access
from triga.webapp.accounts.models import Role
from triga.webapp.accounts.requests import request_user
from triga.webapp.dashboard.launch_form import LaunchForm
from triga.webapp.experiments import services
from triga.webapp.experiments.launching.destination import MAX_ID_DIGITS, cloned_by, destination_of
from triga.webapp.experiments.launching.presets import preset_cards, presets
from triga.webapp.experiments.launching.preview import preview_launch
from triga.webapp.pool import selectors
from triga.webapp.studies.selectors import winner_spec_for

_DEFAULT_SPEC = {"env": "CartPole-v1", "algorithm": "dqn", "steps": 50_000}


@require_http_methods(["GET", "POST"])
def launch(request: HttpRequest) -> HttpResponse:
    if request.method == "GET":
        return render_page(request, form=LaunchForm.from_document(_initial_document(request)))
    try:
        cloned_by(request)
    except Http404:
        return _render_without_clone(request)
    posted = request.POST
    text, form = posted.get("yaml"), None
    if "preset" in posted:
        form = LaunchForm.from_document(_get_preset(posted["preset"]))
    elif text is None:
        form = LaunchForm.from_post(posted)
        has_new_algorithm = posted.get("shown", form.algorithm) != form.algorithm
        if posted.get("show") == "settings" or (has_new_algorithm and form.set_aside):
            return render_page(request, form=form)
    if posted.get("show") == "unchanged":  # Another project was chosen.
        return render_page(request, form=form, yaml=text)
    try:
        document = form.document() if form else read_yaml(text or "")
        return _handle_button(request, document, is_form=form is not None)
    except BadInput as error:
        if form:
            form.show_problems(error.problems)
        return render_page(request, status=422, form=form, yaml=text, problems=error.problems)


def _handle_button(request: HttpRequest, document: Any, is_form: bool) -> HttpResponse:
    """Pins one of the shown placements, switches between the form and YAML, or launches."""
    posted = request.POST
    if "pin" in posted:
        document = with_value(document, "placement", read_yaml(posted["pin"], "placement"))
        if is_form:
            return render_page(request, form=LaunchForm.from_document(document))
        return render_page(request, yaml=write_yaml(document))
    if posted.get("show") == "yaml":
        return render_page(request, yaml=write_yaml(document))
    if posted.get("show") == "form":
        spec = parse_spec(document, selectors.algorithm_names())
        return render_page(request, form=LaunchForm.from_document(without_automatic_name(spec.model_dump())))
    project, code_of = destination_of(request)
    user, cloned = request_user(request), cloned_by(request)
    snapshot, modules = (code_of.code, code_of.code_modules) if code_of else (None, [])
    experiment = services.launch(document, user, project, snapshot=snapshot, modules=modules, cloned=cloned)
    for warning in experiment.warnings:
        messages.warning(request, warning)
    return redirect(experiment)


@require_POST
def placement_panel(request: HttpRequest) -> HttpResponse:
    """Renders the panel that predicts where the spec, as it is typed, would run."""
    posted = request.POST
    project, code_of = destination_of(request)
    context: dict[str, Any] = {"query": request.GET.urlencode()}
    try:
        document = read_yaml(posted["yaml"]) if "yaml" in posted else LaunchForm.from_post(posted).document()
        preview = preview_launch(document, request_user(request), project, "measure" in posted, code_of)
        context |= {"preview": preview, "best": preview.placements[0]}
    except BadInput as error:
        context["problems"] = error.problems
    return render(request, "dashboard/placement_panel.html", context)


def render_page(request: HttpRequest, status: int = 200, **context: Any) -> HttpResponse:
    """`context` has the spec as `form` or as `yaml`."""
    project, code_of = destination_of(request)
    cloned, form = cloned_by(request), context.get("form")
    query = {"project": project.name}
    if cloned:
        query["clone"] = str(cloned.pk)
    context |= {
        "cloned": cloned,
        "set_aside": list(form.set_aside.items()) if form else [],
        "cards": preset_cards(),
        "environments": selectors.environment_ids(),
        "own_environments": selectors.own_environment_ids(),
        "project": project,
        "projects": access.projects_of(request_user(request), Role.MEMBER),
        "code_of": code_of,
        "query": urlencode(query),
    }
    return render(request, "dashboard/launch.html", context, status=status)


def _render_without_clone(request: HttpRequest) -> HttpResponse:
    """Shows what was typed again, after the cloned experiment was deleted while its form was open."""
    request.GET = QueryDict(urlencode({"project": request.GET.get("project", "")}))
    text = request.POST.get("yaml")
    form = LaunchForm.from_post(request.POST) if text is None else None
    problem = Problem("", "The experiment that this clones is gone. Launch again to go without its code and weights.")
    return render_page(request, status=404, form=form, yaml=text, problems=[problem])


def _initial_document(request: HttpRequest) -> dict[str, Any]:
    if "preset" in request.GET:
        return _without_untyped_name(_get_preset(request.GET.get("preset", "")))
    sweep_id = request.GET.get("winner", "")
    if sweep_id.isdecimal():
        return winner_spec_for(request_user(request), int(sweep_id[:MAX_ID_DIGITS]))
    if cloned := cloned_by(request):
        document = _without_untyped_name(cloned.document)
        run_id = request.GET.get("init_from", "")
        return {**document, "init_from": int(run_id[:MAX_ID_DIGITS])} if run_id.isdecimal() else document
    if env := request.GET.get("env"):
        return {**_DEFAULT_SPEC, "env": env, "algorithm": "ppo"}  # PPO takes every kind of action.
    return _DEFAULT_SPEC


def _without_untyped_name(document: dict[str, Any]) -> dict[str, Any]:
    """A name that nobody typed would be wrong as soon as the environment or the algorithm is changed."""
    preset = presets().get(document.get("name", ""), {})
    if all(document.get(key) == preset.get(key) for key in ("name", "env", "algorithm")):
        return {key: value for key, value in document.items() if key != "name"}
    return dict(without_automatic_name(document))


def _get_preset(name: str) -> dict[str, Any]:
    if name not in presets():
        raise Http404
    return presets()[name]

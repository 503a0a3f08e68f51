"""The launch page. It shows one spec as a form or as YAML, and never loses what was typed."""

from typing import Any, cast

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods

from triga.webapp.accounts.models import User
from triga.webapp.experiments import services
from triga.webapp.experiments.launch_form import LaunchForm
from triga.webapp.experiments.models import Experiment
from triga.webapp.experiments.presets import cards, presets
from triga.webapp.pool import selectors
from triga.workers.documents import read_yaml, write_yaml
from triga.workers.problems import BadInput
from triga.workers.spec import parse_spec

_BLANK = {"env": "CartPole-v1", "algorithm": "dqn", "steps": 50_000}


@require_http_methods(["GET", "POST"])
def launch(request: HttpRequest) -> HttpResponse:
    if request.method == "GET":
        return _page(request, form=LaunchForm.showing(_starting_point(request)))
    posted = request.POST
    text, form = posted.get("yaml"), None
    if "preset" in posted:
        form = LaunchForm.showing(_preset(posted["preset"]))
    elif text is None:
        form = LaunchForm.as_typed(posted)
        if posted.get("show") == "settings":  # another algorithm was chosen
            return _page(request, form=form)
    try:
        document = form.document() if form else read_yaml(text or "")
        if posted.get("show") == "yaml":
            return _page(request, yaml=write_yaml(document))
        if posted.get("show") == "form":
            spec = parse_spec(document, selectors.algorithm_names())
            return _page(request, form=LaunchForm.showing(spec.model_dump()))
        return redirect(services.launch(document, cast(User, request.user)))
    except BadInput as error:
        if form:
            form.mark(error.problems)
        return _page(request, status=422, form=form, yaml=text, problems=error.problems)


def _starting_point(request: HttpRequest) -> dict[str, Any]:
    if "preset" in request.GET:
        return _preset(request.GET.get("preset", ""))
    if (clone := request.GET.get("clone", "")).isdecimal():
        document: dict[str, Any] = get_object_or_404(Experiment, pk=clone[:18]).document
        source = request.GET.get("init_from", "")
        return {**document, "init_from": int(source[:18])} if source.isdecimal() else document
    return _BLANK


def _preset(name: str) -> dict[str, Any]:
    if name not in presets():
        raise Http404
    return presets()[name]


def _page(request: HttpRequest, status: int = 200, **context: Any) -> HttpResponse:
    context |= {"cards": cards(), "environments": selectors.environment_ids()}
    return render(request, "experiments/launch.html", context, status=status)

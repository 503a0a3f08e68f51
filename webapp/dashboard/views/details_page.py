"""The page that corrects an imported or logged experiment's name, environment, algorithm and return metric."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods

from triga.core.errors import BadInput, Problem
from triga.webapp.accounts import access
from triga.webapp.accounts.models import Role
from triga.webapp.accounts.requests import request_user
from triga.webapp.common.conflicts import Conflict
from triga.webapp.experiments.models.experiment import SB3_SOURCE
from triga.webapp.experiments.selectors import experiments_for
from triga.webapp.external_runs import details
from triga.webapp.metrics import storage
from triga.webapp.pool.selectors import environment_ids


@require_http_methods(["GET", "POST"])
def edit_details(request: HttpRequest, pk: int) -> HttpResponse:
    """The form also sends the values that it first showed, so only the fields that were edited in it are written."""
    user = request_user(request)
    experiment = get_object_or_404(experiments_for(user).exclude(source__in=("", SB3_SOURCE)), pk=pk)
    access.require_role(user, experiment.project, Role.MEMBER)
    stored = details.details_of(experiment)
    shown = {field: request.POST.get(f"shown_{field}", value) for field, value in stored.items()}
    typed = {field: request.POST.get(field, value) for field, value in shown.items()}
    problems: tuple[Problem, ...] = ()
    if request.method == "POST":
        edited = {field: value for field, value in typed.items() if value != shown[field]}
        try:
            notes = details.change(experiment, user, edited)
        except (BadInput, Conflict) as refusal:
            problems = refusal.problems
        else:
            messages.success(request, " ".join(["Saved.", *notes]))
            return redirect(experiment)
    context = {
        "experiment": experiment,
        "shown": shown.items(),
        "typed": typed,
        "problems": problems,
        "metrics": storage.metric_names(*experiment.runs.values_list("pk", flat=True)),
        "environments": environment_ids(),
    }
    return render(request, "dashboard/edit_details.html", context, status=422 if problems else 200)

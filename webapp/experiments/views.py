from typing import cast

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_list_or_404, get_object_or_404, redirect, render
from django.views.decorators.http import require_GET, require_POST

from triga.webapp.accounts.models import User
from triga.webapp.experiments import services
from triga.webapp.experiments.models import Experiment, Run
from triga.workers.documents import write_yaml

_RUNS_PER_PAGE = 50


@require_GET
def home(request: HttpRequest) -> HttpResponse:
    return redirect("experiments" if Experiment.objects.exists() else "launch")


@require_GET
def experiment_list(request: HttpRequest) -> HttpResponse:
    runs = Run.objects.select_related("experiment").defer("traceback").order_by("-experiment_id", "pk")
    page = Paginator(runs, _RUNS_PER_PAGE).get_page(request.GET.get("page"))
    template = "experiments/run_table.html" if "HX-Request" in request.headers else "experiments/list.html"
    return render(request, template, {"page": page})


@require_GET
def experiment(request: HttpRequest, pk: int) -> HttpResponse:
    return redirect(get_list_or_404(Run, experiment=pk)[0])


@require_GET
def run(request: HttpRequest, pk: int) -> HttpResponse:
    shown = get_object_or_404(Run.objects.select_related("experiment"), pk=pk)
    seeds = list(shown.experiment.runs.only("seed", "state", "experiment"))
    context = {
        "run": shown,
        "seeds": seeds,
        "any_active": any(seed.active for seed in seeds),
        "warnings": shown.log.filter(warning=True)[:5],
    }
    if "HX-Request" in request.headers:
        return render(request, "experiments/run_summary.html", context)
    return render(request, "experiments/run.html", {**context, "settings": write_yaml(shown.experiment.document)})


@require_POST
def stop_run(request: HttpRequest, pk: int) -> HttpResponse:
    services.stop([get_object_or_404(Run, pk=pk)], cast(User, request.user))
    return redirect("run", pk)


@require_POST
def stop_experiment(request: HttpRequest, pk: int) -> HttpResponse:
    services.stop(get_list_or_404(Run, experiment=pk), cast(User, request.user))
    return redirect("experiment", pk)


@require_POST
def delete_run(request: HttpRequest, pk: int) -> HttpResponse:
    doomed = get_object_or_404(Run, pk=pk)
    return _delete(request, [doomed], str(doomed))


@require_POST
def delete_experiment(request: HttpRequest, pk: int) -> HttpResponse:
    runs = get_list_or_404(Run, experiment=pk)
    return _delete(request, runs, runs[0].experiment.name)


def _delete(request: HttpRequest, runs: list[Run], name: str) -> HttpResponse:
    try:
        services.delete(runs)
    except services.Conflict as conflict:
        messages.error(request, str(conflict))
        return redirect(runs[0])
    messages.success(request, f"Deleted {name}.")
    return redirect("experiments")

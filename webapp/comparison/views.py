"""An experiment's page, and the page that compares several."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_GET, require_http_methods

from triga.core.documents import write_yaml
from triga.core.errors import BadInput
from triga.core.fields import Section, validate
from triga.core.iterables import group_by
from triga.webapp.accounts import access
from triga.webapp.accounts.models import Role
from triga.webapp.accounts.requests import errors_as_messages, request_user
from triga.webapp.comparison import analysis, presentation
from triga.webapp.comparison.analysis import ComparisonOptions
from triga.webapp.comparison.methods import BY_EXPERIMENT, BY_SETTINGS, format_totals
from triga.webapp.comparison.verdict import MIN_SEEDS, RECOMMENDED_SEEDS
from triga.webapp.experiments import services
from triga.webapp.experiments.models import Run
from triga.webapp.experiments.selectors import chosen_runs, version_of
from triga.webapp.experiments.states import State
from triga.webapp.metrics.charts.curves_api import RowId


class _ComparePageQuery(Section, ComparisonOptions):
    experiment: list[RowId] = []


@require_GET
def experiment(request: HttpRequest, pk: int) -> HttpResponse:
    user = request_user(request)
    runs = chosen_runs(user, [pk])
    if len(runs) == 1 and "HX-Request" not in request.headers:
        return redirect(runs[0])
    shown = runs[0].experiment
    context = {
        "experiment": shown,
        "steps_done": sum(run.total_steps if run.stopped_early else run.step for run in runs),
        "total_steps": sum(run.total_steps for run in runs),
        "finished": sum(run.state == State.FINISHED for run in runs),
        "seeds_by_totals": list(_seeds_by_totals(runs).items()),
        "any_paused": any(run.state == State.PAUSED for run in runs),
        "may_change": access.has_role(user, shown.project, Role.MEMBER),
        "may_delete": access.has_role(user, shown.project, access.role_to_delete(user, shown.owner_id)),
    }
    return _render_comparison(request, "experiment", runs, ComparisonOptions(), context)


@require_http_methods(["GET", "POST"])
def compare(request: HttpRequest) -> HttpResponse:
    """A POST adds the seeds that the comparison lacks."""
    user = request_user(request)
    options = {key: value for key, value in request.GET.items() if value and key in ComparisonOptions.model_fields}
    try:
        query = validate(_ComparePageQuery, options | {"experiment": request.GET.getlist("experiment")})
        runs = chosen_runs(user, query.experiment)
        if request.method == "GET":
            return _render_comparison(request, "compare", runs, query, {"query": query})
        seeds_wanted = analysis.compare(runs, query).seeds_wanted
    except BadInput as refusal:
        if not request.GET:
            return render(request, "comparison/empty.html")
        return render(request, "comparison/empty.html", {"problems": refusal.problems}, status=422)
    with errors_as_messages(request):
        experiments = {run.experiment_id: run.experiment for run in runs}
        services.add_seeds({experiments[pk]: count for pk, count in seeds_wanted.items()}, user)
        messages.success(request, f"Launched {sum(seeds_wanted.values())} more runs.")
    return redirect(f"{reverse('compare')}?{request.GET.urlencode()}")


def _render_comparison(
    request: HttpRequest, template: str, runs: list[Run], options: ComparisonOptions, context: dict[str, Any]
) -> HttpResponse:
    comparison = analysis.compare(runs, options)
    experiments = {run.experiment_id: run.experiment for run in runs}
    projects_to_change = {experiments[pk].project_id for pk in comparison.seeds_wanted}
    own_projects = access.projects_of(request_user(request), Role.MEMBER).values_list("pk", flat=True)
    context |= {
        "comparison": comparison,
        "version": version_of(runs),
        "runs": runs,
        "any_active": any(run.active for run in runs),
        "any_emulated": any(run.execution.emulated for run in runs),
        "any_unfinished": any(not (run.active or run.stage_results) for run in runs),
        "any_trained_further": any(method.trained_further for method in comparison.methods),
        "min_seeds": MIN_SEEDS,
        "recommended_seeds": RECOMMENDED_SEEDS,
        "differences": comparison.differences.items(),
        "rows": presentation.method_rows(comparison),
        "experiments": list(experiments.values()),
        "seeds_wanted": sum(comparison.seeds_wanted.values()),
        "may_add": projects_to_change <= set(own_projects),
        "has_too_few": presentation.has_too_few_seeds(comparison),
        "score_name": presentation.score_title(comparison),
        "other_score": presentation.alternative_score(comparison, runs),
        "profiles": presentation.profile_chart(comparison, runs),
        "groupings": list(dict.fromkeys([BY_EXPERIMENT, "name", "algorithm", BY_SETTINGS, *comparison.differences])),
    }
    if "HX-Request" in request.headers:
        return render(request, f"comparison/{template}_summary.html", context)
    context |= {"chart_grid": presentation.chart_grid(comparison, runs), "settings": _format_spec(runs)}
    return render(request, f"comparison/{template}.html", context)


def _format_spec(runs: list[Run]) -> str:
    """The spec shows the total of steps that the runs now have, if they all have the same."""
    shown, totals = runs[0].experiment, {run.target_steps for run in runs}
    return write_yaml(shown.document if len(totals) > 1 or shown.source else shown.document | {"steps": totals.pop()})


def _seeds_by_totals(runs: list[Run]) -> dict[str, list[int]]:
    """Groups the seeds by their stages' total steps. It is empty if all of them simply have the spec's steps."""
    by_totals = group_by(runs, lambda run: format_totals(run.stage_totals))
    seeds = {totals: [run.seed for run in group] for totals, group in by_totals.items()}
    shown = runs[0].experiment
    return {} if shown.source or list(seeds) == [format_totals([shown.document["steps"]])] else seeds

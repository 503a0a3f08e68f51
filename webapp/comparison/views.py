"""An experiment's page, and the page that compares several."""

import math
from collections import defaultdict
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_GET, require_http_methods

from triga.core.documents import write_yaml
from triga.core.errors import BadInput
from triga.core.fields import Section, validate
from triga.webapp.accounts import access
from triga.webapp.accounts.models import Role
from triga.webapp.accounts.requests import errors_as_messages, request_user
from triga.webapp.comparison import analysis
from triga.webapp.comparison.methods import EXPERIMENT, SETTINGS, steps_text
from triga.webapp.comparison.results import SCORE_NAMES, Comparison, Contender, Interval
from triga.webapp.comparison.verdict import ENOUGH, TOO_FEW
from triga.webapp.experiments import services
from triga.webapp.experiments.models import Run
from triga.webapp.experiments.selectors import chosen_runs, version_of
from triga.webapp.experiments.states import State
from triga.webapp.metrics import returns, storage
from triga.webapp.metrics.charts.curves_api import Id
from triga.webapp.metrics.exports import mark_of

_COLOURS = 8  # in base.css


class _Asked(Section, analysis.ComparisonOptions):
    experiment: list[Id] = []


@require_GET
def experiment(request: HttpRequest, pk: int) -> HttpResponse:
    user = request_user(request)
    if len(runs := chosen_runs(user, [pk])) == 1 and "HX-Request" not in request.headers:
        return redirect(runs[0])
    shown = runs[0].experiment
    may_change = access.has_role(user, shown.project, Role.MEMBER)
    context = {
        "experiment": shown,
        "steps_done": sum(run.step for run in runs),
        "steps_wanted": sum(run.total_steps for run in runs),
        "finished": sum(run.state == State.FINISHED for run in runs),
        "trainings": list(_trainings(runs).items()),
        "any_paused": any(run.state == State.PAUSED for run in runs),
        "may_change": may_change,
        "may_delete": access.has_role(user, shown.project, access.role_to_delete(user, shown.owner_id)),
    }
    return _page(request, "experiment", runs, analysis.ComparisonOptions(), context)


@require_http_methods(["GET", "POST"])
def compare(request: HttpRequest) -> HttpResponse:
    """Posting to it adds the seeds that it asks for."""
    user, given = request_user(request), {key: value for key, value in request.GET.items() if value}
    given = {key: value for key, value in given.items() if key in analysis.ComparisonOptions.model_fields}
    try:
        question = validate(_Asked, given | {"experiment": request.GET.getlist("experiment")})
        runs = chosen_runs(user, question.experiment)
        if request.method == "GET":
            return _page(request, "compare", runs, question, {"question": question})
        wanted = analysis.compare(runs, question).seeds_wanted
    except BadInput as error:
        return render(
            request,
            "comparison/nothing.html",
            {"problems": error.problems * bool(request.GET)},
            status=422 if request.GET else 200,
        )
    with errors_as_messages(request):
        experiments = {run.experiment_id: run.experiment for run in runs}
        services.add_seeds({experiments[number]: count for number, count in wanted.items()}, user)
        messages.success(request, f"Launched {sum(wanted.values())} more runs.")
    return redirect(f"{reverse('compare')}?{request.GET.urlencode()}")


def _page(
    request: HttpRequest, name: str, runs: list[Run], options: analysis.ComparisonOptions, context: dict[str, Any]
) -> HttpResponse:
    found, experiments = analysis.compare(runs, options), {run.experiment_id: run.experiment for run in runs}
    wanting = {experiments[number].project_id for number in found.seeds_wanted}
    context |= {
        "found": found,
        "version": version_of(runs),
        "runs": runs,
        "any_active": any(run.active for run in runs),
        "any_emulated": any(run.emulated for run in runs),
        "any_unfinished": any(not (run.active or run.stage_results) for run in runs),
        "too_few": TOO_FEW,
        "enough": ENOUGH,
        "differences": found.differences.items(),
        "rows": _rows(found),
        "experiments": list(experiments.values()),
        "seeds_wanted": sum(found.seeds_wanted.values()),
        "may_add": wanting <= set(access.projects_of(request_user(request), Role.MEMBER).values_list("pk", flat=True)),
        "has_too_few": bool(found.seeds_wanted) or any(_stays_short(each, found) for each in found.contenders),
        "score_name": _score_name(found),
        "other_score": _other_score(found, runs),
        "any_trained_further": any(each.trained_further for each in found.contenders),
        "env_rows": _env_rows(found),
        "profiles": _profiles(found, runs),
        "groupings": list(dict.fromkeys([EXPERIMENT, "name", "algorithm", SETTINGS, *found.differences])),
    }
    if "HX-Request" in request.headers:
        return render(request, f"comparison/{name}_summary.html", context)
    drawn = [run for run in runs if found.experiment_envs[run.experiment_id] == found.env]
    context |= {"chart_grid": _board(found, drawn), "settings": _settings_text(runs)}
    return render(request, f"comparison/{name}.html", context)


def _settings_text(runs: list[Run]) -> str:
    """With the total of steps that the runs now have, if they all have the same."""
    shown, totals = runs[0].experiment, {run.steps_wanted for run in runs}
    if len(totals) > 1 or shown.source:
        return write_yaml(shown.document)
    return write_yaml(shown.document | {"steps": totals.pop()})


def _trainings(runs: list[Run]) -> dict[str, list[int]]:
    """The seeds of each plan of stages, unless all of them simply have the spec's steps."""
    seeds = defaultdict(list)
    for run in runs:
        seeds[steps_text(run)].append(run.seed)
    shown = runs[0].experiment
    return {} if shown.source or list(seeds) == [f"{shown.document['steps']:,}"] else dict(seeds)


def _stays_short(contender: Contender, found: Comparison) -> bool:
    """Whether it has an interval that will rest on too few runs even when those under way have finished."""
    if not contender.iqm:
        return False
    return min(contender.by_env[env].scored for env in found.scored_envs) + contender.under_way < TOO_FEW


def _score_name(found: Comparison) -> str:
    name = SCORE_NAMES[found.score]
    return f"Normalised {name}" if found.scales else name.capitalize()


def _other_score(found: Comparison, runs: list[Run]) -> dict[str, str] | None:
    """The other kind of score, if some finished runs have only that."""
    finished = [run for run in runs if run.state == State.FINISHED]
    if found.score == "final" and any(run.eval_mean is None and run.last_return is not None for run in finished):
        return {"key": "return", "name": SCORE_NAMES["return"]}
    if found.score == "return" and any(run.last_return is None and run.eval_mean is not None for run in finished):
        return {"key": "final", "name": SCORE_NAMES["final"]}
    return None


def _env_rows(found: Comparison) -> list[dict[str, Any]]:
    """Over several environments, each contender's score on each."""
    if len(found.envs) == 1:
        return []
    return [
        {"label": each.label, "colour": place % _COLOURS, "scores": [(env, each.by_env.get(env)) for env in found.envs]}
        for place, each in enumerate(found.contenders)
    ]


def _rows(found: Comparison) -> list[dict[str, Any]]:
    """Each contender, with where its interval lies on a bar that is 100 long."""
    intervals = [each.iqm for each in found.contenders if each.iqm]
    ends = [end for each in intervals for end in (each.value, each.low, each.high) if end is not None] or [0]

    def bar(interval: Interval) -> list[str]:
        marks = (interval.low, interval.value, interval.high) if interval.low is not None else (interval.value,) * 3
        return [f"{4 + 92 * (((mark or 0) - min(ends)) / span if span else 0.5):.1f}" for mark in marks]

    span = 0 if math.isclose(max(ends), min(ends)) else max(ends) - min(ends)  # rounding is not to fill the bar
    return [
        {
            "contender": each,
            "colour": place % _COLOURS,
            "bar": each.iqm and bar(each.iqm),
            "counted": [(env, each.by_env[env]) for env in found.scored_envs if each.iqm],
        }
        for place, each in enumerate(found.contenders)
    ]


def _mark(runs: list[Run], experiments: list[int]) -> str:
    """For a curve that pools those experiments."""
    return mark_of([run for run in runs if run.experiment_id in experiments])


def _profiles(found: Comparison, runs: list[Run]) -> dict[str, Any]:
    curves = [
        {"label": each.label + _mark(runs, each.experiments), "colour": place % _COLOURS, **each.profile.model_dump()}
        for place, each in enumerate(found.contenders)
        if each.profile
    ]
    return {"x": found.thresholds, "curves": curves, "score": _score_name(found), "envs": found.scored_envs}


def _board(found: Comparison, runs: list[Run]) -> dict[str, Any]:
    """What static/js/charts/board.js starts from."""
    names = {run.experiment_id: run.experiment.name for run in runs}
    groups = {}
    for place, contender in enumerate(found.contenders):
        own = [number for number in contender.experiments if number in names]
        for number in own:
            label = contender.label if len(own) == 1 else f"{names[number]} #{number}"
            groups[number] = {"label": label + _mark(runs, [number]), "colour": place % _COLOURS}
    metrics = {returns.return_metric_of(run.experiment) for run in runs}
    return {
        "env": found.env,
        "return_metric": metrics.pop() if len(metrics) == 1 else returns.OWN_RETURN,
        "query": "&".join(f"experiment={number}" for number in groups),
        "groups": groups,
        "runs": len(runs),
        "names": storage.metric_names(*(run.pk for run in runs)),
        "steps": max(run.total_steps for run in runs),
        "version": version_of(runs),
    }

from typing import Any
from urllib.parse import urlencode

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from triga.core.documents import read_yaml, write_yaml
from triga.core.errors import BadInput
from triga.webapp.accounts import access
from triga.webapp.accounts.models import Role
from triga.webapp.accounts.requests import errors_as_messages, request_user
from triga.webapp.experiments.launching.destination import cloned_by, destination_of
from triga.webapp.experiments.models import Experiment, Run, StartingWeights
from triga.webapp.studies import selectors, services
from triga.webapp.studies.examples.catalogue import EXAMPLES, render_example
from triga.webapp.studies.models import Study, StudyState, StudyStep
from triga.webapp.studies.reporting import chart_layout, reports, summaries
from triga.webapp.studies.reporting.schemas import PipelineReport, StudyReport, TrialReport
from triga.webapp.studies.spec_paths import format_value, short_name
from triga.webapp.studies.sweeps.samplers import MIN_TRIALS_FOR_IMPORTANCE
from triga.webapp.studies.sweeps.search_space import SearchSpace, chosen_value

_PER_PAGE = 50
_STARTING_POINT = ("template", "clone", "like")  # the parameters of a new study that outlast a change of project


@require_GET
def study_list(request: HttpRequest) -> HttpResponse:
    studies = selectors.studies_for(request_user(request)).defer("document", "text", "plan", "first_plan")
    studies = studies.select_related("owner").prefetch_related("steps__result")
    page = Paginator(studies, _PER_PAGE).get_page(request.GET.get("page"))
    failures = {pk: summaries.describe_failures(counts) for pk, counts in summaries.count_states_by_study(page).items()}
    rows = [(study, failures.get(study.pk, ""), summaries.final_steps(study.steps.all())) for study in page]
    return render(request, "studies/list.html", {"page": page, "rows": rows})


@require_http_methods(["GET", "POST"])
def new_study(request: HttpRequest) -> HttpResponse:
    """`clone` is an experiment to start from, and `like` a study. A project's tab posts the text with `switch`."""
    user = request_user(request)
    project, experiment_with_code = destination_of(request)
    cloned = cloned_by(request)
    like = request.GET.get("like", "")
    copied = get_object_or_404(selectors.studies_for(user), pk=like[:18]) if like.isdecimal() else None
    code_source = copied if copied and copied.project == project else experiment_with_code
    code, modules = (code_source.code, code_source.code_modules) if code_source else (None, [])
    origin = copied or cloned
    kept_weights = _starting_weights_of(origin)
    example = request.GET.get("template", "" if copied else "tpe")
    if copied:
        text = copied.text
    elif example in EXAMPLES:
        text = render_example(example, cloned.spec if cloned and cloned.has_spec else None)
    else:
        raise Http404
    text = request.POST.get("yaml", text)
    errors: Any = ()
    if request.method == "POST" and "switch" not in request.POST:
        try:
            document = read_yaml(text)
            is_sweep = not _is_pipeline_file(document)
            return redirect(services.launch(document, is_sweep, user, project, 0, code, modules, kept_weights))
        except BadInput as refusal:
            errors = refusal.problems
    context = {
        "yaml": text,
        "problems": errors,
        "examples": EXAMPLES,
        "chosen": example,
        "cloned": cloned,
        "project": project,
        "projects": access.projects_of(user, Role.MEMBER),
        "code": code,
        "starting_point": urlencode({key: request.GET[key] for key in _STARTING_POINT if key in request.GET}),
        "code_stays_in": origin.project if origin and origin.code_id and not code_source else None,
        "origin": origin,
        "kept_weights": kept_weights,
    }
    return render(request, "studies/new.html", context, status=422 if errors else 200)


@require_GET
def sweep(request: HttpRequest, pk: int) -> HttpResponse:
    step = get_object_or_404(selectors.sweeps_for(request_user(request)), pk=pk)
    report = reports.build_sweep_report(step)
    page = Paginator(report.trials, _PER_PAGE).get_page(request.GET.get("page"))
    context = {
        "step": step,
        "page": page,
        "names": [short_name(path) for path in step.sweep.space],
        "rows": [(trial, _format_choices(step.sweep.space, trial)) for trial in page],
        "schedule": [(period, _format_settings(period.settings)) for period in report.schedule],
        "parallel": chart_layout.parallel_coordinates(step.sweep.space, report.trials),
        "importance": [(short_name(path), share) for path, share in report.importance.items()],
        "min_trials_for_importance": MIN_TRIALS_FOR_IMPORTANCE,
        "launch_query": _launch_query(step),
        "gantt": chart_layout.gantt_chart(step.study, step.pk),
    }
    if report.winner:
        settings = {short_name(path): value for path, value in report.winner.settings.items()}
        context["winner_settings"] = write_yaml(settings)
        context["confirmation"] = step.trials.filter(is_confirmation=True).last()
    return _render_study(request, "sweep", step.study, report, context)


@require_GET
def pipeline(request: HttpRequest, pk: int) -> HttpResponse:
    study = get_object_or_404(selectors.studies_for(request_user(request)), pk=pk, is_sweep=False)
    report = reports.build_pipeline_report(study)
    context = {
        "graph": chart_layout.pipeline_graph(report.steps),
        "gantt": chart_layout.gantt_chart(study),
        "finished_count": sum(step.status == StudyState.FINISHED for step in report.steps),
        "comparison": _comparison_query(report),
    }
    return _render_study(request, "pipeline", study, report, context)


@require_POST
def change_study(request: HttpRequest, pk: int, action: str) -> HttpResponse:
    user = request_user(request)
    study = get_object_or_404(selectors.studies_for(user), pk=pk)
    with errors_as_messages(request):
        match action:
            case "stop":
                services.stop(study, user)
            case "retry":
                services.retry(study, user, request.POST.get("step", ""))
            case "delete":
                services.delete(study, user)
                messages.success(request, f"Deleted {study}.")
                return redirect("studies")
            case _:
                raise Http404
    return redirect(study)


def _is_pipeline_file(document: Any) -> bool:
    return isinstance(document, dict) and "search" not in document and isinstance(document.get("steps"), dict | list)


def _format_settings(settings: dict[str, Any]) -> list[str]:
    return [format_value(value) for value in settings.values()]


def _format_choices(space: SearchSpace, trial: TrialReport) -> list[str]:
    """A schedule's mapping is too long for a table's cell, so the cell has the number that the search gave it."""
    return [
        format_value(chosen_value(space[path], trial.params[path]) if isinstance(value, dict) else value)
        for path, value in trial.settings.items()
    ]


def _launch_query(step: StudyStep) -> str:
    """`winner` gives the launch page its spec, and `clone` the project, code and weights, which all trials share."""
    if step.winner is None:
        return ""
    remaining = step.trials.exclude(experiment=None).values_list("experiment", flat=True)
    experiment = step.winner.experiment_id or remaining.first()
    return urlencode({"winner": step.pk, "clone": experiment}) if experiment else ""


def _comparison_query(report: PipelineReport) -> str:
    """A sweep's winner was chosen for its score, so its rerun on fresh seeds stands in for it, if it has one."""
    rerun = {name for step in report.steps if step.kind == "train" and step.experiment for name in step.needs}
    trained = [step for step in report.steps if step.kind in ("train", "continue", "sweep") and step.experiment]
    experiments = [step.experiment for step in trained if step.kind != "sweep" or step.name not in rerun]
    return urlencode({"experiment": experiments}, doseq=True) if len(experiments) > 1 else ""


def _starting_weights_of(origin: Study | Experiment | None) -> dict[int, StartingWeights]:
    """Returns the weights that `origin` started from, by the run that its `init_from` names."""
    if isinstance(origin, Study):
        return {step.spec["init_from"]: step.starting_weights for step in origin.steps.all() if step.starting_weights}
    return {origin.document["init_from"]: origin.starting_weights} if origin and origin.starting_weights else {}


def _render_study(
    request: HttpRequest, template: str, study: Study, report: StudyReport, context: dict[str, Any]
) -> HttpResponse:
    user, now = request_user(request), timezone.now()
    context |= {
        "study": study,
        "report": report,
        "may_change": access.has_role(user, study.project, Role.MEMBER),
        "may_delete": access.has_role(user, study.project, access.role_to_delete(user, study.owner_id)),
        "emulated": Run.objects.filter(experiment__trial__step__study=study, execution__emulated=True).exists(),
        "seconds": ((report.ended or now) - study.created).total_seconds(),
    }
    if report.planned_end:
        context["seconds_left"] = max(0.0, (report.planned_end - now).total_seconds())
    if report.first_planned_end:
        context["first_planned_seconds"] = (report.first_planned_end - study.created).total_seconds()
    if "HX-Request" in request.headers:
        template += "_summary"
    return render(request, f"studies/{template}.html", context)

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
from triga.webapp.dashboard.views.launch_page import cloned_by, destination_of
from triga.webapp.experiments.models import Experiment, Run, StartingWeights
from triga.webapp.studies import services, spec_paths
from triga.webapp.studies.examples import catalogue
from triga.webapp.studies.models import Status, Step, Study
from triga.webapp.studies.reporting import chart_layout, reports, summaries
from triga.webapp.studies.reporting.reports import StudyReport
from triga.webapp.studies.sweeps.samplers import FEWEST_FOR_IMPORTANCE

_PER_PAGE = 50
_STARTING_POINT = ("template", "clone", "like")  # the parameters of a new study that outlast a change of project


@require_GET
def study_list(request: HttpRequest) -> HttpResponse:
    found = (
        reports.studies_for(request_user(request))
        .defer("document", "text", "plan", "first_plan")
        .select_related("owner")
    )
    page = Paginator(found.prefetch_related("steps__result"), _PER_PAGE).get_page(request.GET.get("page"))
    counts = summaries.count_states_by_study(page)
    rows = [
        (study, summaries.losses_text(counts.get(study.pk, {})), summaries.final_steps(study.steps.all()))
        for study in page
    ]
    return render(request, "studies/list.html", {"page": page, "rows": rows})


@require_http_methods(["GET", "POST"])
def new_study(request: HttpRequest) -> HttpResponse:
    """`clone` is an experiment to start from, and `like` a study. A project's tab posts the text with `switch`."""
    user, (project, code_of), cloned = request_user(request), destination_of(request), cloned_by(request)
    like = request.GET.get("like", "")
    earlier = get_object_or_404(reports.studies_for(user), pk=like[:18]) if like.isdecimal() else None
    source = earlier if earlier and earlier.project == project else code_of
    origin = earlier or cloned
    kept_weights = _starting_weights_of(origin)
    if (chosen := request.GET.get("template", "" if earlier else "tpe")) not in catalogue.EXAMPLES and not earlier:
        raise Http404
    spec = cloned.spec if cloned and not cloned.source else None
    text = request.POST.get("yaml", earlier.text if earlier else catalogue.text_of(chosen, spec))
    problems: Any = ()
    if request.method == "POST" and "switch" not in request.POST:
        try:
            document = read_yaml(text)
            is_sweep = not (
                isinstance(document, dict)
                and "search" not in document
                and isinstance(document.get("steps"), dict | list)
            )
            code, modules = (source.code, source.code_modules) if source else (None, [])
            return redirect(services.launch(document, is_sweep, user, project, 0, code, modules, kept_weights))
        except BadInput as error:
            problems = error.problems
    context = {"yaml": text, "problems": problems, "examples": catalogue.EXAMPLES, "chosen": chosen, "cloned": cloned}
    context |= {"project": project, "projects": access.projects_of(user, Role.MEMBER), "code": source and source.code}
    context |= {
        "starting_point": urlencode({key: request.GET[key] for key in _STARTING_POINT if key in request.GET}),
        "code_stays_in": origin.project if origin and origin.code_id and not source else None,
        "origin": origin,
        "kept_weights": kept_weights,
    }
    return render(request, "studies/new.html", context, status=422 if problems else 200)


@require_GET
def sweep(request: HttpRequest, pk: int) -> HttpResponse:
    step = get_object_or_404(reports.sweeps_for(request_user(request)), pk=pk)
    report, space = reports.build_sweep_report(step), step.sweep.space
    page = Paginator(report.trials, _PER_PAGE).get_page(request.GET.get("page"))
    confirming = step.trials.filter(confirms=True).last() if report.winner else None
    context = {
        "step": step,
        "page": page,
        "names": [spec_paths.short_name(path) for path in space],
        "rows": [(trial, _texts_of(trial.settings)) for trial in page],
        "schedule": [(period, _texts_of(period.settings)) for period in report.schedule],
        "parallel": chart_layout.parallel(space, report.trials),
        "importance": [(spec_paths.short_name(path), share) for path, share in report.importance.items()],
        "fewest": FEWEST_FOR_IMPORTANCE,
        "winning": report.winner
        and write_yaml({spec_paths.short_name(it): value for it, value in report.winner.settings.items()}),
        "confirming": confirming,
        "launch_query": _launch_query(step),
        "gantt": chart_layout.gantt(step.study, step.pk),
    }
    return _page(request, "sweep", step.study, report, context)


@require_GET
def pipeline(request: HttpRequest, pk: int) -> HttpResponse:
    study = get_object_or_404(reports.studies_for(request_user(request)), pk=pk, is_sweep=False)
    report = reports.build_pipeline_report(study)
    # A sweep's winner was chosen for its score, so its rerun on fresh seeds stands for it.
    rerun = {name for step in report.steps if step.kind == "train" and step.experiment for name in step.needs}
    trained = [
        step.experiment
        for step in report.steps
        if step.experiment and (step.kind in ("train", "continue") or (step.kind == "sweep" and step.name not in rerun))
    ]
    context = {
        "graph": chart_layout.graph(report.steps),
        "gantt": chart_layout.gantt(study),
        "finished_count": sum(step.status == Status.FINISHED for step in report.steps),
        "comparison": "&".join(f"experiment={number}" for number in trained) * (len(trained) > 1),
    }
    return _page(request, "pipeline", study, report, context)


@require_POST
def change_study(request: HttpRequest, pk: int, action: str) -> HttpResponse:
    study = get_object_or_404(reports.studies_for(user := request_user(request)), pk=pk)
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


def _texts_of(settings: dict[str, Any]) -> list[str]:
    return [spec_paths.text_of(value) for value in settings.values()]


def _launch_query(step: Step) -> str:
    """`winner` gives the launch page its spec, and `clone` the project, code and weights, which all trials share."""
    if step.winner is None:
        return ""
    remaining = step.trials.exclude(experiment=None).values_list("experiment", flat=True)
    experiment = step.winner.experiment_id or remaining.first()
    return urlencode({"winner": step.pk, "clone": experiment}) if experiment else ""


def _starting_weights_of(origin: Study | Experiment | None) -> dict[int, StartingWeights]:
    """The weights that it started from, by the run that its `init_from` names."""
    if origin is None:
        return {}
    if isinstance(origin, Experiment):
        return {origin.document["init_from"]: origin.starting_weights} if origin.starting_weights else {}
    return {step.spec["init_from"]: step.starting_weights for step in origin.steps.all() if step.starting_weights}


def _page(request: HttpRequest, name: str, study: Study, report: StudyReport, context: dict[str, Any]) -> HttpResponse:
    user, now = request_user(request), timezone.now()
    may_change, first = access.has_role(user, study.project, Role.MEMBER), study.first_plan
    context |= {
        "study": study,
        "report": report,
        "may_change": may_change,
        "may_delete": access.has_role(user, study.project, access.role_to_delete(user, study.owner_id)),
        "emulated": Run.objects.filter(experiment__trial__step__study=study, emulated=True).exists(),
        "seconds": ((report.ended or now) - study.created).total_seconds(),
        "seconds_left": report.planned_end and max(0.0, (report.planned_end - now).total_seconds()),
        "first_seconds": first
        and report.first_planned_end
        and (report.first_planned_end - study.created).total_seconds(),
    }
    return render(request, f"studies/{name}{'_summary' * ('HX-Request' in request.headers)}.html", context)

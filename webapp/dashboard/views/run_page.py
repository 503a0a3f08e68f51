from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_list_or_404, get_object_or_404, redirect, render
from django.views.decorators.http import require_GET, require_POST
from pydantic import TypeAdapter

from triga.core import checkpoints
from triga.core.documents import read_yaml, write_yaml
from triga.core.errors import BadInput, shorten
from triga.core.fields import Whole
from triga.core.protocol import RunStatistics
from triga.webapp.accounts import access
from triga.webapp.accounts.models import Role
from triga.webapp.accounts.requests import errors_as_messages, request_user
from triga.webapp.dashboard.views import notes_form
from triga.webapp.experiments import services
from triga.webapp.experiments.files import artifacts, recordings
from triga.webapp.experiments.launching import repeats
from triga.webapp.experiments.models import Experiment, Run
from triga.webapp.experiments.selectors import experiments_for, runs_for, stored_sizes
from triga.webapp.experiments.states import State
from triga.webapp.metrics import storage
from triga.webapp.scheduling.resources import Resources

_TRANSITIONS_SHOWN = 30
_WHOLE = TypeAdapter(Whole)


@require_GET
def home(request: HttpRequest) -> HttpResponse:
    user = request_user(request)
    is_first_step = not experiments_for(user).exists() and access.projects_of(user, Role.MEMBER).exists()
    return redirect("launch" if is_first_step else "experiments")


@require_GET
def run(request: HttpRequest, pk: int) -> HttpResponse:
    user = request_user(request)
    shown = get_object_or_404(runs_for(user).select_related("experiment__repeats__experiment"), pk=pk)
    project = shown.experiment.project
    seeds = list(shown.experiment.runs.only("seed", "state", "stalled_since", "steps_wanted", "experiment"))
    files = list(artifacts.policies_and_checkpoints(shown.pk))
    kept = {each.name: each for each in files}
    may_change = access.has_role(user, project, Role.MEMBER)
    held = [attempt.demand for attempt in shown.attempts.filter(ended=None)]
    context = {
        "run": shown,
        "seeds": seeds,
        "any_active": any(seed.active for seed in seeds),
        "files": [each for each in files if not each.is_kept_policy],
        "replay_size": artifacts.replay_size(shown.pk),
        "warnings": shown.log.filter(warning=True)[:5],
        "size": stored_sizes([shown])[shown.pk],
        "transitions": shown.transitions.order_by("-pk")[:_TRANSITIONS_SHOWN],
        "held": Resources.combine(held) if held else None,
        "placement": shown.composed,
        "pulse": shown.pulse and RunStatistics.model_validate(shown.pulse),
        "obstacles": repeats.explain_unrepeatable(shown),
        "is_asynchronous": bool(shown.backend) and repeats.is_asynchronous(shown),
        "changes": repeats.changes_since_original(shown),
        "original_obstacles": repeats.explain_unrepeatable(shown.experiment.repeats)
        if shown.experiment.repeats
        else [],
        "stages": [(stage, kept.get(checkpoints.policy_name(stage.reached))) for stage in shown.stages],
        "further": _suggested_total(shown, seeds),
        "may_change": may_change,
        "may_delete": access.has_role(user, project, access.role_to_delete(user, shown.experiment.owner_id)),
    }
    if "HX-Request" in request.headers:
        return render(request, "experiments/run_summary.html", context)
    board = {
        "query": f"run={shown.pk}",
        "groups": {shown.experiment_id: {"label": f"{shown}{shown.name_suffix}", "colour": 0}},
        "runs": 1,
        "names": storage.metric_names(shown.pk),
        "steps": shown.total_steps,
    }
    context |= {"board": board, "settings": write_yaml(shown.experiment.document | {"steps": shown.steps_wanted})}
    context["video_obstacle"] = recordings.explain_unrecordable(shown.experiment)
    context["versions"] = shown.versions.items()  # a template would take a library named "items" for the method
    return render(request, "experiments/run.html", context)


@require_POST
def change_run(request: HttpRequest, pk: int, action: str) -> HttpResponse:
    changed = get_object_or_404(runs_for(request_user(request)), pk=pk)
    return _change(request, [changed], changed, action)


@require_POST
def change_experiment(request: HttpRequest, pk: int, action: str) -> HttpResponse:
    changed = get_object_or_404(experiments_for(request_user(request)), pk=pk)
    return _change(request, get_list_or_404(runs_for(request_user(request)), experiment=changed), changed, action)


def _change(request: HttpRequest, runs: list[Run], subject: Run | Experiment, action: str) -> HttpResponse:
    user = request_user(request)
    with errors_as_messages(request):
        match action:
            case "stop":
                services.stop(runs, user, at_once="at_once" in request.POST)
            case "pause":
                services.pause(runs, user)
            case "resume":
                services.resume(runs, user)
            case "extend":
                _train_further(request, runs)
            case "prioritise":
                services.set_priority(runs, _whole_number(request, "priority"), user)
            case "add-seeds":
                services.add_seeds({runs[0].experiment: _whole_number(request, "count")}, user)
                return redirect(runs[0].experiment)
            case "again":
                return redirect(services.run_again(runs[0], user, fused="fused" in request.POST))
            case "label":
                return notes_form.save(request, runs[0].experiment, subject)
            case "delete":
                if isinstance(subject, Experiment):
                    services.delete_experiment(subject, user)
                else:
                    services.delete(runs, user)
                messages.success(request, f"Deleted {subject}.")
                return redirect("experiments")
            case _:
                raise Http404
    return redirect(subject)


def _train_further(request: HttpRequest, runs: list[Run]) -> None:
    steps = _whole_number(request, "steps")
    resumed = services.resume(runs, request_user(request), steps)
    if len(resumed) < len(runs):
        messages.success(
            request,
            f"Training {len(resumed)} of {len(runs)} seeds up to step {steps:,}. "
            "The others have reached it, or are still running.",
        )


def _suggested_total(run: Run, seeds: list[Run]) -> int:
    """Enough to catch up with the seed that is furthest, or else twice the total."""
    if run.state != State.FINISHED:
        return run.stage_totals[-1]
    furthest = max((seed.steps_wanted for seed in seeds), default=0)
    return furthest if furthest > run.total_steps else 2 * run.total_steps


def _whole_number(request: HttpRequest, field: str) -> int:
    text = request.POST.get(field, "")
    try:
        return int(_WHOLE.validate_python(read_yaml(text, field)))
    except ValueError:
        raise BadInput.at(field, f"Must be a whole number, without commas. It is {shorten(text)}.") from None

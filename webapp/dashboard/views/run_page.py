"""A run's page, and the summary at its top, which is refreshed while the run trains."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_GET

from triga.core import checkpoints
from triga.core.documents import write_yaml
from triga.core.protocol import RunStatistics
from triga.webapp.accounts import access
from triga.webapp.accounts.models import Role, User
from triga.webapp.accounts.requests import request_user
from triga.webapp.dashboard.storage_use import stored_sizes
from triga.webapp.dashboard.views.pin_form import pin_form_context
from triga.webapp.experiments.files import artifacts, recordings
from triga.webapp.experiments.launching import repeats
from triga.webapp.experiments.models import Run
from triga.webapp.experiments.selectors import runs_for
from triga.webapp.experiments.states import State
from triga.webapp.metrics import storage
from triga.webapp.scheduling.resources import Resources

_TRANSITIONS_SHOWN = 30
_WARNINGS_SHOWN = 5


@require_GET
def show_run(request: HttpRequest, pk: int) -> HttpResponse:
    user = request_user(request)
    runs = runs_for(user).select_related("experiment__repeated_run__experiment", "experiment__repeated_run__execution")
    run = get_object_or_404(runs, pk=pk)
    context = _summary_context(run, user)
    if "HX-Request" in request.headers:
        return render(request, "dashboard/run_summary.html", context)
    context |= {
        "chart_grid": {
            "query": f"run={run.pk}",
            "groups": {run.experiment_id: {"label": f"{run}{run.name_suffix}", "colour": 0}},
            "runs": 1,
            "names": storage.metric_names(run.pk),
            "steps": run.total_steps,
        },
        "settings": write_yaml(run.experiment.document | {"steps": run.target_steps}),
        "unrecordable_reason": recordings.explain_unrecordable(run.experiment),
        "versions": run.execution.versions.items(),  # A template would find a library named "items" first.
    }
    return render(request, "dashboard/run.html", context)


def _summary_context(run: Run, user: User) -> dict[str, Any]:
    experiment, execution = run.experiment, run.execution
    seeds = list(experiment.runs.only("seed", "state", "stalled_since", "target_steps", "experiment"))
    files = {file.name: file for file in artifacts.policies_and_checkpoints(run.pk)}
    reservations = [attempt.resources for attempt in run.attempts.filter(ended=None)]
    original = experiment.repeated_run
    return {
        "run": run,
        "seeds": seeds,
        "any_active": any(seed.active for seed in seeds),
        "files": [file for file in files.values() if not file.is_earlier_policy],
        "replay_bytes": artifacts.replay_bytes(run.pk),
        "warnings": run.log.filter(warning=True)[:_WARNINGS_SHOWN],
        "missing_evaluation": recordings.explain_missing_evaluation(run),
        "size": stored_sizes([run])[run.pk],
        "transitions": run.transitions.order_by("-pk")[:_TRANSITIONS_SHOWN],
        "reserved": Resources.combine(reservations) if reservations else None,
        "placement": execution.parsed_placement,
        "statistics": RunStatistics.model_validate(execution.statistics) if execution.statistics else None,
        "unrepeatable_reasons": repeats.explain_unrepeatable(run),
        "is_asynchronous": bool(execution.backend) and not run.experiment.source and repeats.is_asynchronous(run),
        "changes": repeats.changes_since_original(run),
        "original_is_unrepeatable": original is not None and bool(repeats.explain_unrepeatable(original)),
        "stages": [(stage, files.get(checkpoints.policy_name(stage.reached))) for stage in run.stages],
        "suggested_total": _suggest_total(run, seeds),
        "may_change": access.has_role(user, experiment.project, Role.MEMBER),
        "may_delete": access.has_role(user, experiment.project, access.role_to_delete(user, experiment.owner_id)),
        **pin_form_context(run),
    }


def _suggest_total(run: Run, seeds: list[Run]) -> int:
    """For a run at its total, suggests the steps of the seed that is furthest ahead, or else twice its own."""
    if run.state != State.FINISHED or run.step < run.target_steps:
        return run.stage_totals[-1]
    furthest = max((seed.target_steps for seed in seeds), default=0)
    return furthest if furthest > run.total_steps else 2 * run.total_steps

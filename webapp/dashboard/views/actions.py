"""The buttons of a run's or an experiment's page: stop, pause, resume, delete and the like."""

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_list_or_404, get_object_or_404, redirect
from django.views.decorators.http import require_POST
from pydantic import TypeAdapter

from triga.core.documents import read_yaml
from triga.core.errors import BadInput, shorten
from triga.core.fields import Whole
from triga.webapp.accounts.requests import errors_as_messages, request_user
from triga.webapp.dashboard.views import notes_form
from triga.webapp.experiments import services
from triga.webapp.experiments.models import Experiment, Run
from triga.webapp.experiments.selectors import experiments_for, runs_for

_WHOLE_NUMBER = TypeAdapter(Whole)


@require_POST
def change_run(request: HttpRequest, pk: int, action: str) -> HttpResponse:
    run = get_object_or_404(runs_for(request_user(request)), pk=pk)
    return _apply_action(request, [run], run, action)


@require_POST
def change_experiment(request: HttpRequest, pk: int, action: str) -> HttpResponse:
    user = request_user(request)
    experiment = get_object_or_404(experiments_for(user), pk=pk)
    return _apply_action(request, get_list_or_404(runs_for(user), experiment=experiment), experiment, action)


def _apply_action(request: HttpRequest, runs: list[Run], subject: Run | Experiment, action: str) -> HttpResponse:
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
                services.set_priority(runs, _read_whole_number(request, "priority"), user)
            case "add-seeds":
                services.add_seeds({runs[0].experiment: _read_whole_number(request, "count")}, user)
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
    steps = _read_whole_number(request, "steps")
    resumed = services.resume(runs, request_user(request), steps)
    if len(resumed) < len(runs):
        training = f"Training {len(resumed)} of {len(runs)} seeds up to step {steps:,}."
        messages.success(request, f"{training} The others have reached it, or are still running.")


def _read_whole_number(request: HttpRequest, field: str) -> int:
    text = request.POST.get(field, "")
    try:
        return int(_WHOLE_NUMBER.validate_python(read_yaml(text, field)))
    except ValueError:
        raise BadInput.at(field, f"Must be a whole number, without commas. It is {shorten(text)}.") from None

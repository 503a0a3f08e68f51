"""Changing an experiment's pin, from a run's page and through the API."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.views.decorators.http import require_POST
from ninja import Field, Router, Schema

from triga.webapp.accounts.requests import errors_as_messages, request_user
from triga.webapp.experiments.launching import pinning
from triga.webapp.experiments.schemas import ExperimentOut, get_experiment
from triga.webapp.experiments.selectors import runs_for

router = Router()


class PinChange(Schema, extra="forbid"):
    old: str | list[str] = Field(description="A device or a list of labels, as the spec's placement has it.")
    new: str | list[str] = Field(description="Another, or auto.")


@router.post("experiments/{int:pk}/pin", response=ExperimentOut)
def change_pin(request: Any, pk: int, change: PinChange) -> Any:
    """For all of its seeds, from their next attempts on."""
    pinning.change_pin(get_experiment(request, pk), change.old, change.new, request.auth)
    return get_experiment(request, pk)


@require_POST
def change_pin_of_run(request: HttpRequest, pk: int) -> HttpResponse:
    run = get_object_or_404(runs_for(request_user(request)), pk=pk)
    old, new = (_read_pin(request.POST.get(field, "")) for field in ("old", "new"))
    with errors_as_messages(request):
        pinning.change_pin(run.experiment, old, new, request_user(request))
        messages.success(request, "The pin is changed.")
    return redirect(run)


def _read_pin(text: str) -> str | list[str]:
    """Labels are typed in brackets, as in a spec."""
    text = text.strip()
    if text.startswith("[") and text.endswith("]"):
        return [label.strip() for label in text[1:-1].split(",")]
    return text

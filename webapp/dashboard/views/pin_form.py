"""The forms on a run's page that change its experiment's pins."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.views.decorators.http import require_POST

from triga.webapp.accounts.requests import errors_as_messages, request_user
from triga.webapp.experiments.launching import pinning
from triga.webapp.experiments.models import Run
from triga.webapp.experiments.selectors import runs_for
from triga.webapp.experiments.states import ON_DEVICE_STATES
from triga.webapp.pool.models import Device

_MAX_SUGGESTIONS = 200


def pin_form_context(run: Run) -> dict[str, Any]:
    """A run that is not on a device gets a form for each pin."""
    experiment = run.experiment
    if experiment.source or experiment.in_study or run.state in ON_DEVICE_STATES:
        return {}
    pins = pinning.pins_in(experiment.document.get("placement", "auto"))
    devices = Device.objects.filter(present=True, host__revoked=False).order_by("host__name", "key")
    return {
        "pins": [pin if isinstance(pin, str) else f"[{', '.join(pin)}]" for pin in pins],
        "pin_suggestions": devices.values_list("host__name", "key")[:_MAX_SUGGESTIONS],
    }


@require_POST
def change_pin(request: HttpRequest, pk: int) -> HttpResponse:
    user = request_user(request)
    run = get_object_or_404(runs_for(user), pk=pk)
    old, new = _parse_typed_pin(request.POST.get("old", "")), _parse_typed_pin(request.POST.get("new", ""))
    with errors_as_messages(request):
        pinning.change_pin(run.experiment, old, new, user)
        messages.success(request, "The pin is changed.")
    return redirect(run)


def _parse_typed_pin(text: str) -> str | list[str]:
    """Labels are typed in brackets, as in a spec."""
    text = text.strip()
    if text.startswith("[") and text.endswith("]"):
        return [label.strip() for label in text[1:-1].split(",")]
    return text

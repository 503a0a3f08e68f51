from typing import Any

from django import template

from triga.webapp.experiments.launching.pinning import pins_in
from triga.webapp.experiments.models import Run
from triga.webapp.experiments.states import ON_DEVICE_STATES
from triga.webapp.pool.models import Device

_MOST_SUGGESTIONS = 200
register = template.Library()


@register.inclusion_tag("experiments/pin_forms.html")
def pin_forms(run: Run) -> dict[str, Any]:
    """A form for each pin of a run that is not on a device."""
    experiment = run.experiment
    if experiment.source or experiment.in_study or run.state in ON_DEVICE_STATES:
        return {}
    pins = pins_in(experiment.document.get("placement", "auto"))
    devices = Device.objects.filter(present=True, host__revoked=False).order_by("host__name", "key")
    return {
        "run": run,
        "pins": [pin if isinstance(pin, str) else f"[{', '.join(pin)}]" for pin in pins],
        "devices": devices.values_list("host__name", "key")[:_MOST_SUGGESTIONS],
    }

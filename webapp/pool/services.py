"""What an operator changes."""

import re
from collections.abc import Iterable

from triga.webapp import broker
from triga.webapp.pool.models import Device
from triga.workers.problems import BadInput, shorten

MAX_LABELS = 20


def change_device(device: Device, labels: Iterable[str] | None = None, enabled: bool | None = None) -> None:
    """A disabled device finishes its runs and takes no more."""
    if labels is not None:
        device.labels = _checked(labels)
    if enabled is not None:
        device.enabled = enabled
    device.save(update_fields=[name for name, value in (("labels", labels), ("enabled", enabled)) if value is not None])
    broker.wake_controller()


def _checked(labels: Iterable[str]) -> list[str]:
    distinct = list(dict.fromkeys(labels))
    if len(distinct) > MAX_LABELS:
        raise BadInput.at("labels", f"A device can have up to {MAX_LABELS}.")
    for label in distinct:
        if not re.fullmatch(r"[\w.:=-]{1,40}", label):
            raise BadInput.at("labels", f"{shorten(label)} must be 1 to 40 letters, digits or any of _ . : = -")
    return distinct

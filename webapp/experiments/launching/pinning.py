"""Explains why a launched experiment's pin keeps its runs waiting, and changes a pin."""

from collections.abc import Sequence
from typing import Any

from django.db import transaction

from triga.core.errors import BadInput, Problem, shorten
from triga.core.placement_constraints import Pin, describe_pin, parse_constraints, validate_placement
from triga.core.spec import parse_spec
from triga.webapp.accounts import access, audit
from triga.webapp.accounts.models import Role, User
from triga.webapp.common import broker
from triga.webapp.common.conflicts import Conflict
from triga.webapp.experiments.launching import admission
from triga.webapp.experiments.models import Experiment
from triga.webapp.experiments.selectors import reload_experiment
from triga.webapp.pool import selectors
from triga.webapp.pool.models import Device
from triga.webapp.scheduling.feasibility import matches_pin
from triga.webapp.scheduling.resources import PoolDevice, PoolHost


def pins_in(placement: Any) -> list[Pin]:
    """Returns each device name and each set of labels that a spec's placement asks for, without repeats."""
    pins = []
    for constraint in parse_constraints(placement).values():
        pins += [constraint.pin, *constraint.instance_pins]
    return [pin for pin in dict.fromkeys(pins) if pin != "auto"]


def devices_in(hosts: Sequence[PoolHost]) -> list[PoolDevice]:
    return [device for host in hosts for device in host.devices]


def explain_revoked_pin(placement: Any, hosts: Sequence[PoolHost]) -> Problem | None:
    """Explains a pin that only a revoked host matches. `hosts` is the pool, which leaves revoked hosts out."""
    for pin in pins_in(placement):
        if any(matches_pin(device, pin) for device in devices_in(hosts)):
            continue
        for device in Device.objects.filter(host__revoked=True, present=True).select_related("host"):
            info = PoolDevice(device.pk, device.name, device.kind, device.memory, labels=frozenset(device.labels))
            if matches_pin(info, pin):
                return Problem(
                    "placement",
                    f"It is pinned to {describe_pin(pin)}, and {device.host} has been revoked. "
                    "It waits until that host rejoins or the pin is changed.",
                )
    return None


def change_pin(experiment: Experiment, old: Any, new: Any, user: User) -> None:
    """Replaces one pin wherever the placement has it. Each seed follows the new pin from its next attempt on.

    The roles, their counts and every other setting stay as they were launched.
    """
    access.require_role(user, experiment.project, Role.MEMBER)
    if experiment.source:
        raise Conflict(f"Triga did not train {experiment}, so it has no pin.")
    if experiment.in_study:
        raise Conflict(f"A study places {experiment}. Let the host rejoin, or clone the study with another placement.")
    placement = experiment.document["placement"]
    old_pin, new_pin = _parse_pin(old, "old"), _parse_pin(new, "new")
    old_text, new_text = describe_pin(old_pin), describe_pin(new_pin)
    if old_pin not in pins_in(placement):
        raise Conflict(f"{experiment} is not pinned to {shorten(old_text)}. Its pin may just have changed.")
    if new_pin == old_pin:
        return
    candidate = reload_experiment(experiment)
    candidate.document = experiment.document | {"placement": _replace_pin(placement, old_pin, new_pin)}
    _require_valid_placement(candidate.document)
    admission.admit(candidate, max(experiment.runs.values_list("target_steps", flat=True), default=None))

    with transaction.atomic():  # Admission may have waited for a worker, so the experiment is read again.
        row = Experiment.objects.filter(pk=experiment.pk)
        stored = row.first()
        if stored is None or stored.document["placement"] != placement:
            raise Conflict(f"Somebody has just deleted {experiment} or changed its pin.")
        document = stored.document | {"placement": candidate.document["placement"]}
        row.update(document=document, requirements_digest=candidate.requirements_digest)
        change = f"from {old_text} to {new_text}"
        audit.record(user, f"changed the pin of {stored} (experiment {stored.pk}) {change}", stored.project)
        transaction.on_commit(broker.wake_controller)


def _parse_pin(value: Any, field: str) -> Pin:
    """Validates a pin by putting it in a placement."""
    try:
        placement = validate_placement({"learner": {"across": [value]}})
        return parse_constraints(placement)["learner"].instance_pins[0]
    except ValueError:
        raise BadInput.at(field, "Must be auto, a device such as lab1/cpu, or a list of labels.") from None


def _replace_pin(placement: Any, old: Pin, new: Pin) -> Any:
    """A spec has labels as a list, and a Pin has them as a tuple."""

    def replace(value: Any) -> Any:
        pin = tuple(value) if isinstance(value, list) else value
        if pin != old:
            return value
        return list(new) if isinstance(new, tuple) else new

    def replace_in_role(constraint: Any) -> Any:
        if not isinstance(constraint, dict):
            return replace(constraint)
        if constraint.get("across"):
            return constraint | {"across": [replace(pin) for pin in constraint["across"]]}
        if "device" in constraint:
            return constraint | {"device": replace(constraint["device"])}
        return constraint

    if isinstance(placement, dict):
        return {role: replace_in_role(constraint) for role, constraint in placement.items()}
    return replace(placement)


def _require_valid_placement(document: dict[str, Any]) -> None:
    """The other settings were accepted at launch, perhaps by an earlier release, and are not judged again."""
    try:
        parse_spec(document, selectors.algorithm_names())
    except BadInput as error:
        if problems := [problem for problem in error.problems if problem.field.startswith(("placement", "backend"))]:
            raise BadInput(*problems) from None

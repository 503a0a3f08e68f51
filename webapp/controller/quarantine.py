"""Quarantines a device on which runs keep failing through no fault of their own."""

from django.db.models import Q, QuerySet

from triga.core.protocol import Ended
from triga.webapp.accounts import audit
from triga.webapp.experiments.models import Attempt
from triga.webapp.pool.models import Device

_MIN_FAILURES = 3  # in a row
_MIN_EXPERIMENTS = 2  # among those failures, so that one bad spec quarantines nothing
_BOARD_CAUSES = ("bitstream", "board_hung")
_HOST_CAUSES = ("disk_full", "worker", *_BOARD_CAUSES)
_AMBIGUOUS_CAUSES = ("crashed", "error")  # These count against the device only if no user's code was running.


def record_outcome(attempt: Attempt, ended: Ended) -> None:
    experiment = attempt.run.experiment
    roles = Attempt.objects.filter(Q(pk=attempt.pk) | Q(coordinator=attempt)).select_related("device__host")
    if ended.state == "finished" and not attempt.coordinator_id:  # Remote roles also finish when their run has failed.
        Device.objects.filter(pk__in=roles.values("device")).update(failed_experiments=[])
    elif ended.cause in _HOST_CAUSES or (ended.cause in _AMBIGUOUS_CAUSES and not experiment.runs_users_code):
        board = _find_faulty_board(roles, ended) if ended.cause in _BOARD_CAUSES else None
        device = board or attempt.device
        assert device
        _record_failure(device, experiment.pk, ended.reason)


def _find_faulty_board(roles: QuerySet[Attempt], ended: Ended) -> Device | None:
    """A coordinator also reports the faults of its remote roles' boards, and its reason then names the device."""
    on_boards = [role for role in roles if role.kind == "fpga" and role.device]
    suspects = [role for role in on_boards if role.device_name in ended.reason] or on_boards
    return suspects[0].device if suspects else None


def _record_failure(device: Device, experiment: int, reason: str) -> None:
    device.refresh_from_db(fields=["failed_experiments", "quarantine"])
    device.failed_experiments = failures = [*device.failed_experiments, experiment][-100:]
    if len(failures) >= _MIN_FAILURES and len(set(failures)) >= _MIN_EXPERIMENTS and not device.quarantine:
        device.quarantine = f"{len(failures)} attempts in a row failed here. The last said: {reason}"
        audit.record(audit.SYSTEM, f"quarantined {device}: {device.quarantine}")
    device.save(update_fields=["failed_experiments", "quarantine"])

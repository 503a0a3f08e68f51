"""Setting aside a device that keeps failing runs, through no fault of theirs."""

from django.db.models import Q

from triga.core.protocol import Ended
from triga.webapp.accounts import audit
from triga.webapp.experiments.models import Attempt
from triga.webapp.pool.models import Device

FAILURES = 3  # in a row
EXPERIMENTS = 2  # among them, so that one bad spec shuts down nothing
_BOARDS_FAULTS = ("bitstream", "board_hung")
_HOSTS_FAULTS = ("disk_full", "worker", *_BOARDS_FAULTS)
_ANYONES_FAULTS = ("crashed", "error")


def record_outcome(attempt: Attempt, ended: Ended) -> None:
    device, experiment = attempt.device, attempt.run.experiment
    assert device
    roles = Attempt.objects.filter(Q(pk=attempt.pk) | Q(lead=attempt)).select_related("device__host")
    if ended.cause in _BOARDS_FAULTS:  # a lead reports those of its other roles, and names the role
        boards = [each for each in roles if each.kind == "fpga" and each.device]
        device = (
            next((it.device for it in boards if it.device_name in ended.reason), boards[0].device if boards else None)
            or device
        )
    if ended.state == "finished" and not attempt.lead_id:  # the other roles also finish when their run has failed
        Device.objects.filter(pk__in=roles.values("device")).update(failures=[])
    elif ended.cause in _HOSTS_FAULTS or (ended.cause in _ANYONES_FAULTS and not experiment.runs_users_code):
        device.refresh_from_db(fields=["failures", "quarantine"])
        device.failures = failures = [*device.failures, experiment.pk][-100:]
        if len(failures) >= FAILURES and len(set(failures)) >= EXPERIMENTS and not device.quarantine:
            device.quarantine = f"{len(failures)} attempts in a row failed here. The last said: {ended.reason}"
            audit.record(audit.SYSTEM, f"quarantined {device}: {device.quarantine}")
        device.save(update_fields=["failures", "quarantine"])

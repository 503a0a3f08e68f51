"""Carrying out the scheduler's decisions."""

from functools import partial

from django.db import transaction
from django.utils import timezone

from triga.webapp import broker
from triga.webapp.experiments import services
from triga.webapp.experiments.models import Attempt, Experiment, Run
from triga.webapp.experiments.states import State
from triga.webapp.planning.scheduler import Scheduler, Waiting, first_come_first_served
from triga.webapp.pool import selectors
from triga.webapp.pool.models import Device, Host
from triga.workers import protocol
from triga.workers.protocol import Claim


def dispatch(scheduler: Scheduler = first_come_first_served) -> None:
    queued = Run.objects.filter(state=State.QUEUED)
    if not queued.exists():
        return
    with transaction.atomic():
        devices = (
            Device.objects.select_for_update(of=["self"]).select_related("host").in_bulk()
        )  # one controller at a time
        runs = queued.only("experiment", "reason").in_bulk()
        experiments = Experiment.objects.in_bulk({run.experiment_id for run in runs.values()})
        queue = [Waiting(pk, experiments[run.experiment_id].spec) for pk, run in runs.items()]
        decisions = scheduler(selectors.pool_view(), queue)
        for run, device in decisions.start.items():
            _assign(run, devices[device])
        for run, reason in decisions.wait.items():
            if runs[run].reason != reason:
                queued.filter(pk=run).update(reason=reason)


def claim(host: Host, attempt: int) -> Claim | None:
    """None unless the attempt is this host's, current and unclaimed. So a repeated command starts nothing."""
    waiting = Attempt.objects.filter(pk=attempt, device__in=host.devices.all(), claimed=None, ended=None)
    if not waiting.update(claimed=timezone.now(), lease_until=services.new_lease()):
        return None
    claimed = Attempt.objects.select_related("run__experiment", "device").get(pk=attempt)
    return Claim(spec=claimed.run.experiment.spec, seed=claimed.run.seed, device=claimed.device.key)


def _assign(run: int, device: Device) -> None:
    if services.transition(run, State.STARTING, device_name=device.name):
        attempt = Attempt.objects.create(run_id=run, device=device, lease_until=services.new_lease())
        transaction.on_commit(partial(broker.send, device.host.key, protocol.START, attempt.pk))

"""One pass of dispatch: shows the scheduler the pool and the queue, and carries out its decisions."""

from collections.abc import Collection
from functools import partial

from django.db import transaction

from triga.webapp.accounts.models import Project
from triga.webapp.common import isolation
from triga.webapp.controller import pending_jobs, preemption, queued_runs, role_replacement, starts
from triga.webapp.controller.queue_placement import QueuePlacer
from triga.webapp.experiments.models import Attempt
from triga.webapp.experiments.runs.allocations import read_allocations
from triga.webapp.pool import selectors
from triga.webapp.scheduling.fair_share.scheduler import schedule_fair_share
from triga.webapp.scheduling.jobs import SchedulerInput

_MAX_STARTS = 100  # in one pass, which blocks other writes to the database


def dispatch(excluded_experiments: Collection[int] = ()) -> None:
    runs = queued_runs.dispatchable().exclude(experiment__in=excluded_experiments)
    has_lost_roles = Attempt.objects.filter(needs_replacement=True).exists()
    if not (has_lost_roles or runs.exists()):
        return
    with transaction.atomic():
        # Locking the projects lets only one controller dispatch at a time.
        projects = {project.pk: selectors.project_limits(project) for project in Project.objects.select_for_update()}
        hosts = selectors.read_hosts()
        if has_lost_roles:
            isolation.run("replacing lost roles", partial(role_replacement.replace_lost_roles, hosts))
        queue = queued_runs.lock_and_read(runs)
        state = SchedulerInput(hosts, projects, read_allocations(), pending=[])
        placer = QueuePlacer(state, queue)
        jobs, withheld, batched_with = pending_jobs.build_jobs(queue, hosts, placer)

        decisions = schedule_fair_share(state._replace(pending=list(jobs.values())))

        starts.start_runs(placer.place_starts(decisions, jobs, _MAX_STARTS, batched_with.keys()), batched_with)
        preemption.preempt_runs(decisions.preempt)
        statuses = decisions.wait | withheld
        for first, others in batched_with.items():
            if first in decisions.wait:
                statuses |= dict.fromkeys(others, decisions.wait[first])
        queued_runs.store_statuses(queue, statuses, decisions.awaiting_preemption)

"""The controller's pass over running studies. It advances their steps, releases their runs and keeps them planned.

Plans are searched for in a thread, so that no search holds up a pass.
"""

import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from django.db import transaction
from django.utils import timezone

from triga.core.error_text import describe_exception
from triga.webapp.common import broker, isolation
from triga.webapp.pool import selectors
from triga.webapp.scheduling.resources import MILLI
from triga.webapp.studies import trials
from triga.webapp.studies.models import WAITING_OR_RUNNING, Study, StudyState, StudyStep, Trial
from triga.webapp.studies.pipelines import pipeline_executor
from triga.webapp.studies.schedule import planner, release
from triga.webapp.studies.schedule.planner import StudyPlan
from triga.webapp.studies.schedule.remaining_work import RemainingWork

_REPLAN_SECONDS = 2.0  # the least time between two plans of a study
_SEARCH_SHARE = 0.001  # of the time that is being planned
_MIN_SEARCH_SECONDS, _MAX_SEARCH_SECONDS = 0.02, 2.0
log = logging.getLogger(__name__)


class _PlanSearch(NamedTuple):
    future: Future[StudyPlan]
    plan_fields: dict[str, Any]  # to set on the plan that it finds


class StudyReconciler:
    def __init__(self) -> None:
        self._planner_thread = ThreadPoolExecutor(1, "planner")
        self._reconciled_at = 0.0
        # These three are keyed by study.
        self._searches: dict[int, _PlanSearch] = {}
        self._plan_checked_at: dict[int, float] = {}
        self._stale_plans: set[int] = set()

    def reconcile(self, has_changes: bool = True) -> None:
        """`has_changes` says that a run has ended, or that a user has changed something."""
        if not has_changes and time.monotonic() - self._reconciled_at < _REPLAN_SECONDS:
            return
        self._reconciled_at = time.monotonic()
        running = set(Study.objects.filter(state=StudyState.RUNNING).values_list("pk", flat=True))
        self._searches = {pk: search for pk, search in self._searches.items() if pk in running}
        self._plan_checked_at = {pk: checked for pk, checked in self._plan_checked_at.items() if pk in running}
        self._stale_plans &= running
        for pk in sorted(running):
            isolation.run(f"advancing study {pk}", partial(self._reconcile_or_fail, pk))

    def _reconcile_or_fail(self, pk: int) -> None:
        try:
            self._reconcile_study(pk)
        except isolation.OUTAGES:
            raise
        except Exception as error:
            log.exception("Advancing study %s failed.", pk)
            _fail_study(pk, f"The controller raised {describe_exception(error)}")

    @transaction.atomic
    def _reconcile_study(self, pk: int) -> None:
        locked = Study.objects.select_for_update(of=["self"]).select_related("project")
        study = locked.defer("document", "text", "first_plan").filter(pk=pk, state=StudyState.RUNNING).first()
        if study is None:
            return
        before = study.note, study.planning_failed, study.plan
        plan = self._take_new_plan(study)
        if plan is None and study.plan:
            plan = StudyPlan.model_validate(study.plan)
        is_planned = study.scheduler != "fcfs" and not study.planning_failed

        def max_concurrent_runs(step: StudyStep) -> int:
            if not is_planned:
                return _count_pool_cores()
            return release.max_concurrent_runs(plan, step) if plan else 0

        steps = pipeline_executor.advance(study, max_concurrent_runs)
        if study.state == StudyState.RUNNING and is_planned:
            self._follow_plan(study, steps, plan)
        elif study.state == StudyState.RUNNING:
            release.release_all_runs(study)
        study.plan = plan.model_dump(mode="json") if plan else None
        if (study.note, study.planning_failed, study.plan) != before:
            study.save(update_fields=["note", "planning_failed", "plan"])

    def _take_new_plan(self, study: Study) -> StudyPlan | None:
        """Returns the plan that the study's search found, if the search has ended."""
        search = self._searches.get(study.pk)
        if search is None or not search.future.done():
            return None
        del self._searches[study.pk]
        if error := search.future.exception():
            log.error("Planning study %s failed.", study.pk, exc_info=error)
            study.planning_failed = True
            cause = describe_exception(error)
            study.note = f"It has no plan, so its runs go first come, first served. Planning raised {cause}"
            return None
        plan = search.future.result().model_copy(update=search.plan_fields)
        study.note = ""
        if plan.number == 1:
            Study.objects.filter(pk=study.pk).update(first_plan=plan.model_dump(mode="json") | {"slots": []})
        self._stale_plans.discard(study.pk)
        return plan

    def _follow_plan(self, study: Study, steps: list[StudyStep], plan: StudyPlan | None) -> None:
        ended_trials = Trial.objects.filter(step__study=study).exclude(state=StudyState.RUNNING)
        # The first plan is only an estimate, which the first trial that ends can correct.
        can_correct_first_plan = bool(plan and plan.number == 1 and study.plan) and ended_trials.exists()
        is_on_plan = plan is not None and release.release_due_runs(study, steps, plan)
        if can_correct_first_plan or not is_on_plan:
            self._stale_plans.add(study.pk)
        # A plan that holds is checked against the pool a third as often.
        interval = _REPLAN_SECONDS if study.pk in self._stale_plans else 3 * _REPLAN_SECONDS
        checked_at = self._plan_checked_at.get(study.pk, -interval)
        if study.pk not in self._searches and time.monotonic() - checked_at >= interval:
            self._plan_checked_at[study.pk] = time.monotonic()
            self._replan_if_needed(study, steps, plan)

    def _replan_if_needed(self, study: Study, steps: list[StudyStep], plan: StudyPlan | None) -> None:
        work = RemainingWork(study, steps, selectors.read_hosts())
        is_current = plan and plan.inputs_digest == work.inputs_digest and study.pk not in self._stale_plans
        if is_current or not work.forecasts:
            return
        groups = work.build_run_groups()
        run_seconds = sum(group.waiting * min(group.seconds.values(), default=0) for group in groups)
        if plan is None and work.wants_measuring(run_seconds) and work.measure_devices():
            study.note = "The devices are being measured for its plan. That is done once, in a minute or so."
            return
        if not work.concurrency:
            study.note = "Waiting for a device that suits it."
            return
        planned_seconds = run_seconds / work.concurrency.total()
        budget = min(max(_MIN_SEARCH_SECONDS, _SEARCH_SHARE * planned_seconds), _MAX_SEARCH_SECONDS)
        future = self._planner_thread.submit(planner.find_plan, groups, work.concurrency, study.scheduler, budget)
        future.add_done_callback(lambda _: broker.wake_controller())
        plan_fields = {
            "inputs_digest": work.inputs_digest,
            "number": plan.number + 1 if plan else 1,
            "short_run_stages": work.short_run_stages(groups),
            "is_measured": all(forecast.is_measured for forecast in work.forecasts),
        }
        self._searches[study.pk] = _PlanSearch(future, plan_fields)


def _count_pool_cores() -> int:
    return max(1, sum(host.cores for host in selectors.read_hosts() if not host.cpu.unavailable_reason) // MILLI)


@transaction.atomic
def _fail_study(pk: int, reason: str) -> None:
    study = Study.objects.select_for_update().filter(pk=pk, state=StudyState.RUNNING).first()
    if study is None:  # A user has stopped it meanwhile.
        return
    for step in study.steps.filter(state__in=WAITING_OR_RUNNING):
        trials.stop(step.trials.filter(state=StudyState.RUNNING), reason)
        StudyStep.objects.filter(pk=step.pk).update(state=StudyState.FAILED, reason=reason, ended=timezone.now())
    pipeline_executor.end_study(study, StudyState.FAILED)

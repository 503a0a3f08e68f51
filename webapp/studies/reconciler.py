"""The controller's part in studies. Plans are searched for in a thread, so none holds up a pass."""

import contextlib
import logging
import time
import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from typing import Any

from django.db import transaction
from django.utils import timezone

from triga.core.error_text import describe_exception
from triga.core.errors import BadInput
from triga.core.protocol import SHORT_RUNS_PER_CORE
from triga.webapp.common import broker, isolation
from triga.webapp.experiments.launching import profiles
from triga.webapp.experiments.launching.placing import LONG_RUN_SECONDS
from triga.webapp.experiments.models import Run
from triga.webapp.experiments.states import ACTIVE_STATES, State
from triga.webapp.pool import selectors
from triga.webapp.scheduling.capacity import FreeCapacity
from triga.webapp.scheduling.resources import MILLI, PoolHost
from triga.webapp.studies import trials
from triga.webapp.studies.models import SETBACKS, Status, Step, Study, Trial
from triga.webapp.studies.pipelines import pipeline_executor
from triga.webapp.studies.schedule import forecasts, planner, release
from triga.webapp.studies.schedule.forecasts import Durations, Outlook
from triga.webapp.studies.schedule.planner import RunGroup, StudyPlan
from triga.webapp.studies.sweeps import sweep_executor

_SEARCH_SHARE, _SEARCH_SECONDS = 0.001, (0.02, 2.0)  # of the time that is being planned, within these
_REPLAN_SECONDS = 2.0  # between two plans. The pool is looked at a third as often
_MEASURING = "The devices are being measured for its plan. That is done once, in a minute or so."
_UNPLANNED = "It has no plan, so its runs go first come, first served."
log = logging.getLogger(__name__)


class StudyReconciler:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "planner")
        self._searches: dict[int, tuple[Future[StudyPlan], dict[str, Any]]] = {}
        self._looked: dict[int, float] = {}
        self._doubted: set[int] = set()
        self._conducted = 0.0

    def reconcile(self, has_news: bool = True) -> None:
        """`has_news` says that a run has ended, or that somebody has changed something."""
        if not has_news and time.monotonic() - self._conducted < _REPLAN_SECONDS:
            return
        self._conducted = time.monotonic()
        running = set(Study.objects.filter(state=Status.RUNNING).values_list("pk", flat=True))
        self._searches = {pk: it for pk, it in self._searches.items() if pk in running}
        self._looked, self._doubted = (
            {pk: it for pk, it in self._looked.items() if pk in running},
            self._doubted & running,
        )
        for pk in sorted(running):
            isolation.run(f"advancing study {pk}", partial(self._conduct_or_fail, pk))

    def _conduct_or_fail(self, pk: int) -> None:
        try:
            self._conduct(pk)
        except isolation.OUTAGES:
            raise
        except Exception as error:
            log.exception("Study %s broke.", pk)
            _fail_study(pk, f"The controller raised {describe_exception(error)}")

    @transaction.atomic
    def _conduct(self, pk: int) -> None:
        locked = (
            Study.objects.select_for_update(of=["self"])
            .select_related("project")
            .defer("document", "text", "first_plan")
        )
        if not (study := locked.filter(pk=pk, state=Status.RUNNING).first()):
            return
        before = study.note, study.plan
        plan = self._collect(study) or (StudyPlan.model_validate(study.plan) if study.plan else None)
        is_planned = study.scheduler != "fcfs" and not study.note.startswith(_UNPLANNED)
        steps = pipeline_executor.advance(
            study, lambda step: (release.runs_at_once(plan, step) if plan else 0) if is_planned else _all_cores()
        )
        if study.state == Status.RUNNING and not is_planned:
            release.release_all(study)
        elif study.state == Status.RUNNING:
            has_first_evidence = bool(plan and plan.number == 1 and study.plan) and _has_scores(study)
            if not (plan and release.release(study, steps, plan)) or has_first_evidence:
                self._doubted.add(pk)
            rest = _REPLAN_SECONDS * (1 if pk in self._doubted else 3)
            if pk not in self._searches and time.monotonic() - self._looked.get(pk, -rest) >= rest:
                self._looked[pk] = time.monotonic()
                self._reconsider(study, steps, plan)
        study.plan = plan and plan.model_dump(mode="json")
        if (study.note, study.plan) != before:
            study.save(update_fields=["note", "plan"])

    def _collect(self, study: Study) -> StudyPlan | None:
        if not (study.pk in self._searches and self._searches[study.pk][0].done()):
            return None
        search, facts = self._searches.pop(study.pk)
        if error := search.exception():
            log.error("Planning study %s broke.", study.pk, exc_info=error)
            study.note = f"{_UNPLANNED} Planning raised {describe_exception(error)}"
            return None
        plan, study.note = search.result().model_copy(update=facts), ""
        if plan.number == 1:
            Study.objects.filter(pk=study.pk).update(first_plan=plan.model_dump(mode="json") | {"slots": []})
        self._doubted.discard(study.pk)
        return plan

    def _reconsider(self, study: Study, steps: list[Step], plan: StudyPlan | None) -> None:
        hosts, blocked = selectors.read_hosts(), pipeline_executor.held_back(steps)
        outlooks = {step.pk: forecasts.outlook_of(step, hosts) for step in steps if step.stages}
        left = [it for it in steps if it.state in (Status.WAITING, Status.RUNNING) and it.name not in blocked]
        wanted = [outlooks[step.pk] for step in left if step.stages]
        lanes = forecasts.lanes_for(study, hosts, wanted)
        grounds = (
            f"{zlib.crc32(repr((sorted(lanes.items()), [it.name for it in steps if it.state in SETBACKS])).encode()):x}"
        )
        if not wanted or (plan and plan.grounds == grounds and study.pk not in self._doubted):
            return
        has_whole_hosts = all(MILLI * lanes[it.cpu.id] >= it.cores for it in hosts if it.cpu.id in lanes)
        batches = _batches(left, durations := Durations(study, outlooks, has_whole_hosts), list(lanes))
        work = sum(it.waiting * min(it.seconds.values(), default=0) for it in batches if it.seconds)
        if (
            not plan
            and (work > LONG_RUN_SECONDS * lanes.total() if study.measures is None else study.measures)
            and _measure(wanted, hosts)
        ):
            study.note = _MEASURING
        elif not lanes:
            study.note = "Waiting for a device that suits it."
        else:
            seconds = min(max(_SEARCH_SECONDS[0], _SEARCH_SHARE * work / lanes.total()), _SEARCH_SECONDS[1])
            search = self._thread.submit(planner.plan, batches, lanes, study.scheduler, seconds)
            search.add_done_callback(lambda _: broker.wake_controller())
            brief = [(it.step, it.stage) for it in batches if it.seconds and durations.is_brief(it.step, it.seconds)]
            facts = {"grounds": grounds, "number": 1 + (plan.number if plan else 0), "brief": brief}
            self._searches[study.pk] = search, facts | {"is_measured": all(it.is_measured for it in wanted)}


def _batches(steps: list[Step], durations: Durations, devices: list[int]) -> list[RunGroup]:
    batches, last_of = list[RunGroup](), dict[str, int]()
    for step in steps:
        after = [last_of[name] for name in step.needs if name in last_of]
        for number, stage in list(enumerate(step.stages))[step.stage :]:
            times = {it: durations.seconds(step.pk, stage.last_step - stage.first_step, it) for it in devices}
            times = {device: seconds for device, seconds in times.items() if seconds < float("inf")}
            batch = RunGroup(step.pk, number, after, stage.runs, times, stage.at_once)
            batches.append(
                _as_begun(batch, step, durations) if (step.state, number) == (Status.RUNNING, step.stage) else batch
            )
            after = [len(batches) - 1]
        if not step.stages:
            batches.append(RunGroup(step.pk, 0, after, 0, {}))
        last_of[step.name] = len(batches) - 1
    return batches


def _as_begun(batch: RunGroup, step: Step, durations: Durations) -> RunGroup:
    """It also moves each run's deadline to its new forecast."""
    stage, runs = step.stages[step.stage], Run.objects.filter(experiment__trial__step=step)
    undrawn = 0
    if step.kind == "sweep" and not step.stage:
        undrawn = sweep_executor.count_undrawn(step, list(step.trials.filter(confirms=False))) * (step.sweep.seeds or 1)
    under_way = []
    for run in runs.filter(state__in=ACTIVE_STATES, held=False):
        attempt = run.attempts.filter(ended=None, lead=None).first()
        device = (attempt.device_id if attempt else run.planned_on) or 0
        whole = durations.seconds(step.pk, stage.last_step - stage.first_step, device)
        whole = min(whole, max(batch.seconds.values(), default=0)) if whole == float("inf") else whole
        done = (run.step - stage.first_step) / max(1, stage.last_step - stage.first_step)
        under_way.append((device, left := whole * max(0.02, 1 - done)))
        due = timezone.now() + timedelta(
            seconds=left
            + whole * SHORT_RUNS_PER_CORE * run.is_brief
            + max(release.LEAST_DRIFT_SECONDS, release.DRIFT * whole)
        )
        Run.objects.filter(pk=run.pk).update(planned_on=device or None, due=due)
    return batch._replace(waiting=undrawn + runs.filter(state=State.QUEUED, held=True).count(), under_way=under_way)


def _measure(outlooks: list[Outlook], hosts: list[PoolHost]) -> bool:
    """Every device for itself, since hosts of one model can differ in what else they do. True while that goes on."""
    room, is_awaited = FreeCapacity.after(hosts, selectors.read_allocations()), False
    for outlook in {it.shape: it for it in outlooks}.values():
        with contextlib.suppress(BadInput):
            is_awaited |= profiles.request_missing(outlook.experiment, room, every_device=True)
    return is_awaited


def _has_scores(study: Study) -> bool:
    return Trial.objects.filter(step__study=study).exclude(state=Status.RUNNING).exists()


def _all_cores() -> int:
    return max(1, sum(host.cores for host in selectors.read_hosts() if not host.cpu.unavailable_reason) // MILLI)


@transaction.atomic
def _fail_study(pk: int, reason: str) -> None:
    study = Study.objects.select_for_update().filter(pk=pk, state=Status.RUNNING).first()
    if study is None:  # somebody has stopped it meanwhile
        return
    for step in study.steps.filter(state__in=(Status.RUNNING, Status.WAITING)):
        trials.stop(step.trials.filter(state=Status.RUNNING), reason)
        Step.objects.filter(pk=step.pk).update(state=Status.FAILED, reason=reason, ended=timezone.now())
    pipeline_executor.end(study, Status.FAILED)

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

from triga.webapp import broker, isolation
from triga.webapp.experiments.models import Run
from triga.webapp.experiments.placing import LONG_SECONDS
from triga.webapp.experiments.states import ACTIVE, State
from triga.webapp.planning.room import Room
from triga.webapp.planning.views import WHOLE, HostView
from triga.webapp.pool import profiles, selectors
from triga.webapp.studies import forecasts, pacing, stepping, sweeping, timetable, trials
from triga.webapp.studies.forecasts import Durations, Outlook
from triga.webapp.studies.models import SETBACKS, Status, Step, Study, Trial
from triga.webapp.studies.timetable import Batch, Timetable
from triga.workers.envs.faults import describe_exception
from triga.workers.problems import BadInput
from triga.workers.protocol import BRIEF_RUNS

_SEARCH_SHARE, _SEARCH_SECONDS = 0.001, (0.02, 2.0)  # of the time that is being planned, within these
_REST_SECONDS = 2.0  # between two plans. The pool is looked at a third as often
_MEASURING = "The devices are being measured for its plan. That is done once, in a minute or so."
_UNPLANNED = "It has no plan, so its runs go first come, first served."
log = logging.getLogger(__name__)


class Conductor:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "planner")
        self._searches: dict[int, tuple[Future[Timetable], dict[str, Any]]] = {}
        self._looked: dict[int, float] = {}
        self._doubted: set[int] = set()
        self._conducted = 0.0

    def conduct(self, has_news: bool = True) -> None:
        """`has_news` says that a run has ended, or that somebody has changed something."""
        if not has_news and time.monotonic() - self._conducted < _REST_SECONDS:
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
            _give_up(pk, f"The controller raised {describe_exception(error)}")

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
        plan = self._collect(study) or (Timetable.model_validate(study.plan) if study.plan else None)
        is_planned = study.scheduler != "fcfs" and not study.note.startswith(_UNPLANNED)
        steps = stepping.advance(
            study, lambda step: (pacing.runs_at_once(plan, step) if plan else 0) if is_planned else _all_cores()
        )
        if study.state == Status.RUNNING and not is_planned:
            pacing.release_all(study)
        elif study.state == Status.RUNNING:
            has_first_evidence = bool(plan and plan.number == 1 and study.plan) and _has_scores(study)
            if not (plan and pacing.release(study, steps, plan)) or has_first_evidence:
                self._doubted.add(pk)
            rest = _REST_SECONDS * (1 if pk in self._doubted else 3)
            if pk not in self._searches and time.monotonic() - self._looked.get(pk, -rest) >= rest:
                self._looked[pk] = time.monotonic()
                self._reconsider(study, steps, plan)
        study.plan = plan and plan.model_dump(mode="json")
        if (study.note, study.plan) != before:
            study.save(update_fields=["note", "plan"])

    def _collect(self, study: Study) -> Timetable | None:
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

    def _reconsider(self, study: Study, steps: list[Step], plan: Timetable | None) -> None:
        hosts, blocked = selectors.pool_view(), stepping.held_back(steps)
        outlooks = {step.pk: forecasts.outlook_of(step, hosts) for step in steps if step.stages}
        left = [it for it in steps if it.state in (Status.WAITING, Status.RUNNING) and it.name not in blocked]
        wanted = [outlooks[step.pk] for step in left if step.stages]
        lanes = forecasts.lanes_for(study, hosts, wanted)
        grounds = (
            f"{zlib.crc32(repr((sorted(lanes.items()), [it.name for it in steps if it.state in SETBACKS])).encode()):x}"
        )
        if not wanted or (plan and plan.grounds == grounds and study.pk not in self._doubted):
            return
        has_whole_hosts = all(WHOLE * lanes[it.cpu.id] >= it.cores for it in hosts if it.cpu.id in lanes)
        batches = _batches(left, durations := Durations(study, outlooks, has_whole_hosts), list(lanes))
        work = sum(it.waiting * min(it.seconds.values(), default=0) for it in batches if it.seconds)
        if (
            not plan
            and (work > LONG_SECONDS * lanes.total() if study.measures is None else study.measures)
            and _measure(wanted, hosts)
        ):
            study.note = _MEASURING
        elif not lanes:
            study.note = "Waiting for a device that suits it."
        else:
            seconds = min(max(_SEARCH_SECONDS[0], _SEARCH_SHARE * work / lanes.total()), _SEARCH_SECONDS[1])
            search = self._thread.submit(timetable.plan, batches, lanes, study.scheduler, seconds)
            search.add_done_callback(lambda _: broker.wake_controller())
            brief = [(it.step, it.stage) for it in batches if it.seconds and durations.is_brief(it.step, it.seconds)]
            facts = {"grounds": grounds, "number": 1 + (plan.number if plan else 0), "brief": brief}
            self._searches[study.pk] = search, facts | {"is_measured": all(it.is_measured for it in wanted)}


def _batches(steps: list[Step], durations: Durations, devices: list[int]) -> list[Batch]:
    batches, last_of = list[Batch](), dict[str, int]()
    for step in steps:
        after = [last_of[name] for name in step.needs if name in last_of]
        for number, stage in list(enumerate(step.stages))[step.stage :]:
            times = {it: durations.seconds(step.pk, stage.last_step - stage.first_step, it) for it in devices}
            times = {device: seconds for device, seconds in times.items() if seconds < float("inf")}
            batch = Batch(step.pk, number, after, stage.runs, times, stage.at_once)
            batches.append(
                _as_begun(batch, step, durations) if (step.state, number) == (Status.RUNNING, step.stage) else batch
            )
            after = [len(batches) - 1]
        if not step.stages:
            batches.append(Batch(step.pk, 0, after, 0, {}))
        last_of[step.name] = len(batches) - 1
    return batches


def _as_begun(batch: Batch, step: Step, durations: Durations) -> Batch:
    """It also moves each run's deadline to its new forecast."""
    stage, runs = step.stages[step.stage], Run.objects.filter(experiment__trial__step=step)
    undrawn = 0
    if step.kind == "sweep" and not step.stage:
        undrawn = sweeping.count_undrawn(step, list(step.trials.filter(confirms=False))) * (step.sweep.seeds or 1)
    under_way = []
    for run in runs.filter(state__in=ACTIVE, held=False):
        attempt = run.attempts.filter(ended=None, lead=None).first()
        device = (attempt.device_id if attempt else run.planned_on) or 0
        whole = durations.seconds(step.pk, stage.last_step - stage.first_step, device)
        whole = min(whole, max(batch.seconds.values(), default=0)) if whole == float("inf") else whole
        done = (run.step - stage.first_step) / max(1, stage.last_step - stage.first_step)
        under_way.append((device, left := whole * max(0.02, 1 - done)))
        due = timezone.now() + timedelta(
            seconds=left + whole * BRIEF_RUNS * run.is_brief + max(pacing.LEAST_DRIFT_SECONDS, pacing.DRIFT * whole)
        )
        Run.objects.filter(pk=run.pk).update(planned_on=device or None, due=due)
    return batch._replace(waiting=undrawn + runs.filter(state=State.QUEUED, held=True).count(), under_way=under_way)


def _measure(outlooks: list[Outlook], hosts: list[HostView]) -> bool:
    """Every device for itself, since hosts of one model can differ in what else they do. True while that goes on."""
    room, is_awaited = Room.left_by(hosts, selectors.running_view()), False
    for outlook in {it.shape: it for it in outlooks}.values():
        with contextlib.suppress(BadInput):
            is_awaited |= profiles.measure(outlook.experiment, room, every_device=True)
    return is_awaited


def _has_scores(study: Study) -> bool:
    return Trial.objects.filter(step__study=study).exclude(state=Status.RUNNING).exists()


def _all_cores() -> int:
    return max(1, sum(host.cores for host in selectors.pool_view() if not host.cpu.obstacle) // WHOLE)


@transaction.atomic
def _give_up(pk: int, reason: str) -> None:
    study = Study.objects.select_for_update().filter(pk=pk, state=Status.RUNNING).first()
    if study is None:  # somebody has stopped it meanwhile
        return
    for step in study.steps.filter(state__in=(Status.RUNNING, Status.WAITING)):
        trials.stop(step.trials.filter(state=Status.RUNNING), reason)
        Step.objects.filter(pk=step.pk).update(state=Status.FAILED, reason=reason, ended=timezone.now())
    stepping.end(study, Status.FAILED)

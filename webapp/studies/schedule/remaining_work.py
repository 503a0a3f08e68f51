"""Gathers the planner's input from the database: what a study has left to run, and where it may run it."""

import contextlib
import math
import zlib
from datetime import timedelta
from functools import cached_property

from django.utils import timezone

from triga.core.errors import BadInput
from triga.webapp.experiments.launching import profiles
from triga.webapp.experiments.launching.placing import LONG_RUN_SECONDS
from triga.webapp.experiments.models import Run, StudyControl
from triga.webapp.experiments.runs.allocations import read_allocations
from triga.webapp.experiments.states import ACTIVE_STATES, State
from triga.webapp.scheduling.capacity import FreeCapacity
from triga.webapp.scheduling.resources import MILLI, SHORT_RUNS_PER_CORE, PoolHost
from triga.webapp.studies.models import FAILED_OR_STOPPED, WAITING_OR_RUNNING, Study, StudyState, StudyStep
from triga.webapp.studies.pipelines import pipeline_executor
from triga.webapp.studies.schedule import concurrency, release
from triga.webapp.studies.schedule.forecasts import DurationModel, forecast_step
from triga.webapp.studies.schedule.planner import RunGroup
from triga.webapp.studies.sweeps import sweep_executor


class RemainingWork:
    """The steps of a study that can still run, with their forecasts and the study's share of the pool."""

    def __init__(self, study: Study, steps: list[StudyStep], hosts: list[PoolHost]) -> None:
        self._study = study
        self._hosts = hosts
        blocked = pipeline_executor.find_blocked_steps(steps)
        self._steps = [step for step in steps if step.state in WAITING_OR_RUNNING and step.name not in blocked]
        self._forecast_by_step = {step.pk: forecast_step(step, hosts) for step in steps if step.stages}
        self.forecasts = [self._forecast_by_step[step.pk] for step in self._steps if step.stages]
        self.concurrency = concurrency.concurrency_by_device(study, hosts, self.forecasts)
        inputs = sorted(self.concurrency.items()), [step.name for step in steps if step.state in FAILED_OR_STOPPED]
        self.inputs_digest = f"{zlib.crc32(repr(inputs).encode()):x}"

    def build_run_groups(self) -> list[RunGroup]:
        """Returns a group for each stage that is left. It also moves each released run's deadline to its forecast."""
        groups: list[RunGroup] = []
        last_group: dict[str, int] = {}  # by step
        for step in self._steps:
            after = [last_group[name] for name in step.dependencies if name in last_group]
            for number, stage in list(enumerate(step.stages))[step.stage :]:
                seconds = self._seconds_by_device(step, stage.length)
                group = RunGroup(step.pk, number, after, stage.runs, seconds, stage.max_concurrent)
                if step.state == StudyState.RUNNING and number == step.stage:
                    group = self._with_progress(group, step)
                groups.append(group)
                after = [len(groups) - 1]
            if not step.stages:
                groups.append(RunGroup(step.pk, 0, after, 0, {}))
            last_group[step.name] = len(groups) - 1
        return groups

    def short_run_stages(self, groups: list[RunGroup]) -> list[tuple[int, int]]:
        has_short_runs = self._durations.has_short_runs
        short = [group for group in groups if group.seconds and has_short_runs(group.step, group.seconds)]
        return [(group.step, group.stage) for group in short]

    def wants_measuring(self, run_seconds: float) -> bool:
        """With `measure: auto`, only a long study is worth measuring the devices for."""
        is_long = run_seconds > LONG_RUN_SECONDS * self.concurrency.total()
        return is_long if self._study.measure_devices is None else self._study.measure_devices

    def measure_devices(self) -> bool:
        """Asks for a profile of each device, and returns True while one is awaited.

        Devices of one model are measured separately, since their hosts can differ in what else they do.
        """
        capacity = FreeCapacity.after(self._hosts, read_allocations())
        is_waiting = False
        for forecast in {forecast.shape: forecast for forecast in self.forecasts}.values():
            with contextlib.suppress(BadInput):
                is_waiting |= profiles.request_missing(forecast.experiment, capacity, every_device=True)
        return is_waiting

    @cached_property
    def _durations(self) -> DurationModel:
        used_hosts = [host for host in self._hosts if host.cpu.id in self.concurrency]
        has_whole_hosts = all(MILLI * self.concurrency[host.cpu.id] >= host.cores for host in used_hosts)
        return DurationModel(self._study, self._forecast_by_step, has_whole_hosts)

    def _seconds_by_device(self, step: StudyStep, training_steps: int) -> dict[int, float]:
        predicted = {device: self._durations.predict(step.pk, training_steps, device) for device in self.concurrency}
        return {device: seconds for device, seconds in predicted.items() if seconds < math.inf}

    def _with_progress(self, group: RunGroup, step: StudyStep) -> RunGroup:
        """Splits the runs of a step's current stage into those that wait and those that are under way."""
        stage = step.stages[step.stage]
        runs = Run.objects.filter(experiment__trial__step=step)
        waiting = runs.filter(state=State.QUEUED, study_control__is_held=True).count()
        if step.kind == "sweep" and step.stage == 0:
            search_trials = list(step.trials.filter(is_confirmation=False))
            waiting += sweep_executor.count_unstarted(step, search_trials) * (step.sweep.seeds or 1)
        under_way = []
        for run in runs.filter(state__in=ACTIVE_STATES, study_control__is_held=False).select_related("study_control"):
            attempt = run.attempts.filter(ended=None, coordinator=None).first()
            device = (attempt.device_id if attempt else run.study_control.planned_device) or 0
            seconds = self._durations.predict(step.pk, stage.length, device)
            if seconds == math.inf:
                seconds = max(group.seconds.values(), default=0)
            progress = (run.step - stage.first_step) / max(1, stage.length)
            seconds_left = seconds * max(0.02, 1 - progress)
            under_way.append((device, seconds_left))
            allowed = seconds_left + release.allowed_drift(seconds)
            if run.study_control.is_short:
                allowed += seconds * SHORT_RUNS_PER_CORE  # It may wait for the other short runs on its core.
            deadline = timezone.now() + timedelta(seconds=allowed)
            StudyControl.objects.filter(run=run).update(planned_device=device or None, deadline=deadline)
        return group._replace(waiting=waiting, under_way=under_way)

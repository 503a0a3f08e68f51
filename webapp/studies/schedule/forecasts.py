"""Predicts how long a study's runs will take on each device."""

import math
from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from statistics import median
from typing import NamedTuple

from django.db.models import F
from django.utils import timezone

from triga.core.errors import BadInput
from triga.core.placement_constraints import FUSED
from triga.webapp.common import json_columns
from triga.webapp.experiments.launching import admission
from triga.webapp.experiments.launching.placing import Placer
from triga.webapp.experiments.models import Attempt, Experiment
from triga.webapp.experiments.states import State
from triga.webapp.scheduling.feasibility import FeasibilityChecker, FeasibleDevices
from triga.webapp.scheduling.placement.candidates import CandidateTargets
from triga.webapp.scheduling.resources import MILLI, PoolHost, Resources
from triga.webapp.studies import trials
from triga.webapp.studies.models import Study, StudyStep

SHORT_RUN_SECONDS = 3.0
_DEFAULT_START_SECONDS, _DEFAULT_EVALUATION_SECONDS = 1.0, 1.0  # assumed until runs have been timed
# A device's profile weighs as much as this many seconds of training, so that a very short run cannot overrule it.
_PROFILE_WEIGHT_SECONDS = 10.0
_MAX_TIMINGS, _RECENT_STUDIES = 300, 3


class StepForecast(NamedTuple):
    """The composer's prediction for the runs of one pipeline step."""

    experiment: Experiment
    seconds_per_step: dict[int, float]  # of training, on each device that suits the runs
    resources: Resources
    is_measured: bool

    @property
    def shape(self) -> str:
        """The workload's digest. Runs whose steps cost the same have one shape, and share their timings."""
        return self.experiment.workload.digest

    def slowdown_on(self, device: int) -> float:
        return self.seconds_per_step[device] / min(self.seconds_per_step.values())


def forecast_step(step: StudyStep, hosts: list[PoolHost]) -> StepForecast:
    experiment = trials.build_experiment(step, step.spec)
    admission.set_requirements(experiment, step.probe_answer)
    try:
        return _forecast_experiment(experiment, hosts)
    except BadInput:  # No device suits it.
        return StepForecast(experiment, {}, Resources(MILLI, 0), is_measured=False)


def _forecast_experiment(experiment: Experiment, hosts: list[PoolHost]) -> StepForecast:
    spec = experiment.spec
    placer = Placer(experiment, hosts)
    checker, requirements = FeasibilityChecker(hosts), experiment.board_requirements
    feasible = checker.find_devices(
        spec, experiment.code_project, requirements, experiment.module_digest, experiment.may_need_torch
    )
    if not isinstance(feasible, FeasibleDevices):
        # A split run is planned as if all of its roles were on its learner's device.
        fit = placer.for_idle_pool(spec.steps, 2)
        seconds = dict.fromkeys(fit.requests[0].devices, 1 / fit.placement.steps_per_second)
        resources = Resources.combine(request.resources for request in fit.requests)
        return StepForecast(experiment, seconds, resources, fit.placement.is_measured)
    candidates = CandidateTargets(placer.workload(spec.steps), placer.costs.profiled_pool(placer.hosts, None).devices)
    fused_targets = reversed(candidates.find(FUSED, "auto"))
    targets = [target for target in fused_targets if target.profiled.device.id in feasible.devices]
    seconds = {target.profiled.device.id: candidates.cost_function(FUSED)(target) for target in targets}
    resources = feasible.build_request(spec, experiment.footprint).resources
    return StepForecast(experiment, seconds, resources, all(target.profiled.is_measured for target in targets))


class _AttemptTiming(NamedTuple):
    shape: str
    device: int
    created: datetime
    began_training: datetime
    ended: datetime | None
    core_seconds: float | None
    first_step: int
    last_step: int
    train_seconds: float  # over all of the run's attempts


def _recent_timings(study: Study) -> list[_AttemptTiming]:
    """Returns the latest attempt of each recent run in this study and in its project's latest, newest first."""
    studies = [study.pk, *study.project.studies.values_list("pk", flat=True)[:_RECENT_STUDIES]]
    attempts = Attempt.objects.filter(run__experiment__trial__step__study__in=studies, coordinator=None)
    attempts = attempts.filter(run__summary__training_started__gt=F("created"), outcome__in=("", State.FINISHED))
    attempts = attempts.exclude(ended__lt=F("run__summary__training_started"))
    attempts = attempts.exclude(run__study_control__is_short=True, core_seconds=None)
    times = ("created", "run__summary__training_started", "ended", "core_seconds")
    progress = ("run__summary__training_start_step", "run__step", "run__train_seconds")
    shape = json_columns.json_value("run__experiment__probed_workload", "digest")
    rows = attempts.order_by("-pk").values_list(shape, "device", *times, *progress)
    return [_AttemptTiming(*row) for row in rows[:_MAX_TIMINGS]]


class DurationModel:
    """The composer's predictions, corrected by the timings of recent runs.

    A run's time is its start-up, its training, and the overhead of evaluating and saving. Only training grows with
    its steps.
    """

    def __init__(self, study: Study, forecasts: dict[int, StepForecast], has_whole_hosts: bool) -> None:
        self._forecasts = forecasts  # by pipeline step
        self._has_whole_hosts = has_whole_hosts
        self._start_seconds: dict[int | None, list[float]] = defaultdict(list)  # by device, and None for any
        self._evaluation_seconds: list[float] = []
        # The keys of these three come from `_timing_keys`.
        self._overhead_seconds: dict[object, list[float]] = defaultdict(list)
        self._actual_seconds: dict[object, float] = defaultdict(float)
        self._predicted_seconds: dict[object, float] = defaultdict(float)
        by_shape = {forecast.shape: forecast for forecast in forecasts.values()}
        compiled: set[tuple[str, int]] = set()  # A shape's first start on a device compiles, so it is not typical.
        for timing in reversed(_recent_timings(study)):
            if (timing.shape, timing.device) in compiled and timing.core_seconds is None:
                for device in (timing.device, None):
                    self._start_seconds[device].append((timing.began_training - timing.created).total_seconds())
            compiled.add((timing.shape, timing.device))
            self._add_timing(timing, by_shape.get(timing.shape))

    def has_short_runs(self, step: int, seconds_by_device: Mapping[int, float]) -> bool:
        """Whether the step's runs have proved so short that the round trip to a worker would leave their core idle.

        Short runs take any free core of their host, so they are only for a study that may use all of its cores.
        """
        forecast = self._forecasts[step]
        resources = forecast.resources
        if resources.cores != MILLI or resources.accelerator_count or forecast.experiment.spec.must_split:
            return False
        has_been_timed = forecast.shape in self._overhead_seconds
        return self._has_whole_hosts and has_been_timed and max(seconds_by_device.values()) < SHORT_RUN_SECONDS

    def predict(self, step: int, training_steps: int, device: int) -> float:
        """Returns the seconds that one run takes, which are infinite on a device that does not suit it."""
        forecast = self._forecasts[step]
        if device not in forecast.seconds_per_step:
            return math.inf
        start = median(self._start_seconds.get(device) or self._start_seconds.get(None) or [_DEFAULT_START_SECONDS])
        if not training_steps:
            return start + median(self._evaluation_seconds or [_DEFAULT_EVALUATION_SECONDS])
        keys = _timing_keys(forecast, device)
        overheads = next((self._overhead_seconds[key] for key in keys if key in self._overhead_seconds), [0.0])
        training = training_steps * forecast.seconds_per_step[device] * self._correction(forecast, keys)
        seconds, stop = training + median(overheads), forecast.experiment.stop
        if stop and stop.time:
            seconds = min(seconds, stop.time)
        return seconds if self.has_short_runs(step, {device: seconds}) else start + seconds

    def _correction(self, forecast: StepForecast, keys: list[object]) -> float:
        """Returns the ratio of actual to predicted training time."""
        prior = _PROFILE_WEIGHT_SECONDS if forecast.is_measured else 0
        for key in keys:
            if key in self._actual_seconds:
                predicted = self._predicted_seconds[key] + prior
                return (self._actual_seconds[key] + prior) / predicted if predicted else 1
        return 1

    def _add_timing(self, timing: _AttemptTiming, forecast: StepForecast | None) -> None:
        seconds = timing.core_seconds or ((timing.ended or timezone.now()) - timing.began_training).total_seconds()
        steps = timing.last_step - timing.first_step
        if timing.ended and not steps:
            self._evaluation_seconds.append(seconds)
        if not steps or forecast is None or timing.device not in forecast.seconds_per_step:
            return
        is_whole_run = timing.ended is not None and timing.first_step == 0
        if not is_whole_run and seconds <= SHORT_RUN_SECONDS:
            return
        for key in _timing_keys(forecast, timing.device):
            self._actual_seconds[key] += timing.train_seconds if is_whole_run else seconds
            self._predicted_seconds[key] += steps * forecast.seconds_per_step[timing.device]
            if is_whole_run:
                self._overhead_seconds[key].append(max(0.0, seconds - timing.train_seconds))


def _timing_keys(forecast: StepForecast, device: int) -> list[object]:
    """Returns the keys under which timings are pooled, the most specific first."""
    return [(forecast.shape, device), forecast.shape, device]

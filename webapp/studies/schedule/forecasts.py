"""How long a study's runs will take on each device, and which of the devices it may count on."""

import contextlib
import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import datetime
from statistics import median
from typing import NamedTuple

from django.db.models import F
from django.utils import timezone

from triga.core.errors import BadInput
from triga.core.placement_constraints import FUSED
from triga.webapp.accounts.models import Project
from triga.webapp.common import json_columns
from triga.webapp.experiments.launching import admission
from triga.webapp.experiments.launching.placing import Placer
from triga.webapp.experiments.models import Attempt, Experiment, Run
from triga.webapp.experiments.states import ACTIVE_STATES, State
from triga.webapp.pool import selectors
from triga.webapp.scheduling.capacity import FreeCapacity
from triga.webapp.scheduling.feasibility import FeasibilityChecker, FeasibleDevices
from triga.webapp.scheduling.placement.candidates import CandidateTargets
from triga.webapp.scheduling.resources import MILLI, PoolHost, Resources
from triga.webapp.studies import trials
from triga.webapp.studies.models import Step, Study

MAX_LANES = 256
BRIEF_SECONDS = 3.0
_START_SECONDS, _EVALUATION_SECONDS = 1.0, 1.0  # until runs have shown theirs
_TRUST_SECONDS = 10.0  # of training that a measurement counts for, so that a very short run cannot overrule it
_MOST_SAMPLES, _STUDIES_RECALLED = 300, 3


class Outlook(NamedTuple):
    """Of one step's runs, by the composer."""

    experiment: Experiment
    step_seconds: dict[int, float]  # on each device that suits them
    demand: Resources
    is_measured: bool
    shape: str


def outlook_of(step: Step, hosts: list[PoolHost]) -> Outlook:
    experiment = trials.blank_experiment(step, step.spec)
    admission.set_requirements(experiment, step.answer)
    spec, nowhere = (
        experiment.spec,
        Outlook(experiment, {}, Resources(MILLI, 0), False, shape := experiment.traits.digest),
    )
    with contextlib.suppress(BadInput):
        placer, seats = (
            Placer(experiment, hosts),
            FeasibilityChecker(hosts).find_devices(
                spec, experiment.code_project, experiment.board_requirements, experiment.module_digest
            ),
        )
        if not isinstance(seats, FeasibleDevices):  # it is split, and planned as if all of it were where its learner is
            fit = placer.for_idle_pool(spec.steps, 2)
            seconds = dict.fromkeys(fit.requests[0].devices, 1 / fit.placement.steps_per_second)
            return Outlook(
                experiment,
                seconds,
                Resources.combine(it.resources for it in fit.requests),
                fit.placement.is_measured,
                shape,
            )
        candidates = CandidateTargets(
            placer.workload(spec.steps), placer.costs.profiled_pool(placer.hosts, None).devices
        )
        spots = [it for it in reversed(candidates.find(FUSED, "auto")) if it.profiled.device.id in seats.devices]
        seconds = {it.profiled.device.id: candidates.cost_function(FUSED)(it) for it in spots}
        return Outlook(
            experiment,
            seconds,
            seats.build_request(spec, experiment.footprint).resources,
            all(it.profiled.is_measured for it in spots),
            shape,
        )
    return nowhere


class _Sample(NamedTuple):
    """The latest attempt of a run."""

    shape: str
    device: int
    created: datetime
    began: datetime
    ended: datetime | None
    core_seconds: float | None
    first_step: int
    last_step: int
    train_seconds: float

    @classmethod
    def latest(cls, study: Study) -> list["_Sample"]:
        recent = [study.pk, *study.project.studies.values_list("pk", flat=True)[:_STUDIES_RECALLED]]
        own = Attempt.objects.filter(run__experiment__trial__step__study__in=recent, lead=None)
        own = own.filter(run__paced_since__gt=F("created"), outcome__in=("", State.FINISHED))
        own = own.exclude(ended__lt=F("run__paced_since")).exclude(run__is_brief=True, core_seconds=None)
        times = ("created", "run__paced_since", "ended", "core_seconds")
        progress = ("run__paced_from", "run__step", "run__train_seconds")
        shape = json_columns.json_value("run__experiment__probed", "digest")
        rows = own.order_by("-pk").values_list(shape, "device", *times, *progress)
        return [cls(*row) for row in rows[:_MOST_SAMPLES]]


class Durations:
    """The composer's figures, corrected by how the runs of this study and its project's latest have gone.

    A run takes its start, its training, and the rest: evaluating and saving. Only training grows with its steps.
    """

    def __init__(self, study: Study, outlooks: dict[int, Outlook], has_whole_hosts: bool) -> None:
        """Brief runs take any core of their host that is free, so they are for a study that may have them all."""
        self._has_whole_hosts = has_whole_hosts
        self._outlooks = outlooks
        self._starts: dict[object, list[float]] = defaultdict(list)
        self._rests: dict[object, list[float]] = defaultdict(list)
        self._evaluations: list[float] = []
        self._paces: dict[object, list[float]] = defaultdict(lambda: [0.0, 0.0])  # seconds spent, and predicted
        by_shape = {it.shape: it for it in outlooks.values()}
        compiled: set[tuple[str, int]] = set()  # a shape's first start on a device is like none after it
        for sample in reversed(_Sample.latest(study)):
            if (sample.shape, sample.device) in compiled and sample.core_seconds is None:
                for device in (sample.device, None):
                    self._starts[device].append((sample.began - sample.created).total_seconds())
            compiled.add((sample.shape, sample.device))
            self._learn(sample, by_shape.get(sample.shape))

    def is_brief(self, step: int, seconds: Mapping[int, float]) -> bool:
        """Whether its runs are seen to be so short that the way to and from a worker would leave their core idle."""
        outlook = self._outlooks[step]
        is_plain = outlook.demand.cores == MILLI and not (
            outlook.demand.accelerator_count or outlook.experiment.spec.must_split
        )
        return (
            is_plain
            and self._has_whole_hosts
            and outlook.shape in self._rests
            and max(seconds.values()) < BRIEF_SECONDS
        )

    def seconds(self, step: int, steps: int, device: int) -> float:
        outlook = self._outlooks[step]
        if device not in outlook.step_seconds:
            return math.inf
        start = median(self._starts.get(device) or self._starts.get(None) or [_START_SECONDS])
        if not steps:
            return start + median(self._evaluations or [_EVALUATION_SECONDS])
        keys = _keys(outlook, device)
        spent, predicted = next((self._paces[it] for it in keys if it in self._paces), (1.0, 1.0))
        spent, predicted = (it + _TRUST_SECONDS * outlook.is_measured for it in (spent, predicted))
        rest = median(next((self._rests[it] for it in keys if it in self._rests), [0.0]))
        seconds = steps * outlook.step_seconds[device] * (spent / predicted if predicted else 1) + rest
        return seconds if self.is_brief(step, {device: seconds}) else start + seconds

    def _learn(self, sample: _Sample, outlook: Outlook | None) -> None:
        spent = sample.core_seconds or ((sample.ended or timezone.now()) - sample.began).total_seconds()
        steps, is_whole = sample.last_step - sample.first_step, bool(sample.ended) and not sample.first_step
        if sample.ended and not steps:
            self._evaluations.append(spent)
        elif outlook and sample.device in outlook.step_seconds and steps and (is_whole or spent > BRIEF_SECONDS):
            for key in _keys(outlook, sample.device):
                self._paces[key][0] += sample.train_seconds if is_whole else spent  # which counts all its attempts
                self._paces[key][1] += steps * outlook.step_seconds[sample.device]
                if is_whole:
                    self._rests[key].append(max(0.0, spent - sample.train_seconds))


def _keys(outlook: Outlook, device: int) -> list[object]:
    """The closest evidence first."""
    return [(outlook.shape, device), outlook.shape, device]


def lanes_for(study: Study, hosts: list[PoolHost], outlooks: list[Outlook]) -> Counter[int]:
    """How many runs it may have at once on each device, fastest first.

    That is the room which others leave, or its part of its project's fair share if that is more. While other projects
    have runs in the queue, it is that part alone.
    """
    own = set(
        Run.objects.filter(experiment__trial__step__study=study, state__in=ACTIVE_STATES).values_list("pk", flat=True)
    )
    empty, left = (
        FreeCapacity(hosts),
        FreeCapacity.after(hosts, (it for it in selectors.read_allocations() if it.run not in own)),
    )
    offered: list[tuple[bool, float, int, int]] = []
    for host in hosts:
        for device in (host.cpu, *host.accelerators):
            if suited := [it for it in outlooks if device.id in it.step_seconds]:
                demand = max((it.demand for it in suited), key=lambda it: (it.share, it.cores))
                free, whole = (_fitting(room, host, device.id, demand) for room in (left, empty))
                pace = min(it.step_seconds[device.id] / min(it.step_seconds.values()) for it in suited)
                offered += [(lane >= free, pace, device.id, demand.cores) for lane in range(whole)]
    busy = Run.objects.filter(state__in=ACTIVE_STATES).exclude(experiment__project=study.project_id)
    weights = sum(Project.objects.filter(pk__in=busy.values("experiment__project")).values_list("weight", flat=True))
    project, siblings = selectors.project_limits(study.project), study.project.studies.filter(state="running").count()
    share = min(project.quota.cores, empty.pool_totals().cores * project.weight / (project.weight + weights)) / max(
        1, siblings
    )
    most = share if siblings > 1 or busy.filter(state=State.QUEUED, held=False).exists() else project.quota.cores
    lanes, cores = Counter[int](), 0
    for is_taken, _, pk, each in sorted(offered)[:MAX_LANES]:
        if (cores := cores + each) <= (share if is_taken else most) or not lanes:
            lanes[pk] += 1
    for outlook in outlooks:  # each step needs one
        if outlook.step_seconds and not lanes.keys() & outlook.step_seconds.keys():
            lanes[min(outlook.step_seconds, key=outlook.step_seconds.__getitem__)] = 1
    return lanes


def _fitting(room: FreeCapacity, host: PoolHost, device: int, demand: Resources) -> int:
    free, count = room.per_host[room.host_index[host.id]].copy(), 0
    on_it = demand if device != host.cpu.id else Resources(demand.cores, demand.memory)
    while count < MAX_LANES and free.choose_devices(on_it, [device]):
        free.add(on_it, [device], -1)
        count += 1
    return count

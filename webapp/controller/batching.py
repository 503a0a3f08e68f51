"""Queued runs that will share each launch of one kernel. The first waits for room for all, and the rest go with it."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from triga.webapp.experiments.models import Experiment
from triga.webapp.scheduling.feasibility import FeasibleDevices, MemoryFootprint
from triga.webapp.scheduling.resources import ResourceRequest

MAX_BATCH_SIZE = 250  # each is claimed, watched and stored by itself, which is what bounds it
_MOST_BYTES = 2 * 10**9
_EACH_BYTES = 4 * 10**6  # a run's thread, environment and buffers


class Candidate(NamedTuple):
    experiment: int
    likeness: Hashable  # what the queue knows without reading a spec: project, priority, needs and footprint
    seats: FeasibleDevices


class Convoy(NamedTuple):
    runs: list[int]
    ask: ResourceRequest


def form(candidates: Mapping[int, Candidate]) -> Iterator[Convoy]:
    """`candidates` are by run, in the order of the queue. Runs of one project and the same shapes go together."""
    counts = Counter(each.likeness for each in candidates.values())
    candidates = {run: each for run, each in candidates.items() if counts[each.likeness] > 1}
    experiments = Experiment.objects.in_bulk({each.experiment for each in candidates.values()})
    alike: dict[Hashable, list[int]] = defaultdict(list)
    shapes = {pk: it.traits.digest for pk, it in experiments.items() if it.probed}
    for run, each in candidates.items():
        if each.experiment in shapes:
            alike[shapes[each.experiment], each.likeness].append(run)
    for runs in alike.values():
        experiment, seats = experiments[candidates[runs[0]].experiment], candidates[runs[0]].seats
        traits, (replay, working) = experiment.traits, experiment.footprint
        if not (traits.is_native and seats.preferred):
            continue
        if not experiment.spec.should_batch_runs(len(runs), seats.kind, traits.shapes.update_flops):
            continue
        most = max(1, min(MAX_BATCH_SIZE, _MOST_BYTES // (replay + working + _EACH_BYTES)))
        for first in range(0, len(runs), most):
            if (count := len(own := runs[first : first + most])) > 1:
                ask = seats.build_request(
                    experiment.spec, MemoryFootprint(count * replay, count * (working + _EACH_BYTES))
                )
                yield Convoy(own, ask._replace(devices=seats.preferred))

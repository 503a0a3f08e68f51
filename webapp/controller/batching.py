"""Groups queued runs into batches that share each kernel launch. A batch is scheduled as one job, its first run's."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from triga.webapp.controller.queued_runs import QueuedRun
from triga.webapp.experiments.models import Experiment
from triga.webapp.scheduling.feasibility import FeasibleDevices, MemoryFootprint
from triga.webapp.scheduling.resources import ResourceRequest

MAX_BATCH_SIZE = 250  # The limit is the cost of claiming, watching and storing each run separately.
_MAX_BATCH_BYTES = 2 * 10**9
_BYTES_PER_RUN = 4 * 10**6  # for its thread, environment and buffers


class QueuedBatch(NamedTuple):
    runs: list[int]
    request: ResourceRequest


def form_batches(queue: Mapping[int, QueuedRun], batchable: Mapping[int, FeasibleDevices]) -> Iterator[QueuedBatch]:
    """Batches runs that have the same project, priority, requirements and shapes. `batchable` is in queue order."""
    # Runs are first compared by what the queue knows, so that no experiment is read for a run that has no match.
    keys = {run: _batch_key(queue[run]) for run in batchable}
    counts = Counter(keys.values())
    matched = {run: queue[run].experiment for run in batchable if counts[keys[run]] > 1}
    experiments = Experiment.objects.in_bulk(set(matched.values()))
    digests = {pk: experiment.workload.digest for pk, experiment in experiments.items() if experiment.probed_workload}
    groups = defaultdict(list)
    for run, experiment_id in matched.items():
        if experiment_id in digests:
            groups[digests[experiment_id], keys[run]].append(run)

    for runs in groups.values():
        experiment, feasible = experiments[matched[runs[0]]], batchable[runs[0]]
        workload, (replay, working) = experiment.workload, experiment.footprint
        if not (feasible.preferred and workload.should_batch_runs(experiment.spec, len(runs), feasible.kind)):
            continue
        size = max(1, min(MAX_BATCH_SIZE, _MAX_BATCH_BYTES // (replay + working + _BYTES_PER_RUN)))
        for start in range(0, len(runs), size):
            batch = runs[start : start + size]
            if len(batch) > 1:
                footprint = MemoryFootprint(len(batch) * replay, len(batch) * (working + _BYTES_PER_RUN))
                request = feasible.build_request(experiment.spec, footprint)
                yield QueuedBatch(batch, request._replace(devices=feasible.preferred))


def _batch_key(queued: QueuedRun) -> Hashable:
    return queued.project, queued.priority, queued.requirements_digest, queued.footprint

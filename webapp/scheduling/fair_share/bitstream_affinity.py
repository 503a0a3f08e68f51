"""Gives FPGA boards to jobs that can use the loaded bitstream, since reprogramming takes up to a minute.

For an affinity period after it was programmed, a free board takes the first job that needs no reprogramming, out of
turn. After that it takes jobs in turn. So reprogramming takes a small share of a board's time, and the job whose turn
it is waits at most one period longer. A new job also waits a little for a busy board that has its bitstream, before it
reprograms another.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from triga.webapp.scheduling.capacity import FreeCapacity
from triga.webapp.scheduling.jobs import Grant, PendingJob
from triga.webapp.scheduling.resources import ResourceRequest

# Both are multiples of the time that the board takes to reprogram.
AFFINITY_FACTOR = 20
_WAIT_FACTOR = 4  # Reprogramming costs that time now, and again for the jobs whose bitstream it displaces.


class BitstreamAffinity:
    def __init__(self, capacity: FreeCapacity, pending: Sequence[PendingJob]) -> None:
        self._capacity = capacity
        accelerators = (device for host in capacity.hosts for device in host.accelerators)
        self._boards = {device.id: device.board for device in accelerators if device.board}
        self.jobs = [job for job in pending if job.request.bitstreams and not job.other_requests]
        self._jobs_per_bitstream = Counter(name for job in self.jobs for name in job.request.bitstreams)
        self._priorities: dict[int, set[int]] = defaultdict(set)  # of each project's pending jobs
        if self.jobs:
            for job in pending:
                self._priorities[job.project].add(job.priority)

    def grants_out_of_turn(self, jobs: Iterable[PendingJob]) -> Iterator[tuple[PendingJob, Grant]]:
        """The caller reserves or declines each grant before the next. A project's priorities still hold."""
        in_period = {
            device
            for device, board in self._boards.items()
            if board.loaded and board.loaded_seconds < AFFINITY_FACTOR * board.reprogram_seconds
        }
        for job in jobs:
            request = job.request
            loaded = frozenset(device for device in request.devices & in_period if self._is_loaded(device, request))
            if not loaded or job.priority < max(self._priorities[job.project]):
                continue
            if grant := self._capacity.find_grant(request._replace(devices=loaded)):
                yield job, grant

    def find_grant(self, request: ResourceRequest) -> Grant | None:
        """Prefers a board with the bitstream, then one whose bitstream the fewest jobs want, then the quickest."""

        def cost(device: int) -> tuple[bool, int, bool, float]:
            board = self._boards[device]
            displaced_jobs = self._jobs_per_bitstream[board.loaded]
            return not self._is_loaded(device, request), displaced_jobs, bool(board.loaded), board.reprogram_seconds

        if not self._capacity.find_grant(request):
            return None
        for device in sorted(request.devices, key=cost):
            if grant := self._capacity.find_grant(request._replace(devices=frozenset([device]))):
                return grant
        return None

    def should_wait_for_busy_board(self, job: PendingJob, grant: Grant) -> bool:
        """A job does not wait if one of lower priority in its project would take the granted board instead."""
        if job.other_requests or job.awaits_preemption or job.priority > min(self._priorities[job.project]):
            return False
        request, board = job.request, self._boards[grant.devices[0]]
        if not board.loaded or board.loaded in request.bitstreams:
            return False
        usable = self._capacity.usable_devices(request.devices).values()
        is_loaded_elsewhere = any(self._is_loaded(device, request) for devices in usable for device in devices)
        return is_loaded_elsewhere and job.wait_seconds < _WAIT_FACTOR * board.reprogram_seconds

    def _is_loaded(self, device: int, request: ResourceRequest) -> bool:
        return self._boards[device].loaded in request.bitstreams

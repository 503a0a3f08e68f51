"""Boards go to runs that can use the bitstream they hold, since reprogramming takes up to a minute.

For a term after it was programmed, a free board takes the first run in line that needs no reprogramming, out of turn.
After that it goes by turn. So reprogramming takes a small share of a board's time, and the run whose turn it is waits
one term longer at most. And a new run waits a little for a busy board that is ready, before it reprograms another.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from triga.core.board_inventory import BoardInventory
from triga.webapp.scheduling.capacity import FreeCapacity
from triga.webapp.scheduling.resources import Grant, PendingJob, ResourceRequest

AFFINITY_FACTOR = 20  # times what the board takes to reprogram

PATIENCE = 4  # likewise. Reprogramming costs that time now, and again for the runs whose bitstream it displaces


class Boards:
    def __init__(self, room: FreeCapacity, waiting: Sequence[PendingJob]) -> None:
        self._room = room
        self._held: dict[int, BoardInventory] = {
            device.id: device.board for host in room.hosts for device in host.accelerators if device.board
        }
        self.waiting = (
            [each for each in waiting if each.request.bitstreams and not each.other_requests] if self._held else []
        )
        self._priorities: dict[int, set[int]] = defaultdict(set)  # of each project's waiting runs
        for each in waiting if self.waiting else ():
            self._priorities[each.project].add(each.priority)
        self._wanted = Counter(name for each in self.waiting for name in each.request.bitstreams)

    def out_of_turn(self, in_turn: Iterable[PendingJob]) -> Iterator[tuple[PendingJob, Grant]]:
        """The caller takes each grant, or declines it, before the next. None passes its project's more urgent."""
        kept = {
            pk
            for pk, it in self._held.items()
            if it.loaded and it.loaded_seconds < AFFINITY_FACTOR * it.reprogram_seconds
        }
        for waiting in in_turn:
            ready = frozenset(pk for pk in waiting.request.devices & kept if self._is_ready(pk, waiting.request))
            if waiting.priority < max(self._priorities[waiting.project]):
                continue
            if ready and (grant := self._room.find_grant(waiting.request._replace(devices=ready))):
                yield waiting, grant

    def find(self, ask: ResourceRequest) -> Grant | None:
        """A board that is ready, or else one whose bitstream the fewest others wait for, and then the quickest."""

        def cost(pk: int) -> tuple[bool, int, bool, float]:
            board = self._held[pk]
            return not self._is_ready(pk, ask), self._wanted[board.loaded], bool(board.loaded), board.reprogram_seconds

        if not self._room.find_grant(ask):
            return None
        grants = (self._room.find_grant(ask._replace(devices=frozenset([pk]))) for pk in sorted(ask.devices, key=cost))
        return next(filter(None, grants), None)

    def had_better_wait(self, waiting: PendingJob, grant: Grant) -> bool:
        """Not where a less urgent run of its project would take the board instead."""
        if waiting.other_requests or waiting.priority > min(self._priorities[waiting.project]):
            return False
        ask, (board,) = waiting.request, (self._held[pk] for pk in grant.devices)
        if not board.loaded or board.loaded in ask.bitstreams or waiting.awaits_preemption:
            return False
        is_ready = any(self._is_ready(pk, ask) for own in self._room.usable_devices(ask.devices).values() for pk in own)
        return is_ready and waiting.wait_seconds < PATIENCE * board.reprogram_seconds

    def _is_ready(self, pk: int, ask: ResourceRequest) -> bool:
        return self._held[pk].loaded in ask.bitstreams

"""Boards go to runs that can use the bitstream they hold, since reprogramming takes up to a minute.

For a term after it was programmed, a free board takes the first run in line that needs no reprogramming, out of turn.
After that it goes by turn. So reprogramming takes a small share of a board's time, and the run whose turn it is waits
one term longer at most. And a new run waits a little for a busy board that is ready, before it reprograms another.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from triga.webapp.planning.room import Room
from triga.webapp.planning.views import Ask, Grant, Waiting
from triga.workers.fpga.inventory import Inventory

TERM = 20  # times what the board takes to reprogram

PATIENCE = 4  # likewise. Reprogramming costs that time now, and again for the runs whose bitstream it displaces


class Boards:
    def __init__(self, room: Room, waiting: Sequence[Waiting]) -> None:
        self._room = room
        self._held: dict[int, Inventory] = {
            device.id: device.board for host in room.hosts for device in host.accelerators if device.board
        }
        self.waiting = [each for each in waiting if each.ask.bitstreams and not each.others] if self._held else []
        self._priorities: dict[int, set[int]] = defaultdict(set)  # of each project's waiting runs
        for each in waiting if self.waiting else ():
            self._priorities[each.project].add(each.priority)
        self._wanted = Counter(name for each in self.waiting for name in each.ask.bitstreams)

    def out_of_turn(self, in_turn: Iterable[Waiting]) -> Iterator[tuple[Waiting, Grant]]:
        """The caller takes each grant, or declines it, before the next. None passes its project's more urgent."""
        kept = {pk for pk, it in self._held.items() if it.loaded and it.loaded_seconds < TERM * it.reprogram_seconds}
        for waiting in in_turn:
            ready = frozenset(pk for pk in waiting.ask.devices & kept if self._is_ready(pk, waiting.ask))
            if waiting.priority < max(self._priorities[waiting.project]):
                continue
            if ready and (grant := self._room.find(waiting.ask._replace(devices=ready))):
                yield waiting, grant

    def find(self, ask: Ask) -> Grant | None:
        """A board that is ready, or else one whose bitstream the fewest others wait for, and then the quickest."""

        def cost(pk: int) -> tuple[bool, int, bool, float]:
            board = self._held[pk]
            return not self._is_ready(pk, ask), self._wanted[board.loaded], bool(board.loaded), board.reprogram_seconds

        if not self._room.find(ask):
            return None
        grants = (self._room.find(ask._replace(devices=frozenset([pk]))) for pk in sorted(ask.devices, key=cost))
        return next(filter(None, grants), None)

    def had_better_wait(self, waiting: Waiting, grant: Grant) -> bool:
        """Not where a less urgent run of its project would take the board instead."""
        if waiting.others or waiting.priority > min(self._priorities[waiting.project]):
            return False
        ask, (board,) = waiting.ask, (self._held[pk] for pk in grant.devices)
        if not board.loaded or board.loaded in ask.bitstreams or waiting.promised:
            return False
        is_ready = any(self._is_ready(pk, ask) for own in self._room.suited(ask.devices).values() for pk in own)
        return is_ready and waiting.seconds < PATIENCE * board.reprogram_seconds

    def _is_ready(self, pk: int, ask: Ask) -> bool:
        return self._held[pk].loaded in ask.bitstreams

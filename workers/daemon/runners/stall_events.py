"""Reports a runner's stalled calls to the server as events."""

from collections.abc import Iterator

from triga.core.protocol import Log, Stall
from triga.workers.daemon.runners.stalls import StalledCall

_REPEAT_EVENT_SECONDS = 5.0


class StallReporter:
    """Turns what a StallMonitor finds at each poll into a run's events."""

    def __init__(self) -> None:
        self._reported: StalledCall | None = None

    def events(self, stall: StalledCall | None) -> Iterator[Log | Stall]:
        reported = self._reported
        if stall is None:
            if reported:
                self._reported = None
                yield Log(line="The environment's call has returned.")
                yield Stall(is_over=True)
            return
        if reported is None:
            yield Log(line=f"{stall.reason} It is at:\n{stall.stack}")
        # The server keeps one stall for a run, which another role's recovery clears. So a lasting one is repeated.
        if reported is None or abs(stall.seconds - reported.seconds) >= _REPEAT_EVENT_SECONDS:
            self._reported = stall
            yield Stall(seconds=stall.seconds, reason=stall.reason, stack=stall.stack)

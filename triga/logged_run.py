"""A live run that a user's own script logs into."""

import contextlib
import threading
import time
import warnings
from collections.abc import Mapping
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, SupportsFloat

from triga.core.errors import BadInput, Unreachable
from triga.point_queue import PointQueue

if TYPE_CHECKING:
    from triga.client import Client

_SEND_INTERVAL_SECONDS = 1.0
_HEARTBEAT_SECONDS = 30.0
_CLOSING_SECONDS = 30.0
_MAX_REASON_LENGTH = 2000


def ending_for(error: BaseException | None) -> tuple[str, str]:
    """Returns the status and the reason of a run whose script's training ended with this exception, or with none."""
    if isinstance(error, Exception) or (isinstance(error, SystemExit) and error.code):
        return "failed", f"Its script raised {type(error).__name__}: {error}"[:_MAX_REASON_LENGTH]
    if error is None or isinstance(error, SystemExit):
        return "finished", ""
    return "stopped", "Its script was interrupted."


class LoggedRun:
    """`log` never waits for the server. Points are kept while it is unreachable, and sent when it is back."""

    def __init__(self, client: "Client", run: Mapping[str, Any]) -> None:
        self.id: int = run["id"]
        self.url = f"{client.url}/runs/{self.id}/"
        self.is_stopped = False  # Someone has stopped the run on the dashboard, so the script may want to end.
        self._client = client
        self._unsent = PointQueue()
        self._closing = threading.Event()
        self._sender = threading.Thread(target=self._keep_sending, daemon=True)
        self._sender.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self.finish(*ending_for(error))

    def log(self, step: int, values: Mapping[str, SupportsFloat], updates: int = 0) -> None:
        """A metric's steps must not fall. Where it is logged several times at one step, the run keeps their mean."""
        if self._closing.is_set():
            raise ValueError("This run has finished.")
        self._unsent.add(step, values, updates)
        if self.is_stopped:
            self._unsent.remove_oldest(len(self._unsent))

    def finish(self, status: str = "finished", reason: str = "") -> None:
        """Sends what is left. Raises Unreachable if the server stays unreachable."""
        if self._closing.is_set():
            return
        self._closing.set()
        self._sender.join()
        deadline = time.monotonic() + _CLOSING_SECONDS
        while not self.is_stopped:
            try:
                self._send()
                if not self.is_stopped:
                    self._client.call("POST", f"logged-runs/{self.id}/end", json={"status": status, "reason": reason})
                return
            except Unreachable:
                if time.monotonic() > deadline:
                    raise
                time.sleep(_SEND_INTERVAL_SECONDS)

    def _keep_sending(self) -> None:
        sent_at = time.monotonic()
        while not (self._closing.wait(_SEND_INTERVAL_SECONDS) or self.is_stopped):
            if self._unsent or time.monotonic() - sent_at > _HEARTBEAT_SECONDS:
                with contextlib.suppress(Unreachable):
                    self._send()
                    sent_at = time.monotonic()

    def _send(self) -> None:
        """A value replaces the one at its step, and is not added to it, so sending it twice does no harm."""
        while True:
            body, count = self._unsent.next_request()
            try:
                headers = {"Content-Type": "application/json"}
                self._client.call("POST", f"logged-runs/{self.id}/points", content=body, headers=headers)
            except BadInput as refusal:
                self.is_stopped = True
                warnings.warn(f"Triga takes no more points for {self.url}: {refusal}", stacklevel=1)
                return
            self._unsent.remove_oldest(count)
            if not self._unsent:
                return

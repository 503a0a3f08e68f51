"""A live run that a user's own script logs into."""

import contextlib
import json
import threading
import time
import warnings
from collections.abc import Mapping
from types import TracebackType
from typing import TYPE_CHECKING, Any, NamedTuple, Self, SupportsFloat

from triga.core.errors import BadInput, Unreachable, shorten

if TYPE_CHECKING:
    from triga.client import Client

_SEND_INTERVAL_SECONDS = 1.0
_HEARTBEAT_SECONDS = 30.0
_CLOSING_SECONDS = 30.0
_BYTES_PER_REQUEST = 500_000
_MAX_METRICS = 100


class _AtLastStep(NamedTuple):
    """What has been logged of one metric at its last step."""

    step: int
    total: float
    calls: int


class LoggedRun:
    """`log` never waits for the server. Points are kept while it is unreachable, and sent when it is back."""

    def __init__(self, client: "Client", run: Mapping[str, Any]) -> None:
        self.id: int = run["id"]
        self.url = f"{client.url}/runs/{self.id}/"
        self.is_stopped = False  # Someone has stopped the run on the dashboard, so the script may want to end.
        self._client = client
        self._began = self._last_time = time.time()
        self._last: dict[str, _AtLastStep] = {}
        self._unsent: list[str] = []
        self._closing = threading.Event()
        self._sender = threading.Thread(target=self._keep_sending, daemon=True)
        self._sender.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        if isinstance(error, Exception) or (isinstance(error, SystemExit) and error.code):
            self.finish("failed", f"Its script raised {type(error).__name__}: {error}")
        elif error is None or isinstance(error, SystemExit):
            self.finish("finished")
        else:  # such as KeyboardInterrupt
            self.finish("stopped")

    def log(self, step: int, values: Mapping[str, SupportsFloat], updates: int = 0) -> None:
        """A metric's steps must not fall. Where it is logged several times at one step, the run keeps their mean."""
        if self._closing.is_set():
            raise ValueError("This run has finished.")
        step, numbers = int(step), {str(name): _number(name, value) for name, value in values.items()}
        if not 0 <= step < 2**63:
            raise ValueError(f"Steps count from zero, and stay below 2**63. This one is {step}.")
        for name in numbers.keys() & self._last.keys():
            if step < self._last[name].step:
                raise ValueError(f"{name} is at step {self._last[name].step}, so step {step} cannot follow.")
        if len(self._last.keys() | numbers.keys()) > _MAX_METRICS or not 0 <= updates < 2**63:
            raise ValueError(f"A run may have {_MAX_METRICS} metrics, and its updates count from zero.")
        means = {name: self._add(name, step, value) for name, value in numbers.items()}
        # Of two values at one step the server keeps the later, so the time must not go back with the system's clock.
        now = self._last_time = max(time.time(), self._last_time)
        point = {"step": step, "updates": int(updates), "seconds": now - self._began, "time": now}
        if not self.is_stopped:
            self._unsent.append(json.dumps(point | {"values": means}))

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

    def _add(self, name: str, step: int, value: float) -> float:
        """Returns the mean of the metric's values at this step so far."""
        last = self._last.get(name)
        if last is None or last.step != step:
            last = _AtLastStep(step, 0.0, 0)
        last = self._last[name] = _AtLastStep(step, last.total + value, last.calls + 1)
        return last.total / last.calls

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
            count = size = 0
            while count < len(self._unsent) and size < _BYTES_PER_REQUEST:
                size += len(self._unsent[count])
                count += 1
            body = '{"points":[' + ",".join(self._unsent[:count]) + "]}"
            try:
                headers = {"Content-Type": "application/json"}
                self._client.call("POST", f"logged-runs/{self.id}/points", content=body, headers=headers)
            except BadInput as refusal:
                self.is_stopped = True
                warnings.warn(f"Triga takes no more points for {self.url}: {refusal}", stacklevel=1)
                return
            del self._unsent[:count]
            if not self._unsent:
                return


def _number(name: str, value: Any) -> float:
    """Also takes an array or a tensor of one element, such as a vector environment's reward."""
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        raise ValueError(f"{name} must be one number, not {shorten(value)}.") from None

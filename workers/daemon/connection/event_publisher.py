"""The worker's stream to the controller: events from the spool, and a heartbeat."""

import logging
import os
import threading
import time

import psutil
import redis

from triga.core.protocol import HEARTBEAT_SECONDS, DeviceInfo, DeviceLoad, Heartbeat, event_stream
from triga.workers.backends.fpga import boards
from triga.workers.daemon.connection.spool import Spool
from triga.workers.daemon.devices import nvidia, power
from triga.workers.daemon.runners import affinity

_BATCH_SECONDS = 0.05
_STREAM_LENGTH = 20_000  # bounds Redis while the controller is away; the spool still has what is trimmed
log = logging.getLogger(__name__)


class EventPublisher:
    def __init__(self, redis_url: str, host: str, spool: Spool, devices: list[DeviceInfo]) -> None:
        self._redis = redis.Redis.from_url(redis_url, socket_timeout=5, socket_connect_timeout=5)
        self._stream = event_stream(host)
        self._spool = spool
        self._devices = devices
        self._closing = self._leaving = False
        self._connected = True
        self._next_beat = 0.0
        self._rapl = power.Rapl()
        self.is_refused = False  # Redis does not know this host's user
        self.thread = threading.Thread(target=self._run, daemon=True)

    @property
    def is_connected(self) -> bool:
        return self._connected

    def announce_closing(self) -> None:
        self._closing, self._next_beat = True, 0.0
        self._spool.has_news.set()

    def close(self) -> None:
        """Send what is left, and say that this host is going."""
        self._leaving = True
        self._spool.has_news.set()
        self.thread.join(timeout=10)

    def _run(self) -> None:
        while not self._leaving:
            self._spool.has_news.wait(max(0.0, self._next_beat - time.monotonic()))
            self._send_events()
            # It follows the events on the stream, so the controller can tell whether any went missing.
            if time.monotonic() >= self._next_beat:
                self._next_beat = time.monotonic() + HEARTBEAT_SECONDS
                self._send(self._heartbeat(leaving=False))
            time.sleep(_BATCH_SECONDS)
        self._leave()

    def _leave(self) -> None:
        """No receipt can ask for lost events after this, so everything that is not known to be stored is sent again."""
        self._spool.resend_unacknowledged()
        while envelopes := self._spool.take_unsent():
            if not self._send_report(envelopes):
                return  # The events stay in the spool, and the next worker on this host sends them.
        self._send(self._heartbeat(leaving=True))

    def _send_events(self) -> None:
        if envelopes := self._spool.take_unsent():
            self._send_report(envelopes)

    def _send_report(self, envelopes: list[str]) -> bool:
        # Redis may have lost the heartbeat which announced that this worker is closing. A controller that stored a
        # run's ending without that news would give the run straight back to this worker.
        if self._closing and not self._send(self._heartbeat(leaving=False)):
            return False
        return self._send('{"kind":"report","envelopes":[' + ",".join(envelopes) + "]}")

    def _heartbeat(self, leaving: bool) -> str:
        memory = psutil.virtual_memory()
        used = memory.total - memory.available
        loads = {"cpu": DeviceLoad(busy=psutil.cpu_percent() / 100, memory_used=used, watts=self._rapl.watts())}
        if gpus := [device for device in self._devices if device.kind == "gpu"]:
            own = {process.pid for process in affinity.family(os.getpid())}
            loads |= {gpu.key: load for gpu in gpus if (load := nvidia.load(gpu.uuid, own))}
        held = {it.key: boards.read_inventory(it.addresses["fpga"], it.board.board) for it in self._devices if it.board}
        heartbeat = Heartbeat(
            sent=self._spool.sent_offsets(), loads=loads, boards=held, closing=self._closing, leaving=leaving
        )
        return heartbeat.model_dump_json()

    def _send(self, message: str) -> bool:
        try:
            self._redis.xadd(self._stream, {"message": message}, maxlen=_STREAM_LENGTH)
        except redis.RedisError as error:
            if self._connected:
                log.warning("Redis cannot be reached (%s). Runs go on, and their metrics wait here.", error)
            self._connected, self.is_refused = False, isinstance(error, redis.AuthenticationError)
        else:
            if not self._connected:
                log.warning("Redis is back.")
            self._connected, self.is_refused = True, False
        return self._connected

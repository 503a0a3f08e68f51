"""Publishes the spool's events and the worker's heartbeat on this host's Redis stream, which the controller reads."""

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
from triga.workers.daemon.runners.process_tree import process_and_children

_BATCH_SECONDS = 0.05
_STREAM_LENGTH = 20_000  # This bounds Redis while the controller is down. The spool still has what is trimmed.
log = logging.getLogger(__name__)


class EventPublisher:
    def __init__(self, redis_url: str, host: str, spool: Spool, devices: list[DeviceInfo]) -> None:
        self._redis = redis.Redis.from_url(redis_url, socket_timeout=5, socket_connect_timeout=5)
        self._stream = event_stream(host)
        self._spool = spool
        self._devices = devices
        self._is_closing = False
        self._is_leaving = False
        self._next_heartbeat = 0.0
        self._rapl = power.Rapl()
        self.is_connected = True
        self.is_refused = False  # Redis does not know this host's user.
        self.thread = threading.Thread(target=self._run, daemon=True)

    def announce_closing(self) -> None:
        self._is_closing = True
        self._next_heartbeat = 0.0
        self._spool.should_send.set()

    def close(self) -> None:
        """Sends the remaining events, and then a heartbeat which says that this host is leaving."""
        self._is_leaving = True
        self._spool.should_send.set()
        self.thread.join(timeout=10)

    def _run(self) -> None:
        while not self._is_leaving:
            self._spool.should_send.wait(max(0.0, self._next_heartbeat - time.monotonic()))
            if envelopes := self._spool.take_unsent():
                self._send_report(envelopes)
            # The heartbeat follows the events on the stream, so the controller can tell whether any went missing.
            if time.monotonic() >= self._next_heartbeat:
                self._next_heartbeat = time.monotonic() + HEARTBEAT_SECONDS
                self._send_heartbeat()
            time.sleep(_BATCH_SECONDS)
        self._leave()

    def _leave(self) -> None:
        """The controller cannot ask for lost events after this, so every unacknowledged event is sent again."""
        self._spool.resend_unacknowledged()
        while envelopes := self._spool.take_unsent():
            if not self._send_report(envelopes):
                return  # The events stay in the spool, and the next worker on this host sends them.
        self._send_heartbeat(leaving=True)

    def _send_report(self, envelopes: list[str]) -> bool:
        # Redis may have lost the heartbeat which announced that this worker is closing. A controller that stored a
        # run's ending without that heartbeat would give the run straight back to this worker.
        if self._is_closing and not self._send_heartbeat():
            return False
        # This is an EventReport, built from the spool's JSON without parsing it.
        return self._send('{"kind":"report","envelopes":[' + ",".join(envelopes) + "]}")

    def _send_heartbeat(self, leaving: bool = False) -> bool:
        loads = self._read_loads()
        inventories = {
            device.key: boards.read_inventory(device.addresses["fpga"], device.board.board)
            for device in self._devices
            if device.board
        }
        sent = self._spool.sent_offsets()
        heartbeat = Heartbeat(sent=sent, loads=loads, boards=inventories, closing=self._is_closing, leaving=leaving)
        return self._send(heartbeat.model_dump_json())

    def _read_loads(self) -> dict[str, DeviceLoad]:
        memory = psutil.virtual_memory()
        used = memory.total - memory.available
        loads = {"cpu": DeviceLoad(busy=psutil.cpu_percent() / 100, memory_used=used, watts=self._rapl.watts())}
        gpus = [device for device in self._devices if device.kind == "gpu"]
        own_pids = {process.pid for process in process_and_children(os.getpid())} if gpus else set()
        for gpu in gpus:
            if load := nvidia.load(gpu.uuid, own_pids):
                loads[gpu.key] = load
        return loads

    def _send(self, message: str) -> bool:
        try:
            self._redis.xadd(self._stream, {"message": message}, maxlen=_STREAM_LENGTH)
        except redis.RedisError as error:
            if self.is_connected:
                log.warning("Redis cannot be reached (%s). Runs go on, and their metrics wait here.", error)
            self.is_connected = False
            self.is_refused = isinstance(error, redis.AuthenticationError)
        else:
            if not self.is_connected:
                log.warning("Redis is back.")
            self.is_connected = True
            self.is_refused = False
        return self.is_connected

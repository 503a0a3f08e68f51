"""Simulates a worker that trains nothing.

It speaks the real protocol, and has its own credentials, queue, stream and spool.
"""

import json
import math
import time
from base64 import b64decode
from pathlib import Path

import redis

from triga.core import protocol
from triga.core.protocol import (
    Acknowledgement,
    DeviceInfo,
    DeviceLoad,
    Ended,
    EnvironmentCatalogue,
    Heartbeat,
    HostCatalogue,
    PluginCatalogue,
    Points,
    Started,
)
from triga.workers.daemon.connection import registration
from triga.workers.daemon.connection.server_client import ServerClient, ServerRefused
from triga.workers.daemon.connection.spool import Spool

METRICS = ("clock", "rollout/ep_rew_mean", *(f"train/metric{number}" for number in range(8)))
_STARTED = Started(backend="opencl", device="Simulated", reason="Simulated.", step=0, versions={})


def value_at(step: int, metric: int) -> float:
    return math.sin(step * metric)


class SimulatedWorker:
    def __init__(self, url: str, token: str, cores: int, events: int, rate: float) -> None:
        self._server = ServerClient(url)
        credentials = self._server.join(token, "simulated", 60)
        self._server.token = credentials.token
        cpu = DeviceInfo(
            key="cpu", kind="cpu", name="Simulated", cores=cores, memory=2**36, drivers={"opencl": "Simulated"}
        )
        catalogue = HostCatalogue(
            version="simulated",
            devices=[cpu],
            plugins=PluginCatalogue(algorithms={"dqn": {}}),
            environments=EnvironmentCatalogue(ids=["CartPole-v1"]),
        )
        welcome = self._server.register(catalogue, 60)
        self._redis = redis.Redis.from_url(registration.redis_url(self._server, credentials, welcome, Path()))
        self._queue = protocol.command_queue(credentials.host)
        self._stream = protocol.event_stream(credentials.host)
        self._spool = Spool(Path(":memory:"))
        self._attempts: list[int] = []
        self._events, self._rate = events, rate
        self._step = 0
        self._began = math.inf
        self._finishing = self._closed = False
        self.sent_events = 0
        self.last_sent = 0.0

    def start_training_at(self, moment: float) -> None:
        self._began = moment

    def finish(self) -> None:
        self._finishing = True

    def close(self) -> None:
        self._closed = True

    def serve(self) -> None:
        next_heartbeat = 0.0
        while not self._closed:
            self._spool_due_events()
            while envelopes := self._spool.take_unsent():
                self._send('{"kind":"report","envelopes":[' + ",".join(envelopes) + "]}")
            if time.monotonic() >= next_heartbeat:
                next_heartbeat = time.monotonic() + protocol.HEARTBEAT_SECONDS
                load = DeviceLoad(busy=1.0 if self._attempts else 0.0, memory_used=2**30 * len(self._attempts))
                self._send(Heartbeat(sent=self._spool.sent_offsets(), loads={"cpu": load}).model_dump_json())
                while self._redis.llen(self._queue):
                    self._handle_celery_message(json.loads(self._redis.brpop([self._queue], 1)[1]))
            next_event = self._began + self._step / self._rate if self._step < self._events else math.inf
            time.sleep(max(0.0, min(next_event, time.monotonic() + 1 / self._rate) - time.monotonic()))

    def _spool_due_events(self) -> None:
        while self._step < self._events and time.monotonic() >= self._began + self._step / self._rate:
            self._step += 1
            step = self._step
            values = {name: value_at(step, index) for index, name in enumerate(METRICS)} | {"clock": time.time()}
            points = Points(step=step, updates=step, seconds=step / self._rate, time=time.time(), values=values)
            for attempt in self._attempts:
                self._spool.append(attempt, points)
            self.sent_events += len(self._attempts)
            self.last_sent = time.monotonic()
        while self._finishing and self._attempts:
            self._spool.append(self._attempts.pop(), Ended(state="finished", steps=self._step))

    def _handle_celery_message(self, message: dict) -> None:
        task = message["headers"]["task"]
        positional_arguments = json.loads(b64decode(message["body"]))[0]
        argument = positional_arguments[0]
        if task == protocol.ACKNOWLEDGE:
            self._spool.acknowledge(Acknowledgement.model_validate(argument))
        elif task == protocol.START and argument not in self._attempts:
            try:
                self._server.claim(argument)
            except ServerRefused:
                return
            self._attempts.append(argument)
            self._spool.append(argument, _STARTED)

    def _send(self, message: str) -> None:
        self._redis.xadd(self._stream, {"message": message})

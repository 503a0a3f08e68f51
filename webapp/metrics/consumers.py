"""A run's websocket: subscribe, take a snapshot, then follow the cursor. A gap brings a new snapshot."""

import asyncio
from bisect import bisect_right
from contextlib import suppress
from typing import Any

from asgiref.sync import sync_to_async
from channels.db import database_sync_to_async
from channels.generic.websocket import AsyncJsonWebsocketConsumer
from django.contrib.sessions.models import Session
from django.db import connection
from django.db.models import Exists
from django.utils import timezone

from triga.webapp.accounts.models import User
from triga.webapp.experiments.models import Run
from triga.webapp.experiments.selectors import runs_for
from triga.webapp.metrics import live

TICK_SECONDS = 1.0
DELETED = 4404


class RunConsumer(AsyncJsonWebsocketConsumer):  # type: ignore[misc]
    _ticker: asyncio.Task[None] | None = None

    async def connect(self) -> None:
        self._run: int = self.scope["url_route"]["kwargs"]["pk"]
        self._lock = asyncio.Lock()
        if not await database_sync_to_async(self._look)():  # so that no news of it is ever on its way to them
            await self.accept()  # a refused handshake could not tell the page to reload
            await self.close(DELETED)
            return
        self.groups = [live.group_name(self._run)]  # Channels leaves these on disconnecting
        await self.channel_layer.group_add(self.groups[0], self.channel_name)
        await self.accept()
        await self._send_snapshot()
        self._ticker = asyncio.create_task(self._tick())

    async def disconnect(self, code: int) -> None:
        if self._ticker:
            self._ticker.cancel()

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        """A page has nothing to say."""

    async def dispatch(self, message: dict[str, Any]) -> None:
        # Channels checks the database connections before each handler, which triples the cost of a delivery.
        await (self._forward(message["news"]) if message["type"] == "news" else super().dispatch(message))

    async def _forward(self, news: dict[str, Any]) -> None:
        async with self._lock:
            if news["cursor"] == self._cursor + 1 and not news.get("rewound"):
                await self._send(
                    {**news, "series": self._unseen(news["series"]), "log": self._unseen_lines(news["log"])}
                )
            elif news["cursor"] > self._cursor:
                await self._send_snapshot()

    async def _tick(self) -> None:
        """Redis can lose a broadcast, the last one included. The database cannot."""
        # Channels closes the connection after each call. PostgreSQL's is pooled, but SQLite's is slow to open.
        due, look = 0, (sync_to_async if connection.vendor == "sqlite" else database_sync_to_async)(self._look)
        with suppress(OSError):  # the page went in the middle of a tick
            while True:
                await asyncio.sleep(TICK_SECONDS)
                async with self._lock:
                    run = await look()
                    if run is None or self._cursor < due:  # news that was on its way a whole tick ago
                        await self._send_snapshot()
                    else:
                        await self.send_json({"kind": "tick", **live.status(run)})
                    due = run.cursor if run else 0

    async def _send_snapshot(self) -> None:
        self._cursor, self._last_line = 0, 0
        if snapshot := await database_sync_to_async(self._snapshot)():
            self._last_steps: dict[str, int] = dict(snapshot["last_steps"])
            await self._send(snapshot)
        else:
            await self.close(DELETED)

    async def _send(self, message: dict[str, Any]) -> None:
        self._cursor = message["cursor"]
        self._last_steps |= {name: points["steps"][-1] for name, points in message["series"].items() if points["steps"]}
        self._last_line = max((line["id"] for line in message["log"]), default=self._last_line)
        await self.send_json(message)

    def _unseen(self, series: dict[str, Any]) -> dict[str, Any]:
        unseen = {}
        for name, points in series.items():
            first = bisect_right(points["steps"], self._last_steps.get(name, -1))
            unseen[name] = {column: values[first:] for column, values in points.items()}
        return unseen

    def _unseen_lines(self, lines: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [line for line in lines if line["id"] > self._last_line]

    def _look(self) -> Run | None:
        """The user is read again each time, since they may have signed out, or lost their rights."""
        known, session = self.scope["user"], self.scope.get("session")
        users = User.objects.filter(pk=known.pk, password=known.password, is_active=True)
        users = users.filter(session_version=known.session_version)
        if session is not None:
            users = users.filter(Exists(Session.objects.filter(pk=session.session_key, expire_date__gt=timezone.now())))
        if not (user := users.first()):
            return None
        if run := runs_for(user).select_related(None).only("cursor", "state", "reason").filter(pk=self._run).first():
            live.watch(self._run)
        return run

    def _snapshot(self) -> dict[str, Any] | None:
        run = self._look()
        return live.snapshot(run) if run else None

"""A run's websocket. It sends a snapshot, then each update in the cursor's order, and a new snapshot after a gap."""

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
DELETED = 4404  # the close code for a run that is gone, or that the user may not see


class RunConsumer(AsyncJsonWebsocketConsumer):  # type: ignore[misc]
    _ticker: asyncio.Task[None] | None = None

    async def connect(self) -> None:
        self._run_id: int = self.scope["url_route"]["kwargs"]["pk"]
        self._lock = asyncio.Lock()
        # Access is checked before subscribing, so that no update is ever on its way to a stranger.
        if not await database_sync_to_async(self._load_and_watch_run)():
            await self.accept()  # A refused handshake could not tell the page to reload.
            await self.close(DELETED)
            return
        self.groups = [live.group_name(self._run_id)]  # Channels leaves these groups on disconnecting.
        await self.channel_layer.group_add(self.groups[0], self.channel_name)
        await self.accept()
        await self._send_snapshot()
        self._ticker = asyncio.create_task(self._poll_database())

    async def disconnect(self, code: int) -> None:
        if self._ticker:
            self._ticker.cancel()

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        """Ignores what the page sends."""

    async def dispatch(self, message: dict[str, Any]) -> None:
        # Channels checks the database connections before each handler, which triples the cost of a delivery.
        if message["type"] == "update":
            await self._forward(message["update"])
        else:
            await super().dispatch(message)

    async def _forward(self, update: dict[str, Any]) -> None:
        async with self._lock:
            if update["cursor"] == self._cursor + 1 and not update.get("rewound"):
                lines = [line for line in update["log"] if line["id"] > self._last_line]
                await self._send({**update, "series": self._unsent_points(update["series"]), "log": lines})
            elif update["cursor"] > self._cursor:
                await self._send_snapshot()

    async def _poll_database(self) -> None:
        """Redis can lose a broadcast, the last one included, so each tick checks the cursor in the database."""
        # Channels closes the connection after each call. PostgreSQL's is pooled, but SQLite's is slow to open.
        to_async = sync_to_async if connection.vendor == "sqlite" else database_sync_to_async
        load_run = to_async(self._load_and_watch_run)
        cursor_a_tick_ago = 0
        with suppress(OSError):  # The page closed in the middle of a tick.
            while True:
                await asyncio.sleep(TICK_SECONDS)
                async with self._lock:
                    run = await load_run()
                    if run is None or self._cursor < cursor_a_tick_ago:
                        await self._send_snapshot()
                    else:
                        await self.send_json({"kind": "tick", **live.build_status(run)})
                    cursor_a_tick_ago = run.cursor if run else 0

    async def _send_snapshot(self) -> None:
        self._cursor, self._last_line = 0, 0
        if snapshot := await database_sync_to_async(self._load_snapshot)():
            self._last_steps: dict[str, int] = dict(snapshot["last_steps"])
            await self._send(snapshot)
        else:
            await self.close(DELETED)

    async def _send(self, message: dict[str, Any]) -> None:
        self._cursor = message["cursor"]
        self._last_steps |= {name: points["steps"][-1] for name, points in message["series"].items() if points["steps"]}
        self._last_line = max((line["id"] for line in message["log"]), default=self._last_line)
        await self.send_json(message)

    def _unsent_points(self, series: dict[str, Any]) -> dict[str, Any]:
        unsent = {}
        for name, points in series.items():
            start = bisect_right(points["steps"], self._last_steps.get(name, -1))
            unsent[name] = {column: values[start:] for column, values in points.items()}
        return unsent

    def _load_and_watch_run(self) -> Run | None:
        """The user is read again each time, since they may have signed out, or lost their rights."""
        connected, session = self.scope["user"], self.scope.get("session")
        users = User.objects.filter(pk=connected.pk, password=connected.password, is_active=True)
        users = users.filter(session_version=connected.session_version)
        if session is not None:
            users = users.filter(Exists(Session.objects.filter(pk=session.session_key, expire_date__gt=timezone.now())))
        user = users.first()
        if user is None:
            return None
        run = runs_for(user).select_related(None).only("cursor", "state", "reason").filter(pk=self._run_id).first()
        if run:
            live.mark_watched(self._run_id)
        return run

    def _load_snapshot(self) -> dict[str, Any] | None:
        run = self._load_and_watch_run()
        return live.build_snapshot(run) if run else None

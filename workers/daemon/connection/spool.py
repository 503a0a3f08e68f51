"""The spool keeps a worker's events on disk until the controller acknowledges that it has stored them."""

import logging
import sqlite3
import threading
from dataclasses import dataclass, field
from pathlib import Path

from triga.core.placement_constraints import FUSED
from triga.core.protocol import Acknowledgement, Ended, Envelope, Event, EventOffset

SPOOL_FILE = "spool.sqlite3"
FORMAT = 1
_MAX_EVENTS_PER_REPORT = 500  # for each role
log = logging.getLogger(__name__)


@dataclass
class _RoleCursor:
    """The sequence numbers that the events of one role of one attempt have reached."""

    written: int = 0
    sent: int = 0
    stored: int = 0
    has_ended: bool = False
    unsaved: dict[int, str] = field(default_factory=dict)  # The newest envelopes stay here while the disk is full.


class Spool:
    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        self._database = sqlite3.connect(path, check_same_thread=False)
        # An exclusive lock lets WAL work without shared memory, and so on a network file system.
        self._database.executescript(f"""
            PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
            PRAGMA user_version = {FORMAT};
            CREATE TABLE IF NOT EXISTS events
                (attempt, role, sequence, envelope, PRIMARY KEY (attempt, role, sequence));
        """)
        self._cursors: dict[tuple[int, str], _RoleCursor] = {}  # by attempt and role
        self._closed_to_delete: set[tuple[int, str]] = set()
        self._is_writable = True
        self.should_send = threading.Event()  # wakes the event publisher
        self._recover()

    def append(self, attempt: int, event: Event, role: str = FUSED, is_urgent: bool = True) -> int:
        """Returns the event's sequence number. An event that is not urgent goes with whatever is sent next."""
        with self._lock:
            cursor = self._cursors.setdefault((attempt, role), _RoleCursor())
            cursor.written += 1
            sequence = cursor.written
            cursor.has_ended = isinstance(event, Ended)
            envelope = Envelope(attempt=attempt, role=role, sequence=sequence, event=event)
            cursor.unsaved[sequence] = envelope.model_dump_json()
        if is_urgent:
            self.should_send.set()
        return sequence

    def take_unsent(self) -> list[str]:
        """Returns envelopes as JSON, and counts them as sent. If they never arrive, the controller asks again."""
        envelopes: list[str] = []
        with self._lock:
            self._save()
            self.should_send.clear()
            for (attempt, role), cursor in self._cursors.items():
                if cursor.sent >= cursor.written:
                    continue
                first, last = cursor.sent + 1, min(cursor.written, cursor.sent + _MAX_EVENTS_PER_REPORT)
                rows = self._database.execute(
                    "SELECT envelope FROM events WHERE attempt = ? AND role = ? AND sequence BETWEEN ? AND ? "
                    "ORDER BY sequence",
                    (attempt, role, first, last),
                )
                envelopes += [envelope for (envelope,) in rows]
                envelopes += [cursor.unsaved[number] for number in range(first, last + 1) if number in cursor.unsaved]
                cursor.sent = last
                if last < cursor.written:
                    self.should_send.set()
        return envelopes

    def resend_unacknowledged(self) -> None:
        """Makes `take_unsent` return every event again that has not been acknowledged."""
        with self._lock:
            for cursor in self._cursors.values():
                cursor.sent = min(cursor.sent, cursor.stored)

    def sent_offsets(self) -> list[EventOffset]:
        with self._lock:
            return [
                EventOffset(attempt=attempt, role=role, sequence=cursor.sent)
                for (attempt, role), cursor in self._cursors.items()
            ]

    def acknowledge(self, acknowledgement: Acknowledgement) -> None:
        with self._lock:
            closed = set(acknowledgement.closed)
            for offset in acknowledgement.stored:
                cursor = self._cursors.get((offset.attempt, offset.role))
                if not cursor:
                    continue
                # The last stored event stays, so that a restarted worker knows which number comes next.
                cursor.stored = max(cursor.stored, offset.sequence)
                cursor.unsaved = {number: text for number, text in cursor.unsaved.items() if number >= cursor.stored}
                # If a crash lost the newest events, the ending reused a number, and the controller dropped it as a
                # repeat. Forgetting the attempt lets its lease end it.
                if cursor.has_ended and cursor.stored >= cursor.written:
                    closed.add(offset.attempt)
            for offset in acknowledgement.resend:
                if cursor := self._cursors.get((offset.attempt, offset.role)):
                    cursor.sent = min(cursor.sent, offset.sequence)
                    self.should_send.set()
            for attempt, role in list(self._cursors):
                if attempt in closed:
                    del self._cursors[attempt, role]
                    self._closed_to_delete.add((attempt, role))
            self._save(delete_stored=True)

    def close(self) -> None:
        with self._lock:
            self._save()
            self._database.close()

    def _save(self, delete_stored: bool = False) -> None:
        cursors = self._cursors.items()
        new_rows = [(*key, number, text) for key, cursor in cursors for number, text in cursor.unsaved.items()]
        stored = [(*key, cursor.stored) for key, cursor in cursors] if delete_stored else []
        try:
            with self._database as database:
                database.executemany("DELETE FROM events WHERE attempt = ? AND role = ?", self._closed_to_delete)
                database.executemany("DELETE FROM events WHERE attempt = ? AND role = ? AND sequence < ?", stored)
                database.executemany("INSERT INTO events VALUES (?, ?, ?, ?)", new_rows)
        except sqlite3.OperationalError as error:
            if self._is_writable:
                log.warning("Events cannot be written to disk (%s), so they wait in memory.", error)
            self._is_writable = False
        else:
            if new_rows:
                self._is_writable = True
            self._closed_to_delete.clear()
            for cursor in self._cursors.values():
                cursor.unsaved.clear()

    def _recover(self) -> None:
        """Queues the events that an earlier worker left. Its runners died with it, so their attempts end as lost."""
        rows = self._database.execute("SELECT MAX(sequence), envelope FROM events GROUP BY attempt, role").fetchall()
        for _, text in rows:
            last = Envelope.model_validate_json(text)
            self._cursors[last.attempt, last.role] = _RoleCursor(written=last.sequence, has_ended=True)
            if not isinstance(last.event, Ended):
                lost = Ended(state="lost", reason="Its worker died, and has been restarted.")
                self.append(last.attempt, lost, last.role)
        self.should_send.set()

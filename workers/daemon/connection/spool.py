"""Events wait here, on disk, until the controller says that it has stored them."""

import logging
import sqlite3
import threading
from dataclasses import dataclass, field
from pathlib import Path

from triga.core.protocol import FUSED, Acknowledgement, Ended, Envelope, Event, EventOffset

FORMAT = 1
_MOST_PER_REPORT = 500
log = logging.getLogger(__name__)


@dataclass
class _Cursor:
    written: int = 0
    sent: int = 0
    stored: int = 0
    ended: bool = False
    unsaved: dict[int, str] = field(default_factory=dict)  # the newest, which a full disk leaves here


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
        self._cursors: dict[tuple[int, str], _Cursor] = {}
        self._deletions: set[tuple[int, str, int]] = set()
        self._is_writable = True
        self.has_news = threading.Event()
        self._recover()

    def append(self, attempt: int, event: Event, role: str = FUSED, is_urgent: bool = True) -> int:
        """Returns its number. What is not urgent goes with whatever is sent next."""
        with self._lock:
            cursor = self._cursors.setdefault((attempt, role), _Cursor())
            cursor.written = sequence = cursor.written + 1
            cursor.ended = isinstance(event, Ended)
            envelope = Envelope(attempt=attempt, role=role, sequence=sequence, event=event)
            cursor.unsaved[sequence] = envelope.model_dump_json()
        if is_urgent:
            self.has_news.set()
        return sequence

    def take_unsent(self) -> list[str]:
        """Envelopes as JSON. They count as sent: if they never arrive, a receipt asks for them again."""
        envelopes: list[str] = []
        with self._lock:
            self._save()
            self.has_news.clear()
            for (attempt, role), cursor in self._cursors.items():
                if cursor.sent < cursor.written:
                    first, last = cursor.sent + 1, min(cursor.written, cursor.sent + _MOST_PER_REPORT)
                    rows = self._database.execute(
                        "SELECT envelope FROM events WHERE attempt = ? AND role = ? AND sequence BETWEEN ? AND ? "
                        "ORDER BY sequence",
                        (attempt, role, first, last),
                    )
                    envelopes += [envelope for (envelope,) in rows]
                    envelopes += [cursor.unsaved[each] for each in range(first, last + 1) if each in cursor.unsaved]
                    cursor.sent = last
                    if last < cursor.written:
                        self.has_news.set()
        return envelopes

    def resend_unacknowledged(self) -> None:
        """Makes `take_unsent` return every event again that no receipt has acknowledged."""
        with self._lock:
            for cursor in self._cursors.values():
                cursor.sent = min(cursor.sent, cursor.stored)

    def sent_offsets(self) -> list[EventOffset]:
        with self._lock:
            return [
                EventOffset(attempt=key[0], role=key[1], sequence=cursor.sent) for key, cursor in self._cursors.items()
            ]

    def acknowledge(self, receipt: Acknowledgement) -> None:
        with self._lock:
            closed = set(receipt.closed)
            for mark in receipt.stored:
                if cursor := self._cursors.get((mark.attempt, mark.role)):
                    # The last stored event stays, so that a restart finds where the numbers had got to.
                    cursor.stored = max(cursor.stored, mark.sequence)
                    cursor.unsaved = {each: text for each, text in cursor.unsaved.items() if each >= cursor.stored}
                    # A crash took the newest events, so its ending looked like a repeat. Let the lease end it.
                    if cursor.ended and cursor.stored >= cursor.written:
                        closed.add(mark.attempt)
            for mark in receipt.resend:
                if cursor := self._cursors.get((mark.attempt, mark.role)):
                    cursor.sent = min(cursor.sent, mark.sequence)
                    self.has_news.set()
            self._deletions |= {(*key, 2**62) for key in self._cursors if key[0] in closed}
            self._cursors = {key: cursor for key, cursor in self._cursors.items() if key[0] not in closed}
            self._save(prune=True)

    def close(self) -> None:
        with self._lock:
            self._save()
            self._database.close()

    def _save(self, prune: bool = False) -> None:
        rows = [(*key, *each) for key, cursor in self._cursors.items() for each in cursor.unsaved.items()]
        stored = [(*key, cursor.stored) for key, cursor in self._cursors.items() if prune]
        try:
            with self._database:
                self._database.executemany(
                    "DELETE FROM events WHERE attempt = ? AND role = ? AND sequence < ?", [*self._deletions, *stored]
                )
                self._database.executemany("INSERT INTO events VALUES (?, ?, ?, ?)", rows)
        except sqlite3.OperationalError as error:
            if self._is_writable:
                log.warning("Events cannot be written to disk (%s), so they wait in memory.", error)
            self._is_writable = False
        else:
            self._is_writable |= bool(rows)
            self._deletions.clear()
            for cursor in self._cursors.values():
                cursor.unsaved.clear()

    def _recover(self) -> None:
        """The runners of an earlier worker ended with it. Send what they left, and say so."""
        rows = self._database.execute("SELECT MAX(sequence), envelope FROM events GROUP BY attempt, role").fetchall()
        for _, text in rows:
            last = Envelope.model_validate_json(text)
            self._cursors[last.attempt, last.role] = _Cursor(written=last.sequence, ended=True)
            if not isinstance(last.event, Ended):
                self.append(
                    last.attempt, Ended(state="lost", reason="Its worker died, and has been restarted."), last.role
                )
        self.has_news.set()

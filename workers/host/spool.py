"""Events wait here, on disk, until the controller says that it has stored them."""

import sqlite3
import threading
from dataclasses import dataclass
from pathlib import Path

from triga.workers.protocol import FUSED, Ended, Envelope, Event, Mark, Receipt

FORMAT = 1
_MOST_PER_REPORT = 500


@dataclass
class _Cursor:
    written: int = 0
    sent: int = 0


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
        self.has_news = threading.Event()
        self._recover()

    def append(self, attempt: int, event: Event, role: str = FUSED) -> None:
        with self._lock:
            cursor = self._cursors.setdefault((attempt, role), _Cursor())
            cursor.written += 1
            envelope = Envelope(attempt=attempt, role=role, sequence=cursor.written, event=event)
            row = (attempt, role, cursor.written, envelope.model_dump_json())
            self._database.execute("INSERT INTO events VALUES (?, ?, ?, ?)", row)
        self.has_news.set()

    def take_unsent(self) -> list[str]:
        """Envelopes as JSON. They count as sent: if they never arrive, a receipt asks for them again."""
        envelopes: list[str] = []
        with self._lock:
            self._database.commit()
            self.has_news.clear()
            for (attempt, role), cursor in self._cursors.items():
                if cursor.sent < cursor.written:
                    rows = self._database.execute(
                        "SELECT sequence, envelope FROM events WHERE attempt = ? AND role = ? AND sequence > ? "
                        "ORDER BY sequence LIMIT ?",
                        (attempt, role, cursor.sent, _MOST_PER_REPORT),
                    ).fetchall()
                    envelopes.extend(envelope for _, envelope in rows)
                    cursor.sent = rows[-1][0]
                    if cursor.sent < cursor.written:
                        self.has_news.set()
        return envelopes

    def sent(self) -> list[Mark]:
        with self._lock:
            return [Mark(attempt=key[0], role=key[1], sequence=cursor.sent) for key, cursor in self._cursors.items()]

    def settle(self, receipt: Receipt) -> None:
        with self._lock:
            # The last stored event stays, so that a restart finds where the numbers had got to.
            self._database.executemany(
                "DELETE FROM events WHERE attempt = ? AND role = ? AND sequence < ?",
                [(mark.attempt, mark.role, mark.sequence) for mark in receipt.stored],
            )
            for mark in receipt.resend:
                if cursor := self._cursors.get((mark.attempt, mark.role)):
                    cursor.sent = min(cursor.sent, mark.sequence)
                    self.has_news.set()
            self._database.executemany("DELETE FROM events WHERE attempt = ?", [(closed,) for closed in receipt.closed])
            self._cursors = {key: cursor for key, cursor in self._cursors.items() if key[0] not in receipt.closed}

    def close(self) -> None:
        with self._lock:
            self._database.commit()
            self._database.close()

    def _recover(self) -> None:
        """The runners of an earlier worker ended with it. Send what they left, and say so."""
        rows = self._database.execute("SELECT MAX(sequence), envelope FROM events GROUP BY attempt, role").fetchall()
        for _, text in rows:
            last = Envelope.model_validate_json(text)
            self._cursors[last.attempt, last.role] = _Cursor(written=last.sequence)
            if not isinstance(last.event, Ended):
                self.append(
                    last.attempt, Ended(state="lost", reason="Its worker died, and has been restarted."), last.role
                )
        self.has_news.set()

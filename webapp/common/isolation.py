"""Keeps the failure of one of the controller's jobs from stopping the others.

A job is one piece of a pass, such as one study, one run's lease or one kind of garbage collection.
"""

import logging
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import redis
from django.db import InterfaceError, InternalError, OperationalError, connection, transaction

# The errors that say that Redis or the database is unavailable, and nothing about the row at hand.
OUTAGES = (redis.RedisError, OperationalError, InterfaceError, InternalError)
LONGEST_DELAY_SECONDS = 120.0
_FORGOTTEN_AFTER_SECONDS = 10 * LONGEST_DELAY_SECONDS  # its row has probably been deleted

log = logging.getLogger(__name__)


class _Failures(NamedTuple):
    in_a_row: int
    retry_at: float  # by time.monotonic()


_failures: dict[str, _Failures] = {}


def run(name: str, job: Callable[[], object]) -> bool:
    """Runs the job, and returns whether it succeeded. `name` identifies it, in the log and between passes.

    An outage is raised, so that the controller waits for it to end. Any other error is logged. A job that keeps
    failing in either way is skipped for a growing time, so that the jobs behind it get their turn.
    """
    if name in _failures and time.monotonic() < _failures[name].retry_at:
        return False
    try:
        # Inside a transaction, a savepoint undoes only this job's writes.
        with transaction.atomic() if connection.in_atomic_block else nullcontext():
            job()
    except OUTAGES:
        _note_failure(name)
        raise
    except Exception:
        _note_failure(name)
        log.exception("The controller failed at %s.", name)
        return False
    _failures.pop(name, None)
    return True


def failures_in_a_row(name: str) -> int:
    return _failures[name].in_a_row if name in _failures else 0


def _note_failure(name: str) -> None:
    now = time.monotonic()
    for other, failures in list(_failures.items()):
        if now > failures.retry_at + _FORGOTTEN_AFTER_SECONDS:
            _failures.pop(other, None)
    count = failures_in_a_row(name) + 1
    delay = min(LONGEST_DELAY_SECONDS, 2.0 ** min(count - 1, 10) - 1)  # 0, 1, 3, 7, ... seconds
    _failures[name] = _Failures(count, now + delay)

"""Django's PostgreSQL back end, made to hold what SQLite holds and to write in the same order.

So the rest of the server is written once. On both, one transaction writes at a time: what it has read stays true until
it commits, none can deadlock, and rows appear in the order of their keys. Readers never wait.
"""

import json
import math
from collections.abc import Callable
from typing import Any

import psycopg
from django.db import transaction
from django.db.backends.postgresql import base, operations

_WRITERS_LOCK = int.from_bytes(b"Triga")
_BEGIN = f"BEGIN; SET LOCAL lock_timeout = '20s'; SELECT pg_advisory_xact_lock({_WRITERS_LOCK})"
# A process that has frozen would hold up all others. PostgreSQL's own limit on idle transactions misses one that froze
# in the middle of a batch of statements.
_END_FROZEN_WRITER = f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND (classid::bigint << 32) + objid::bigint = {_WRITERS_LOCK}
        AND datname = current_database() AND wait_event_type = 'Client' AND state_change < now() - interval '15s'
"""
_INTEGERS = ("IntegerField", "SmallIntegerField", "PositiveIntegerField", "PositiveSmallIntegerField")


class DatabaseOperations(operations.DatabaseOperations):
    cast_data_types = {**operations.DatabaseOperations.cast_data_types, "JSONField": "jsonb"}

    def adapt_json_value(self, value: Any, encoder: Any) -> str:
        return json.dumps(value, cls=encoder)

    def adapt_integerfield_value(self, value: Any, internal_type: str) -> Any:
        return value

    def integer_field_range(self, internal_type: Any) -> tuple[int, int]:
        return 0 if internal_type.startswith("Positive") else -(2**63), 2**63 - 1


class DatabaseWrapper(base.DatabaseWrapper):
    ops_class = DatabaseOperations
    data_types = {
        **base.DatabaseWrapper.data_types,
        **dict.fromkeys(("CharField", "SlugField", "FileField"), "varchar"),
        **dict.fromkeys(_INTEGERS, "bigint"),
        "JSONField": "text",  # jsonb would sort an object's keys, such as a pipeline's steps, and make 1e16 an integer
    }

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.execute_wrappers.append(self._execute)

    def _start_transaction_under_autocommit(self) -> None:
        """`atomic` calls this where a back end has it."""
        with self.wrap_database_errors:
            try:
                self.connection.execute(_BEGIN)
            except psycopg.Error as error:
                if not self.connection.closed:
                    self.connection.rollback()
                if isinstance(error, psycopg.errors.LockNotAvailable):
                    self.connection.execute(_END_FROZEN_WRITER)
                raise

    def _execute(self, execute: Callable[..., Any], sql: str, values: Any, many: bool, context: Any) -> Any:
        if isinstance(values, list | tuple):
            values = [list(map(_storable, row)) for row in values] if many else list(map(_storable, values))
        if self.in_atomic_block or not str(sql).startswith(("INSERT", "UPDATE", "DELETE")):
            return execute(sql, values, many, context)
        with transaction.atomic(self.alias):
            return execute(sql, values, many, context)


def _storable(value: Any) -> Any:
    """PostgreSQL's text cannot hold a NUL, and SQLite stores NaN as NULL."""
    if isinstance(value, str):
        return value.replace("\0", "\N{REPLACEMENT CHARACTER}") if "\0" in value else value
    return None if isinstance(value, float) and math.isnan(value) else value

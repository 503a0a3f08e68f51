"""Returns a database connection to the pool before a request waits, since a process has few of them."""

from django.db import connection


def release_connection() -> None:
    if connection.vendor == "postgresql" and not connection.in_atomic_block:
        connection.close()

"""A process has few connections to PostgreSQL, so a request that is about to wait gives its own back."""

from django.db import connection


def release_connection() -> None:
    if connection.vendor == "postgresql" and not connection.in_atomic_block:
        connection.close()

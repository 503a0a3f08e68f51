"""Updates many rows at once. Django's bulk_update builds a CASE for each row, and is twenty times as slow."""

from collections.abc import Collection
from typing import Any

from django.db import connections, models


def update(rows: Collection[models.Model], *names: str) -> None:
    if not rows:
        return
    database, meta = connections["default"], next(iter(rows))._meta
    fields: list[Any] = [*map(meta.get_field, names), meta.pk]
    *columns, key = (f"{database.ops.quote_name(field.column)} = %s" for field in fields)
    values = [[field.get_db_prep_save(getattr(row, field.attname), database) for field in fields] for row in rows]
    with database.cursor() as cursor:
        cursor.executemany(f"UPDATE {meta.db_table} SET {', '.join(columns)} WHERE {key}", values)

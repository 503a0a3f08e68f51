"""Copies one database to another of either kind, using the models that its own migrations describe.

So a database can be copied before it is upgraded, and no tool of PostgreSQL's is needed.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from django.db import connections, transaction
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader
from django.db.models import AutoField, FileField

from triga import __version__
from triga.core.errors import BadInput

LIVE = "default"
_ROWS_PER_INSERT = 500


@contextmanager
def open_sqlite(path: Path) -> Iterator[str]:
    """Opens an SQLite file as a database of Django's, and yields its alias."""
    database: Any = {"ENGINE": "django.db.backends.sqlite3", "NAME": path}
    alias = str(path)
    connections.settings[alias] = connections.configure_settings({LIVE: database})[LIVE]
    try:
        yield alias
    finally:
        connections[alias].close()
        del connections[alias], connections.settings[alias]


def is_empty(alias: str) -> bool:
    return not connections[alias].introspection.table_names()


def applied_migrations(alias: str) -> list[tuple[str, str]]:
    loader = MigrationLoader(connections[alias])
    if unknown := sorted(loader.applied_migrations.keys() - loader.disk_migrations.keys()):
        raise BadInput.at(
            "",
            f"The database is not one that Triga {__version__} knows: it has the migration {'.'.join(unknown[0])}. "
            "Install the release that last used it, or restore the backup that was made before that upgrade.",
        )
    return list(loader.applied_migrations)


def is_outdated(alias: str) -> bool:
    executor = MigrationExecutor(connections[alias])
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def file_names(alias: str) -> list[str]:
    """Returns the names of all stored files that the database lists."""
    names: set[str] = set()
    for model in _models(applied_migrations(alias)):
        for field in model._meta.concrete_fields:
            if isinstance(field, FileField):
                names.update(model._base_manager.using(alias).values_list(field.name, flat=True))
    return sorted(names - {""})


def save(path: Path) -> None:
    """Copies a consistent snapshot of the live database to a new SQLite file, without blocking writers."""
    with open_sqlite(path) as copy, _consistent_snapshot(LIVE):
        migrations = applied_migrations(LIVE)
        models = _models(migrations)
        with connections[copy].schema_editor() as editor:
            for model in models:
                if not model._meta.auto_created:
                    editor.create_model(model)
        recorder = MigrationExecutor(connections[copy]).recorder
        for migration in migrations:
            recorder.record_applied(*migration)
        _copy_rows(models, LIVE, copy)


def load(source: str) -> int:
    """Copies a database into the empty live database. Returns the number of rows."""
    migrations, executor = applied_migrations(source), MigrationExecutor(connections[LIVE])
    in_order = executor.migration_plan(executor.loader.graph.leaf_nodes(), clean_start=True)
    executor.migrate(migrations, [step for step in in_order if (step[0].app_label, step[0].name) in migrations])
    rows = _copy_rows(_models(migrations), source, LIVE)
    connections[LIVE].check_constraints()  # PostgreSQL alters no table whose checks are still to come
    return rows


def last_key(alias: str, table: str) -> int:
    """Returns the highest primary key that the table has ever given out, even if its row was deleted."""
    with connections[alias].cursor() as cursor:
        if connections[alias].vendor == "sqlite":
            cursor.execute("SELECT max(seq) FROM sqlite_sequence WHERE name = %s", [table])
        else:
            cursor.execute("SELECT pg_sequence_last_value(pg_get_serial_sequence(%s, 'id'))", [table])
        return cursor.fetchone()[0] or 0


def last_sqlite_keys(alias: str) -> dict[str, int]:
    """Returns `last_key` of every table that has one."""
    with connections[alias].cursor() as cursor:
        return dict(cursor.execute("SELECT name, seq FROM sqlite_sequence").fetchall())


def set_last_key(alias: str, table: str, key: int) -> None:
    with connections[alias].cursor() as cursor:
        if connections[alias].vendor == "sqlite":
            cursor.execute("DELETE FROM sqlite_sequence WHERE name = %s", [table])
            cursor.execute("INSERT INTO sqlite_sequence VALUES (%s, %s)", [table, key])
        elif key:
            cursor.execute("SELECT setval(pg_get_serial_sequence(%s, 'id'), %s)", [table, key])


@contextmanager
def keeping_last_keys() -> Iterator[None]:
    """Wraps migrations. SQLite alters a table by copying it, and would then give out the ids of deleted rows again."""
    live = connections[LIVE]
    keys = {table: last_key(LIVE, table) for table in live.introspection.table_names() if live.vendor == "sqlite"}
    yield
    for table in keys.keys() & live.introspection.table_names():
        if last_key(LIVE, table) < keys[table]:
            set_last_key(LIVE, table, keys[table])


def _models(migrations: list[tuple[str, str]]) -> list[Any]:
    state = MigrationLoader(None).project_state(migrations)
    return [model for model in state.apps.get_models(include_auto_created=True) if not model._meta.proxy]


def _copy_rows(models: list[Any], source: str, target: str) -> int:
    """Uses SQL, since saving a model would renew its dates. Foreign keys are checked at the commit."""
    database, count = connections[target], 0
    quoted = database.ops.quote_name
    with transaction.atomic(target), database.cursor() as cursor:
        if database.vendor == "postgresql":  # a migration in this transaction may have made some immediate
            cursor.execute("SET CONSTRAINTS ALL DEFERRED")
        for model in models:
            table, fields = model._meta.db_table, model._meta.concrete_fields
            columns, placeholders = ", ".join(quoted(field.column) for field in fields), ", ".join(["%s"] * len(fields))
            stored = model._base_manager.using(source).order_by("pk").values_list(*(field.attname for field in fields))
            rows = (
                [field.get_db_prep_save(value, database) for field, value in zip(fields, row, strict=True)]
                for row in stored.iterator(_ROWS_PER_INSERT)
            )
            while chunk := list(itertools.islice(rows, _ROWS_PER_INSERT)):
                cursor.executemany(f"INSERT INTO {quoted(table)} ({columns}) VALUES ({placeholders})", chunk)
                count += len(chunk)
            if isinstance(model._meta.pk, AutoField):
                set_last_key(target, table, last_key(source, table))
    return count


@contextmanager
def _consistent_snapshot(alias: str) -> Iterator[None]:
    """Opens a read transaction. `atomic` would keep other writers out."""
    database = connections[alias]
    with database.cursor() as cursor:
        cursor.execute("BEGIN DEFERRED" if database.vendor == "sqlite" else "BEGIN ISOLATION LEVEL REPEATABLE READ")
        try:
            yield
        finally:
            database.connection.rollback()

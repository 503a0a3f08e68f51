"""Upgrades, restores and moves an installation's database."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from django.conf import settings
from django.core.management import call_command
from django.core.management.commands import migrate
from django.db import connection, transaction

from triga import __version__
from triga.core import files
from triga.core.errors import BadInput
from triga.webapp.accounts import audit
from triga.webapp.backups import archives, databases
from triga.webapp.backups.databases import LIVE
from triga.webapp.common import storage_owner, stored_files
from triga.webapp.experiments.files import artifacts
from triga.webapp.experiments.models import Artifact, Attempt, Code, Experiment, Recording, StartingWeights
from triga.webapp.experiments.runs import lifecycle
from triga.webapp.studies.models import StudyStep

# Workers may still hold attempts that began after the backup, and their ids must not be used again.
_ATTEMPTS_SKIPPED = 10**6
log = logging.getLogger(__name__)


class RestoreResult(NamedTuple):
    manifest: archives.BackupManifest
    requeued: int
    missing: int


def upgrade() -> None:
    """Runs at each start. A database that is not empty is backed up before it is migrated."""
    refuse_wrong_database()
    applied = databases.applied_migrations(LIVE)
    if not databases.is_outdated(LIVE):
        return
    if applied:
        # An upgrade that fails and is tried again replaces its own backup, and not that of an earlier state.
        path = settings.INSTALLATION.folder("backups") / f"before-{__version__}-at-{len(applied)}.tar"
        archives.write(path, with_artifacts=False)
        log.info("Upgrading the database. It is backed up in %s.", path)
    _migrate()


def is_upgrade_due() -> bool:
    return bool(databases.applied_migrations(LIVE)) and databases.is_outdated(LIVE)


def back_up(path: Path, with_artifacts: bool) -> archives.BackupManifest:
    refuse_wrong_database()
    if not databases.applied_migrations(LIVE):
        raise BadInput.at("", "The database is empty. Are --data-dir and DATABASE_URL those of the server?")
    stored_files.require_writable()
    return archives.write(path, with_artifacts)


def restore(path: Path, accept_missing: bool = False, take_over_storage: bool = False) -> RestoreResult:
    _discard_unfinished()
    refuse_wrong_database()
    _require_empty()
    stored_files.require_writable()
    if not take_over_storage:
        storage_owner.require_free_for_restore()
    with archives.unpacked(path, accept_missing) as (manifest, source, missing), _all_or_nothing():
        databases.load(source)
        _migrate()
        with transaction.atomic():
            forget_files(missing)
            under_way = list(Attempt.objects.filter(ended=None, coordinator=None))
            for attempt in under_way:
                lifecycle.revoke_attempt(attempt, "The server was restored from a backup.")
            table = Attempt._meta.db_table
            databases.set_last_key(LIVE, table, databases.last_key(LIVE, table) + _ATTEMPTS_SKIPPED)
            audit.record(audit.COMMAND_LINE, f"restored the backup of {manifest.made:%Y-%m-%d %H:%M} UTC")
    return RestoreResult(manifest, len(under_way), len(missing))


@transaction.atomic
def forget_files(names: Iterable[str]) -> None:
    """Makes the database stop listing files that are lost. No experiment is deleted."""
    for name in names:
        Experiment.objects.filter(starting_weights__file=name).update(starting_weights=None)
        StudyStep.objects.filter(starting_weights__file=name).update(starting_weights=None)
        StartingWeights.objects.filter(file=name).delete()
        artifacts.discard(Artifact.objects.filter(file=name))
        Recording.objects.filter(file=name).delete()  # it is made again when it is next wanted
        Code.objects.filter(file=name).update(file="")  # its digest stays, so sending the same code restores it


def take_over_storage() -> str | None:
    """Returns a description of its earlier owner, if that was another installation."""
    if not settings.INSTALLATION.artifacts_url:
        raise BadInput.at("TRIGA_ARTIFACTS_URL", "Set it to the S3 storage to take over.")
    stored_files.require_writable()
    earlier = storage_owner.other_owner()
    storage_owner.claim()
    return earlier


def move_to_postgresql() -> tuple[int, Path]:
    """Returns the number of rows that were copied, and the new path of the SQLite file."""
    installation = settings.INSTALLATION
    if not installation.database_url:
        raise BadInput.at("DATABASE_URL", "Set it to the empty PostgreSQL database to move to.")
    if not _has_sqlite():
        raise BadInput.at("--data-dir", f"{installation.data_dir} has no SQLite database.")
    _require_empty()
    with databases.open_sqlite(installation.sqlite_file) as alias, _all_or_nothing():
        rows = databases.load(alias)
    _postgresql_marker().touch()
    return rows, installation.sqlite_file.rename(installation.sqlite_file.with_stem("before-postgresql"))


def refuse_wrong_database() -> None:
    """Setting DATABASE_URL too soon, or forgetting it, would show an empty Triga and start a second history."""
    installation = settings.INSTALLATION
    if _unfinished_marker().exists():
        raise BadInput.at(str(installation.data_dir), "A restore into it was cut off. Run `triga restore` again.")
    if not installation.database_url:
        if _postgresql_marker().exists():
            raise BadInput.at("DATABASE_URL", f"Set it: the experiments of {installation.data_dir} are in PostgreSQL.")
    elif _has_sqlite():
        raise BadInput.at(
            "DATABASE_URL",
            f"It is set, but the experiments of {installation.data_dir} are in SQLite. "
            "Run `triga move-to-postgresql`, or unset it.",
        )
    else:
        _postgresql_marker().touch()


@contextmanager
def _all_or_nothing() -> Iterator[None]:
    if connection.vendor == "postgresql":
        with transaction.atomic():
            yield
    else:  # SQLite cannot be migrated inside a transaction
        files.write_text(_unfinished_marker(), "")
        yield
        _unfinished_marker().unlink()


def _discard_unfinished() -> None:
    if _unfinished_marker().exists():
        connection.close()
        for part in _unfinished_marker().parent.glob(f"{settings.INSTALLATION.sqlite_file.name}*"):
            part.unlink()
        _unfinished_marker().unlink()


def _unfinished_marker() -> Path:
    return settings.INSTALLATION.folder("database") / "being-restored"


def _postgresql_marker() -> Path:
    return settings.INSTALLATION.folder("database") / "in-postgresql"


def _has_sqlite() -> bool:
    if not settings.INSTALLATION.sqlite_file.exists():
        return False
    with databases.open_sqlite(settings.INSTALLATION.sqlite_file) as alias:
        return not databases.is_empty(alias)


def _require_empty() -> None:
    if databases.is_empty(LIVE):
        return
    if settings.INSTALLATION.database_url:
        raise BadInput.at("DATABASE_URL", "That database already has tables. Name a new one.")
    folder = settings.INSTALLATION.folder("database")
    raise BadInput.at("--data-dir", f"It already has a database. Name a new folder, or move {folder} aside.")


class _MigrateCommand(migrate.Command):
    """Runs PostgreSQL's deferred checks after each migration, and keeps SQLite's last keys.

    A restore applies all migrations in one transaction, and PostgreSQL alters no table whose checks are pending.
    SQLite alters a table by rebuilding it, after which it would give out the ids of deleted rows again.
    """

    def migration_progress_callback(self, action: str, migration: Any = None, fake: bool = False) -> None:
        if action == "apply_success" and connection.vendor == "postgresql":
            connection.check_constraints()
        elif action == "apply_start" and connection.vendor == "sqlite":
            self._last_keys = databases.last_sqlite_keys(LIVE)
        elif action == "apply_success":
            for table, key in databases.last_sqlite_keys(LIVE).items():
                if key < self._last_keys.get(table, 0):
                    databases.set_last_key(LIVE, table, self._last_keys[table])


def _migrate() -> None:
    with databases.keeping_last_keys():
        call_command(_MigrateCommand(), verbosity=0, skip_checks=True)

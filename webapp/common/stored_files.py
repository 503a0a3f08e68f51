"""Deletes stored files safely. While a backup is being made, no file that it lists may be deleted."""

import logging
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from django.conf import settings
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage

from triga.core.errors import BadInput
from triga.webapp.common import file_locks, storage_owner

log = logging.getLogger(__name__)


def delete(name: str) -> None:
    """Call it once no committed row names the file. It never raises: a deletion that fails is retried later."""
    try:
        with file_locks.file_lock(_lock_path(), exclusive=False, wait=False) as is_free:
            if is_free and _try_to_delete(name):
                _delete_postponed()
            else:
                (_postponed_folder() / name).touch()
    except OSError as error:
        log.warning("%s may be left in the storage: %s", name, error)


def cancel_deletions(names: Iterable[str]) -> None:
    """Cancels the postponed deletion of files that a restored database lists again."""
    for name in {marker.name for marker in _postponed_folder().iterdir()}.intersection(names):
        (_postponed_folder() / name).unlink()


def require_storage() -> None:
    """Checks the storage when the server starts. Otherwise a run's first checkpoint would reveal a fault."""
    require_writable()
    storage_owner.require_own()


def require_writable() -> None:
    if not settings.INSTALLATION.artifacts_url:
        return
    try:
        default_storage.delete(default_storage.save(f"trial-{secrets.token_hex(4)}", ContentFile(b"")))
    except Exception as error:
        advice = "" if find_spec("storages") else " Install triga[s3]."
        raise BadInput.at("TRIGA_ARTIFACTS_URL", f"Cannot write there: {str(error).rstrip('.')}.{advice}") from None


@contextmanager
def deletions_postponed() -> Iterator[None]:
    with file_locks.file_lock(_lock_path(), exclusive=True, wait=True):
        try:
            yield
        finally:
            _delete_postponed()


def _delete_postponed() -> None:
    for marker in _postponed_folder().iterdir():
        if not _try_to_delete(marker.name):
            return
        marker.unlink(missing_ok=True)


def _try_to_delete(name: str) -> bool:
    try:
        if other := storage_owner.other_owner():  # it may have been taken over since this server started
            log.warning("%s is not deleted, since the storage belongs to %s.", name, other)
            return False
        default_storage.delete(name)
    except Exception as error:  # each storage has errors of its own
        log.warning("%s will be deleted later: %s", name, error)
        return False
    return True


def _lock_path() -> Path:
    return settings.INSTALLATION.folder() / "backup.lock"


def _postponed_folder() -> Path:
    return settings.INSTALLATION.folder("to-delete")

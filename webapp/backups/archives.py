"""Writes and unpacks a backup: a tar file of the database, secrets and artifacts, with a manifest of digests."""

import contextlib
import hashlib
import io
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

from django.conf import settings
from django.core.files import File
from django.core.files.storage import default_storage
from pydantic import BaseModel, ValidationError

from triga import __version__
from triga.core import code_snapshots, files, module_store
from triga.core.errors import BadInput
from triga.webapp.backups import databases
from triga.webapp.common import storage_owner, stored_files

_MANIFEST, _DATABASE, _CREDENTIALS = "manifest.json", "database.sqlite3", "worker/credentials.json"
_SNAPSHOTS = f"worker/{module_store.STORE}"  # The server's own worker has no other copy of these.
_SNAPSHOT_FILE = re.compile(rf"{_SNAPSHOTS}/[0-9a-f]{{64}}/({module_store.ZIP}|{module_store.MODULE})")
_MEMBER = re.compile(rf"{_DATABASE}|{_CREDENTIALS}|{_SNAPSHOT_FILE.pattern}|(secrets|artifacts)/\w[\w.-]*")


class BackupManifest(BaseModel):
    # It is 2 only with snapshots of modules, so that 0.1.0 can restore the backup made before an upgrade.
    format: Literal[1, 2] = 1
    release: str
    made: datetime
    sha256: dict[str, str] = {}
    missing: list[str] = []  # artifacts that the database lists, and the storage did not have

    @property
    def artifacts(self) -> list[str]:
        return [name.removeprefix("artifacts/") for name in self.sha256 if name.startswith("artifacts/")]


class UnpackedBackup(NamedTuple):
    manifest: BackupManifest
    database_alias: str
    missing_files: list[str]  # The database lists these, and neither the backup nor the storage has them.


def write(path: Path, with_artifacts: bool = True) -> BackupManifest:
    """Works while the pool runs. The file is written atomically, and only its owner can read it."""
    manifest, installation = BackupManifest(release=__version__, made=datetime.now(UTC)), settings.INSTALLATION

    def add(name: str, content: IO[bytes]) -> None:
        with content:
            manifest.sha256[name] = _digest(content)
            _add(archive, name, content, manifest.made)

    with (
        files.atomic_write(path) as partial,
        tarfile.open(partial, "w") as archive,
        _temporary_database() as copy,
        stored_files.deletions_postponed(),
    ):
        databases.save(copy)
        add(_DATABASE, copy.open("rb"))
        for local_file in [*installation.folder("secrets").glob("[!.]*"), *installation.data_dir.glob(_CREDENTIALS)]:
            add(local_file.relative_to(installation.data_dir).as_posix(), local_file.open("rb"))
        for local_file in installation.data_dir.glob(f"{_SNAPSHOTS}/*/*"):
            name = local_file.relative_to(installation.data_dir).as_posix()
            if _SNAPSHOT_FILE.fullmatch(name):
                add(name, local_file.open("rb"))
                manifest.format = 2
        with databases.open_sqlite(copy) as alias:
            names = databases.file_names(alias) if with_artifacts else []
        for name in names:
            try:
                add(f"artifacts/{name}", default_storage.open(name))
            except FileNotFoundError:
                manifest.missing.append(name)
        _add(archive, _MANIFEST, io.BytesIO(manifest.model_dump_json(indent=1).encode()), manifest.made)
    return manifest


@contextmanager
def unpacked(path: Path, accept_missing: bool) -> Iterator[UnpackedBackup]:
    """Verifies the whole backup, and then puts its files in place."""
    try:
        archive = tarfile.open(path)  # noqa: SIM115
    except tarfile.TarError:
        raise BadInput.at(str(path), "It is not a backup that `triga backup` made.") from None
    with archive, _temporary_database() as copy:
        manifest = _verified_manifest(archive, path)
        _write(archive, _DATABASE, copy)
        with databases.open_sqlite(copy) as alias:
            listed = databases.file_names(alias)
            missing = [
                file for file in listed if not (f"artifacts/{file}" in manifest.sha256 or default_storage.exists(file))
            ]
            unforeseen = sorted(set(missing) - set(manifest.missing))
            if unforeseen and not accept_missing:
                raise BadInput.at(
                    str(path),
                    f"It lists files that are neither in it nor in the storage: {len(unforeseen):,}, such as "
                    f"{unforeseen[0]}. Put them there first, or give --accept-missing to forget them.",
                )
            storage_owner.claim()
            stored_files.cancel_deletions(listed)
            for name in manifest.sha256.keys() - {_DATABASE}:
                folder, _, relative_name = name.partition("/")
                if _SNAPSHOT_FILE.fullmatch(name):
                    _restore_snapshot_file(archive, name, settings.INSTALLATION.folder(folder) / relative_name)
                elif folder != "artifacts":
                    _write(archive, name, settings.INSTALLATION.folder(folder) / relative_name)
                elif not _is_stored(relative_name, manifest.sha256[name]):
                    default_storage.delete(relative_name)  # Otherwise it would be saved under another name.
                    default_storage.save(relative_name, File(_member(archive, name)))
            yield UnpackedBackup(manifest, alias, missing)


def _restore_snapshot_file(archive: tarfile.TarFile, name: str, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    _write(archive, name, path)
    if path.name == module_store.ZIP:
        code_snapshots.unpack(path.read_bytes(), path.with_name(module_store.SOURCE))


def _is_stored(name: str, digest: str) -> bool:
    with contextlib.suppress(FileNotFoundError), default_storage.open(name) as stored:
        return _digest(stored) == digest
    return False


def _verified_manifest(archive: tarfile.TarFile, path: Path) -> BackupManifest:
    try:
        manifest = BackupManifest.model_validate_json(_member(archive, _MANIFEST).read())
        for name in {_DATABASE, *manifest.sha256}:
            if not _MEMBER.fullmatch(name) or _digest(_member(archive, name)) != manifest.sha256[name]:
                raise BadInput.at(str(path), f"It is damaged: {name!r} is not what was backed up.")
    except (KeyError, EOFError, tarfile.TarError):
        raise BadInput.at(str(path), "It is cut short, or is not a backup that `triga backup` made.") from None
    except ValidationError:
        raise BadInput.at(
            str(path), f"Triga {__version__} cannot read its manifest. Is it a later release's?"
        ) from None
    return manifest


def _digest(content: Any) -> str:
    return hashlib.file_digest(content, "sha256").hexdigest()


def _add(archive: tarfile.TarFile, name: str, content: IO[bytes], made: datetime) -> None:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode, entry.mtime = content.seek(0, io.SEEK_END), 0o600, int(made.timestamp())
    content.seek(0)
    archive.addfile(entry, content)


def _member(archive: tarfile.TarFile, name: str) -> IO[bytes]:
    content = archive.extractfile(name)
    if not content:
        raise KeyError(name)
    return content


def _write(archive: tarfile.TarFile, name: str, path: Path) -> None:
    with files.atomic_write(path) as partial, partial.open("wb") as copy:
        shutil.copyfileobj(_member(archive, name), copy)


@contextmanager
def _temporary_database() -> Iterator[Path]:
    """Yields a path for a copy of the database, on a disk that is meant for its size."""
    with tempfile.TemporaryDirectory(prefix=".", dir=settings.INSTALLATION.folder("backups")) as folder:
        yield Path(folder) / _DATABASE

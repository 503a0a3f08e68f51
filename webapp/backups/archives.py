"""A backup: one tar file of the database, the secrets and the artifacts, and last a manifest of their digests."""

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
from typing import IO, Any, Literal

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
_SNAPSHOTS = f"worker/{module_store.STORE}"  # of the server's own worker, which runs no other copy of them
_SNAPSHOT_FILE = re.compile(rf"{_SNAPSHOTS}/[0-9a-f]{{64}}/({module_store.ZIP}|{module_store.MODULE})")
_MEMBER = re.compile(rf"{_DATABASE}|{_CREDENTIALS}|{_SNAPSHOT_FILE.pattern}|(secrets|artifacts)/\w[\w.-]*")


class BackupManifest(BaseModel):
    format: Literal[1, 2] = (
        1  # 2 if it has snapshots of modules, so that 0.1.0 can restore the backup before an upgrade
    )
    release: str
    made: datetime
    sha256: dict[str, str] = {}
    missing: list[str] = []  # artifacts that the database lists, and the storage did not have

    @property
    def artifacts(self) -> list[str]:
        return [name.removeprefix("artifacts/") for name in self.sha256 if name.startswith("artifacts/")]


def write(path: Path, with_artifacts: bool = True) -> BackupManifest:
    """While the pool runs. Only its owner can read the file, which is whole or absent."""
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
        for own in [*installation.folder("secrets").glob("[!.]*"), *installation.data_dir.glob(_CREDENTIALS)]:
            add(own.relative_to(installation.data_dir).as_posix(), own.open("rb"))
        for own in installation.data_dir.glob(f"{_SNAPSHOTS}/*/*"):
            if _SNAPSHOT_FILE.fullmatch(name := own.relative_to(installation.data_dir).as_posix()):
                add(name, own.open("rb"))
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
def unpacked(path: Path, accept_missing: bool) -> Iterator[tuple[BackupManifest, str, list[str]]]:
    """Its files are put in place, once all of it has been checked.

    Gives the alias of its database, and the files which that lists and which are nowhere.
    """
    try:
        archive = tarfile.open(path)  # noqa: SIM115
    except tarfile.TarError:
        raise BadInput.at(str(path), "It is not a backup that `triga backup` made.") from None
    with archive, _temporary_database() as copy:
        manifest = _verified_manifest(archive, path)
        _write(archive, _DATABASE, copy)
        with databases.open_sqlite(copy) as alias:
            listed = databases.file_names(alias)
            missing = [it for it in listed if not (f"artifacts/{it}" in manifest.sha256 or default_storage.exists(it))]
            if (unforeseen := sorted(set(missing) - set(manifest.missing))) and not accept_missing:
                raise BadInput.at(
                    str(path),
                    f"It lists files that are neither in it nor in the storage: {len(unforeseen):,}, such as "
                    f"{unforeseen[0]}. Put them there first, or give --accept-missing to forget them.",
                )
            storage_owner.claim()
            stored_files.cancel_deletions(listed)
            for name in manifest.sha256.keys() - {_DATABASE}:
                folder, _, own_name = name.partition("/")
                if _SNAPSHOT_FILE.fullmatch(name):
                    _restore_snapshot_file(archive, name, settings.INSTALLATION.folder(folder) / own_name)
                elif folder != "artifacts":
                    _write(archive, name, settings.INSTALLATION.folder(folder) / own_name)
                elif not _is_stored(own_name, manifest.sha256[name]):
                    default_storage.delete(own_name)  # or it would be saved under another name
                    default_storage.save(own_name, File(_member(archive, name)))
            yield manifest, alias, missing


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
    if not (content := archive.extractfile(name)):
        raise KeyError(name)
    return content


def _write(archive: tarfile.TarFile, name: str, path: Path) -> None:
    with files.atomic_write(path) as partial, partial.open("wb") as copy:
        shutil.copyfileobj(_member(archive, name), copy)


@contextmanager
def _temporary_database() -> Iterator[Path]:
    """For a copy of the database, on a disk that is meant for its size."""
    with tempfile.TemporaryDirectory(prefix=".", dir=settings.INSTALLATION.folder("backups")) as folder:
        yield Path(folder) / _DATABASE

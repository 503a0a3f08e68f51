"""`triga backup`, `triga restore`, `triga take-over-storage` and `triga move-to-postgresql`."""

from datetime import UTC, datetime
from pathlib import Path

from triga.cli.server import services
from triga.cli.terminal import console, stderr
from triga.core.errors import BadInput
from triga.core.units import format_size


def back_up(path: Path, data_dir: Path | None, with_artifacts: bool) -> int:
    installation = services.installation_in(data_dir)
    if not (installation.data_dir / "database").exists():
        raise BadInput.at("--data-dir", f"Triga has never run on {installation.data_dir}.")
    if path.is_dir():
        path /= f"triga-{datetime.now(UTC):%Y%m%d-%H%M%S}.tar"
    if path.exists() or not path.parent.is_dir():
        raise BadInput.at(str(path), "That file is already there." if path.exists() else "Its folder does not exist.")
    with services.django_for(installation), services.in_use(installation):
        from triga.webapp.backups import services as backups

        manifest = backups.back_up(path, with_artifacts)
    size = format_size(path.stat().st_size)
    console.print(f"Saved the database and {len(manifest.artifacts):,} files in {path} ({size}).")
    console.print("It holds the server's secrets: keep it as safe as the server.")
    for name in manifest.missing:
        stderr.print(f"{name} is left out: the database lists it, but the storage does not have it.")
    return 1 if manifest.missing else 0


def restore(path: Path, data_dir: Path | None, accept_missing: bool, take_over_storage: bool) -> None:
    installation = services.installation_in(data_dir)
    with services.django_for(installation), services.in_use(installation, exclusive=True):
        from triga.webapp.backups import services as backups

        manifest, requeued, missing = backups.restore(path, accept_missing, take_over_storage)
    files = len(manifest.artifacts)
    console.print(f"Restored the database and {files:,} files, as of {manifest.made:%Y-%m-%d %H:%M} UTC.")
    if requeued:
        console.print(f"Runs that were under way, and will resume from their checkpoints: {requeued:,}.")
    if missing:
        stderr.print(f"Files that are in neither the backup nor the storage, and are forgotten: {missing:,}.")


def take_over_storage(data_dir: Path | None) -> None:
    installation = services.installation_in(data_dir)
    if not installation.data_dir.exists():
        raise BadInput.at("--data-dir", f"Triga has never run on {installation.data_dir}.")
    with services.django_for(installation):
        from triga.webapp.backups import services as backups

        earlier = backups.take_over_storage()
    console.print(f"{installation.artifacts_url} now belongs to the server in {installation.data_dir}.")
    if earlier:
        console.print(f"It belonged to {earlier}, which will no longer start with it, or delete files in it.")


def move_to_postgresql(data_dir: Path | None) -> None:
    installation = services.installation_in(data_dir)
    with services.django_for(installation), services.in_use(installation, exclusive=True):
        from triga.webapp.backups import services as backups

        rows, kept = backups.move_to_postgresql()
    console.print(f"Moved {rows:,} rows. Keep DATABASE_URL set from now on. The old database is in {kept}.")

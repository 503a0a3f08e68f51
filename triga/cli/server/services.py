"""Starts the server's processes, and sets up Django for the commands that open its database."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from triga.cli import terminal
from triga.core.errors import BadInput
from triga.webapp.common import file_locks
from triga.webapp.common.installation import Installation

# With Python's default of 700, a query's short-lived objects keep triggering full garbage collections.
OBJECTS_BETWEEN_COLLECTIONS = 20_000


def installation_in(data_dir: Path | None) -> Installation:
    installation = Installation.from_environment()
    return replace(installation, data_dir=data_dir.absolute()) if data_dir else installation


@contextmanager
def django_for(installation: Installation) -> Iterator[None]:
    """Sets up Django, and turns errors of the disk and the database into messages for an administrator."""
    import django
    from django.db import DatabaseError

    folder = installation.data_dir
    if os.geteuid() == 0 and folder.exists() and folder.stat().st_uid != 0:
        raise BadInput.at(str(folder), "Run this as the folder's owner: the server could not use what root made in it.")
    installation.export()
    try:
        django.setup()
        if installation.database_url:
            _check_postgresql()
        yield
    except OSError as error:
        raise BadInput.at("", f"Cannot use {error.filename or installation.data_dir}: {error.strerror}.") from None
    except DatabaseError as error:
        raise BadInput.at("", f"The database cannot be used: {error}.") from None


def _check_postgresql() -> None:
    """Connects directly, since the connection pool would report only a timeout, and not its cause."""
    import psycopg
    from django.db import connection

    try:
        psycopg.connect(**connection.get_connection_params()).close()
    except psycopg.Error as error:
        raise BadInput.at("DATABASE_URL", " ".join(str(error).split())) from None


def upgrade(installation: Installation, as_server: bool = True) -> None:
    """Migrates the database. Other commands may do so only while no server, of the earlier release, is running."""
    from triga.webapp.backups import services

    with (
        file_locks.file_lock(installation.folder("database") / ".lock", exclusive=True, wait=True),
        in_use(installation, exclusive=not as_server and services.is_upgrade_due()),
    ):
        services.upgrade()


@contextmanager
def in_use(installation: Installation, exclusive: bool = False) -> Iterator[None]:
    """Locks the installation. Services share the lock, and a command that replaces the database needs it alone."""
    with file_locks.file_lock(installation.folder() / "in-use.lock", exclusive=exclusive, wait=False) as is_locked:
        if not is_locked:
            reason = "Triga is running on it. Stop that first." if exclusive else "It is being restored or moved."
            raise BadInput.at(str(installation.data_dir), reason)
        yield


def welcome_link(installation: Installation) -> str | None:
    from triga.webapp.accounts.services import welcome_token

    token = welcome_token()
    return f"{installation.browser_url}/welcome/{token}/" if token else None


def serve(service: str) -> None:
    installation = Installation.from_environment()
    if service == "redis":
        from triga.cli.server import redis_server

        command = redis_server.command(installation)
        os.execv(command[0], command)
    supervised = "TRIGA_SUPERVISED" in os.environ  # `triga up` has then migrated, and prints the link itself.
    _configure_process(service)
    with django_for(installation), in_use(installation):
        if not supervised:
            upgrade(installation)
        if service == "web":
            _serve_web(installation, announce=not supervised)
        else:
            from triga.webapp.controller.loop import Controller

            Controller().run(terminal.shutdown_on_signal())


def _configure_process(service: str) -> None:
    terminal.configure_logging(service)
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)


def web_application() -> Any:
    """Uvicorn calls this in each of its processes."""
    _configure_process("web")
    from triga.webapp.asgi import application

    return application


def _serve_web(installation: Installation, announce: bool) -> None:
    import uvicorn
    from django.db import connection

    from triga.webapp.common import stored_files

    stored_files.require_storage()
    link = welcome_link(installation) if announce else None
    if link:
        print(f"Make the admin account at {link}", flush=True)
    # While one connection stays open SQLite keeps its shared-memory file, so pages can be read when the disk is full.
    connection.ensure_connection()
    uvicorn.run(
        f"{__name__}:{web_application.__name__}",
        factory=True,
        host=installation.listen,
        port=installation.port,
        workers=installation.web_processes,
        timeout_worker_healthcheck=60,
        # With no proxy, anyone on this machine could otherwise claim any address, and evade the limit on signing in.
        proxy_headers=bool(installation.public_url),
        forwarded_allow_ips=installation.trusted_proxies,
        lifespan="off",
        log_config=None,
        access_log=False,
        ws_per_message_deflate=False,
        ws_max_size=4096,
        timeout_graceful_shutdown=2,
    )


def manage(data_dir: Path | None, arguments: list[str]) -> None:
    from django.core.management import execute_from_command_line

    with django_for(installation_in(data_dir)):
        from triga.webapp.backups import services

        services.refuse_wrong_database()
    execute_from_command_line(["triga manage", *arguments])

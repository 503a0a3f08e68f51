"""The server's processes, and the commands that open its database."""

import gc
import os
from dataclasses import replace
from pathlib import Path

from triga.cli import terminal
from triga.webapp.installation import Installation
from triga.workers.problems import BadInput

_OBJECTS_BETWEEN_COLLECTIONS = (
    20_000  # at Python's 700, a query's short-lived objects keep setting off full collections
)


def open_database(installation: Installation, migrate: bool = True) -> None:
    import django
    from django.core.management import call_command
    from django.db import DatabaseError, connection
    from django.db.migrations.executor import MigrationExecutor
    from filelock import FileLock

    installation.export()
    try:
        with FileLock(installation.folder("database") / ".lock"):
            django.setup()
            if migrate and (executor := MigrationExecutor(connection)).migration_plan(
                executor.loader.graph.leaf_nodes()
            ):
                call_command("migrate", verbosity=0, skip_checks=True)
    except OSError as error:
        raise BadInput.at("--data-dir", f"Cannot write in {installation.data_dir}: {error.strerror}.") from None
    except DatabaseError as error:
        raise BadInput.at("", f"The database cannot be opened: {error}.") from None


def welcome_link(installation: Installation) -> str | None:
    from triga.webapp.accounts.services import welcome_token

    token = welcome_token()
    return token and f"{installation.url}/welcome/{token}/"


def serve(service: str) -> None:
    installation = Installation.from_environment()
    if service == "redis":
        from triga.cli import redis_server

        command = redis_server.command(installation)
        os.execv(command[0], command)
    else:
        terminal.log_as(service)
        supervised = "TRIGA_SUPERVISED" in os.environ  # `up` has migrated, and prints the link itself
        open_database(installation, migrate=not supervised)
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        if service == "web":
            _serve_web(installation, announce=not supervised)
        else:
            from triga.webapp.controller.loop import Controller

            Controller().run(terminal.shutdown_on_signal())


def _serve_web(installation: Installation, announce: bool) -> None:
    import uvicorn

    if announce and (link := welcome_link(installation)):
        print(f"Make the admin account at {link}", flush=True)
    uvicorn.run(
        "triga.webapp.asgi:application",
        host=installation.listen,
        port=installation.port,
        lifespan="off",
        log_config=None,
        access_log=False,
        ws_per_message_deflate=False,
        ws_max_size=4096,
        timeout_graceful_shutdown=2,
    )


def create_token(data_dir: Path | None, username: str | None) -> None:
    installation = _installation(data_dir)
    if not installation.data_dir.exists():
        terminal.errors.print(
            f"{installation.data_dir} is new. The token will work once `triga up` serves that folder."
        )
    open_database(installation)
    from triga.webapp.accounts import services
    from triga.webapp.accounts.models import User

    admin = services.first_admin()
    if not (user := User.objects.filter(username=username, is_active=True).first() if username else admin):
        raise BadInput.at("--user", f"There is no active user {username}.")
    terminal.errors.print(f"A token for {user.username}. It is shown only once.")
    print(services.create_token(user, by="(command line)"))


def manage(data_dir: Path | None, arguments: list[str]) -> None:
    from django.core.management import execute_from_command_line

    _installation(data_dir).export()
    execute_from_command_line(["triga manage", *arguments])


def _installation(data_dir: Path | None) -> Installation:
    installation = Installation.from_environment()
    return replace(installation, data_dir=data_dir.absolute()) if data_dir else installation

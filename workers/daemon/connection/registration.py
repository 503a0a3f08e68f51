"""Joining a pool once, and being known there from then on."""

import socket
from pathlib import Path
from urllib.parse import urlsplit

from triga.core import addresses, files
from triga.core.errors import BadInput
from triga.core.protocol import Credentials, HostCatalogue, RegistrationAnswer
from triga.workers.daemon.connection.server_client import ServerClient, ServerRefused, ServerUnreachable


def register(
    server: ServerClient, folder: Path, join_token: str, catalogue: HostCatalogue, seconds: float
) -> tuple[Credentials, RegistrationAnswer]:
    """With the credentials in `folder` if the server knows them, or else with new ones for `join_token`.

    The old credentials are shown when it joins, so that a revoked host gets its name and labels back.
    """
    path = folder / "credentials.json"
    try:
        if path.exists():
            credentials = Credentials.model_validate_json(path.read_bytes())
            server.token = credentials.token
            try:
                return credentials, server.register(catalogue, seconds)
            except ServerRefused as refusal:
                if refusal.status != 401:
                    raise
        if not join_token:
            raise BadInput.at(
                "--token", "This host is not in the pool, or no longer. Copy the line that the Devices page shows."
            )
        credentials = server.join(join_token, socket.gethostname(), seconds)
        files.write_text(path, credentials.model_dump_json())
        (folder / "spool.sqlite3").unlink(missing_ok=True)  # its attempts belong to another identity
        server.token = credentials.token
        return credentials, server.register(catalogue, seconds)
    except ServerRefused as refusal:
        raise BadInput.at("--join", f"The server at {server.url} refused this host. {refusal}") from None


def require_standing(server: ServerClient) -> None:
    try:
        server.check_standing()
    except ServerUnreachable:
        return
    except ServerRefused as refusal:
        if not server.was_turned_away:
            return
        why = "An operator has revoked or removed this host." if refusal.status == 401 else str(refusal)
        raise BadInput.at("", f"{why} Its runs here have been ended.") from None


def redis_url(server: ServerClient, credentials: Credentials, welcome: RegistrationAnswer, folder: Path) -> str:
    certificate = None
    if welcome.redis_certificate:
        files.write_text(certificate := folder / "redis-certificate.pem", welcome.redis_certificate)
    host = welcome.redis_host or urlsplit(server.url).hostname or ""
    return addresses.redis_url(host, welcome.redis_port, credentials.host, credentials.redis_password, certificate)

"""Joins a pool with a one-time token, and registers with the stored credentials at each later start."""

import socket
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit

from triga.core import addresses, files
from triga.core.errors import BadInput
from triga.core.protocol import Credentials, HostCatalogue, RegistrationAnswer
from triga.workers.daemon.connection.server_client import ServerClient, ServerRefused, ServerUnreachable
from triga.workers.daemon.connection.spool import SPOOL_FILE


def register(
    server: ServerClient, folder: Path, join_token: str, catalogue: HostCatalogue, seconds: float
) -> tuple[Credentials, RegistrationAnswer]:
    """Uses the credentials in `folder` if the server accepts them, or else exchanges `join_token` for new ones.

    The request to join carries the old token, so that a revoked host gets its name and labels back.
    """
    path = folder / "credentials.json"
    try:
        if path.exists():
            credentials = Credentials.model_validate_json(path.read_bytes())
            server.token = credentials.token
            try:
                return credentials, server.register(catalogue, seconds)
            except ServerRefused as refusal:
                if refusal.status != HTTPStatus.UNAUTHORIZED:
                    raise
        if not join_token:
            raise BadInput.at(
                "--token", "This host is not in the pool, or no longer. Copy the line that the Devices page shows."
            )
        credentials = server.join(join_token, socket.gethostname(), seconds)
        files.write_text(path, credentials.model_dump_json())
        (folder / SPOOL_FILE).unlink(missing_ok=True)  # Its attempts belong to the old credentials.
        server.token = credentials.token
        return credentials, server.register(catalogue, seconds)
    except ServerRefused as refusal:
        raise BadInput.at("--join", f"The server at {server.url} refused this host. {refusal}") from None


def require_still_registered(server: ServerClient) -> None:
    """Raises BadInput if the server rejects this host. A server that cannot be reached is no error."""
    try:
        server.check_registration()
    except ServerUnreachable:
        return
    except ServerRefused as refusal:
        if not server.was_rejected:
            return
        is_revoked = refusal.status == HTTPStatus.UNAUTHORIZED
        reason = "An operator has revoked or removed this host." if is_revoked else str(refusal)
        raise BadInput.at("", f"{reason} Its runs here have been ended.") from None


def redis_url(server: ServerClient, credentials: Credentials, answer: RegistrationAnswer, folder: Path) -> str:
    """If Redis uses TLS, this writes its certificate into `folder`, and the URL names that file."""
    certificate = None
    if answer.redis_certificate:
        certificate = folder / "redis-certificate.pem"
        files.write_text(certificate, answer.redis_certificate)
    host = answer.redis_host or urlsplit(server.url).hostname or ""
    return addresses.redis_url(host, answer.redis_port, credentials.host, credentials.redis_password, certificate)

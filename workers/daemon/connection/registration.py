"""Joins a pool with a one-time token, registers at each later start, and derives addresses from the server's answer."""

import ipaddress
import socket
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from triga.core import addresses, files
from triga.core.errors import BadInput
from triga.core.protocol import Credentials, HostCatalogue, LinkSettings, RegistrationAnswer
from triga.workers.daemon.connection.server_client import ServerClient, ServerRefused, ServerUnreachable
from triga.workers.daemon.connection.spool import SPOOL_FILE
from triga.workers.daemon.resource_limits import ResourceLimits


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
            message = "This host is not in the pool, or no longer. Copy the line that the Devices page shows."
            raise BadInput.at("--token", message)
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
        if server.was_rejected:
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


def find_link_settings(host: str, server_url: str, answer: RegistrationAnswer, limits: ResourceLimits) -> LinkSettings:
    """Chooses where this host's roles listen for links, and how other hosts reach them. Each run adds its secret.

    By default a role listens on the address from which this host reaches the server.
    """
    server = urlsplit(server_url).hostname or ""
    bind = address = _local_address_towards(server)
    if ipaddress.ip_address(bind).is_loopback:  # Other hosts find this machine wherever they find the server.
        bind, address = answer.listens_on, ""
    if limits.link_address:
        address = limits.link_address
        own_addresses = {entry.address for entries in psutil.net_if_addrs().values() for entry in entries}
        if address in own_addresses:
            bind = address
    ports = list(limits.link_ports)
    return LinkSettings(secret="", host=host, bind=bind, address=address, ports=ports, server_address=server)


def _local_address_towards(server: str) -> str:
    family, kind, _, _, target = socket.getaddrinfo(server, 9, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as udp:
        udp.connect(target)  # This only picks a route, and sends nothing.
        return str(udp.getsockname()[0])

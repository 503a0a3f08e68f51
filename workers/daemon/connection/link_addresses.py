"""Chooses the address on which this host's roles listen for links, and the one by which other hosts reach them."""

import ipaddress
import socket
from urllib.parse import urlsplit

import psutil

from triga.core.protocol import LinkSettings, RegistrationAnswer
from triga.workers.daemon.resource_limits import ResourceLimits


def find_link_settings(host: str, server_url: str, answer: RegistrationAnswer, limits: ResourceLimits) -> LinkSettings:
    """By default a role listens on the address from which this host reaches the server. Each run adds its secret."""
    server = urlsplit(server_url).hostname or ""
    bind = address = _local_address_towards(server)
    if ipaddress.ip_address(bind).is_loopback:  # Other hosts find this machine wherever they find the server.
        bind, address = answer.listens_on, ""
    if limits.link_address:
        address = limits.link_address
        own_addresses = {entry.address for entries in psutil.net_if_addrs().values() for entry in entries}
        if address in own_addresses:
            bind = address
    return LinkSettings(
        secret="", host=host, bind=bind, address=address, ports=list(limits.link_ports), server_address=server
    )


def _local_address_towards(server: str) -> str:
    family, kind, _, _, target = socket.getaddrinfo(server, 9, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as udp:
        udp.connect(target)  # This only picks a route, and sends nothing.
        return str(udp.getsockname()[0])

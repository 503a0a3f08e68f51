"""Where this host's roles listen for links, and how other hosts reach them."""

import ipaddress
import socket
from urllib.parse import urlsplit

import psutil

from triga.core.protocol import LinkSettings, RegistrationAnswer
from triga.workers.daemon.resource_limits import ResourceLimits


def wiring_of(host: str, server_url: str, welcome: RegistrationAnswer, lending: ResourceLimits) -> LinkSettings:
    """With no secret yet. By default a role listens on the address from which this host reaches the server."""
    server = urlsplit(server_url).hostname or ""
    family, kind, _, _, target = socket.getaddrinfo(server, 9, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(target)  # this only picks a route, and sends nothing
        bind = address = probe.getsockname()[0]
    if ipaddress.ip_address(bind).is_loopback:  # others find this machine wherever they find the server
        bind, address = welcome.listens_on, ""
    if lending.link_address:
        address = lending.link_address
        if any(address == each.address for addresses in psutil.net_if_addrs().values() for each in addresses):
            bind = address
    return LinkSettings(
        secret="", host=host, bind=bind, address=address, ports=list(lending.link_ports), server_address=server
    )

"""Decides which addresses a webhook may reach without an operator's permission."""

import socket
from collections.abc import Iterator
from ipaddress import IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

import psutil

# Python calls these global, or did in a version that Triga supports.
_NOT_PUBLIC = [
    ip_network("192.0.0.0/24"),  # protocol assignments, among them a cloud's services
    ip_network("192.88.99.0/24"),  # 6to4 relays
    ip_network("168.63.129.16/32"),  # Azure's agent on each machine
    ip_network("fec0::/10"),  # site-local
]


def is_public(text: str) -> bool:
    """Takes an address from the resolver, which has already normalised spellings such as 0x7f.1."""
    address = ip_address(text.partition("%")[0])
    if isinstance(address, IPv6Address):
        embedded = address.ipv4_mapped or address.sixtofour
        if embedded:
            return is_public(str(embedded))
    if not address.is_global or address.is_multicast or address.is_reserved:
        return False
    return not any(address in network for network in (*_NOT_PUBLIC, *_own_networks()))


def _own_networks() -> Iterator[IPv4Network | IPv6Network]:
    """Yields this machine's networks. They may be global, as at many universities and with nearly all IPv6."""
    for interface in psutil.net_if_addrs().values():
        for entry in interface:
            if entry.family not in (socket.AF_INET, socket.AF_INET6):
                continue
            address = ip_address(entry.address.partition("%")[0])
            bits = int(ip_address(entry.netmask)).bit_count() if entry.netmask else address.max_prefixlen
            # DHCPv6 gives a /128, though the neighbours share its /64.
            yield ip_network((address, min(bits, 64)), strict=False)

"""Formats the addresses at which the server and its workers reach each other."""

from pathlib import Path
from urllib.parse import quote, urlencode


def url_host(host: str) -> str:
    """Puts an IPv6 address in brackets, as a URL needs."""
    return f"[{host}]" if ":" in host else host


def redis_url(host: str, port: int, user: str, password: str, certificate: Path | None) -> str:
    """Returns a URL that redis-py and Celery both read. With a certificate, only it is trusted, under any name."""
    location = f"{user}:{quote(password, safe='')}@{url_host(host)}:{port}/0"
    if not certificate:
        return f"redis://{location}"
    tls_options = {"ssl_ca_certs": certificate, "ssl_cert_reqs": "required", "ssl_check_hostname": "false"}
    return f"rediss://{location}?{urlencode(tls_options, quote_via=quote)}"

"""How the server and its workers write each other's addresses."""

from pathlib import Path
from urllib.parse import quote, urlencode


def url_host(host: str) -> str:
    """A host as a URL writes it."""
    return f"[{host}]" if ":" in host else host


def redis_url(host: str, port: int, user: str, password: str, certificate: Path | None) -> str:
    """As redis-py and Celery both read it. Only the holder of that one certificate is trusted, under any name."""
    place = f"{user}:{quote(password, safe='')}@{url_host(host)}:{port}/0"
    if not certificate:
        return f"redis://{place}"
    trust = {"ssl_ca_certs": certificate, "ssl_cert_reqs": "required", "ssl_check_hostname": "false"}
    return f"rediss://{place}?{urlencode(trust, quote_via=quote)}"

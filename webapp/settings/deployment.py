"""Where this installation keeps things, and how it is reached."""

from typing import Any
from urllib.parse import urlsplit

import dj_database_url

from triga.core.addresses import url_host
from triga.core.errors import BadInput
from triga.webapp.common.installation import Installation

INSTALLATION = Installation.from_environment()

SECRET_KEY = INSTALLATION.secret("secret-key")
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]"]
# Cookies ignore ports, so two servers on one machine would otherwise sign each other's users out.
SESSION_COOKIE_NAME = f"triga_session_{urlsplit(INSTALLATION.browser_url).port or 443}"

if INSTALLATION.public_url:
    ALLOWED_HOSTS += [url_host(urlsplit(url).hostname or "") for url in (INSTALLATION.public_url, INSTALLATION.url)]
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True
    # uvicorn takes the scheme from a trusted proxy. The programs beside the server do not pass through that.
    SECURE_SSL_REDIRECT = True
    SECURE_SSL_HOST = urlsplit(INSTALLATION.public_url).netloc
    SECURE_REDIRECT_EXEMPT = [r"^api/v1/(?!docs)", r"^healthz$", r"^metrics$"]
elif not INSTALLATION.on_loopback_only:  # the machine's names cannot be known, and no link leaves the response
    ALLOWED_HOSTS = ["*"]


def _postgresql(url: str) -> dict[str, Any]:
    try:
        database: dict[str, Any] = dict(
            dj_database_url.parse(url, "triga.webapp.common.postgresql", conn_health_checks=True)
        )
    except ValueError:
        raise BadInput.at(
            "DATABASE_URL", "It cannot be read. Percent-encode the password's special characters."
        ) from None
    if not database["NAME"]:
        raise BadInput.at("DATABASE_URL", "It must end with the database's name, such as /triga.")
    # After an outage the pool gives up soon, and starts afresh, rather than trying ever more rarely.
    pool = {"min_size": 1, "max_size": 20, "max_idle": 60, "timeout": 10, "reconnect_timeout": 2}
    return database | {"OPTIONS": {"connect_timeout": 5, **database.get("OPTIONS", {}), "pool": pool}}


_SQLITE: dict[str, Any] = {
    "ENGINE": "django.db.backends.sqlite3",
    "NAME": INSTALLATION.sqlite_file,
    "OPTIONS": {
        # Without IMMEDIATE, a transaction that reads and then writes fails at once when another has written.
        "transaction_mode": "IMMEDIATE",
        "timeout": 20,
        "init_command": "PRAGMA journal_mode=DELETE"
        if INSTALLATION.is_on_network_file_system()
        else "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA journal_size_limit=16777216",
    },
}
DATABASES = {"default": _postgresql(INSTALLATION.database_url) if INSTALLATION.database_url else _SQLITE}

# The core layer drops bursts in silence, and closes idle sockets.
CHANNEL_LAYERS = {
    "default": {
        "BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer",
        "CONFIG": {"hosts": [INSTALLATION.redis_url]},
    }
}

MEDIA_ROOT = INSTALLATION.folder("artifacts")
STORAGES: dict[str, Any] = {
    "default": {"BACKEND": "django.core.files.storage.FileSystemStorage"},
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
}
if INSTALLATION.artifacts_url:
    _place = urlsplit(INSTALLATION.artifacts_url)
    STORAGES["default"] = {
        "BACKEND": "storages.backends.s3.S3Storage",
        # With no largest size, a file that is being read would be held whole in memory.
        "OPTIONS": {"bucket_name": _place.netloc, "location": _place.path.strip("/"), "max_memory_size": 16 * 2**20},
    }

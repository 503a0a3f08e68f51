"""Where this installation keeps things, and how it is reached."""

from typing import Any

from triga.webapp.installation import Installation

INSTALLATION = Installation.from_environment()

SECRET_KEY = INSTALLATION.secret("secret-key")
# Off loopback the machine's names cannot be known, and no link that the server makes leaves the response.
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]"] if INSTALLATION.on_loopback_only else ["*"]

_SQLITE: dict[str, Any] = {
    "ENGINE": "django.db.backends.sqlite3",
    "NAME": INSTALLATION.folder("database") / "triga.sqlite3",
    "OPTIONS": {
        # Without IMMEDIATE, a transaction that reads and then writes fails at once when another has written.
        "transaction_mode": "IMMEDIATE",
        "timeout": 20,
        "init_command": "PRAGMA journal_mode=DELETE"
        if INSTALLATION.is_on_network_file_system()
        else "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA journal_size_limit=16777216",
    },
}
DATABASES = {"default": _SQLITE}

# The core layer drops bursts in silence, and closes idle sockets.
CHANNEL_LAYERS = {
    "default": {
        "BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer",
        "CONFIG": {"hosts": [INSTALLATION.redis_url]},
    }
}

MEDIA_ROOT = INSTALLATION.folder("artifacts")

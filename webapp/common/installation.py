"""The data folder, and the settings that the server's processes share through the environment."""

import contextlib
import os
import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import platformdirs
import psutil
from filelock import FileLock

from triga.core import addresses, files
from triga.core.addresses import url_host
from triga.core.errors import BadInput, shorten
from triga.webapp.common import certificates

DEFAULT_PORT = 8400
REDIS_PORT_OFFSET = 10_000
LOOPBACK = "127.0.0.1"
_LOOPBACKS = (LOOPBACK, "localhost", "::1")
_Number = TypeVar("_Number", int, float)
_NETWORK_FILE_SYSTEMS = (
    "nfs",
    "cifs",
    "smb",
    "lustre",
    "gpfs",
    "beegfs",
    "ceph",
    "afs",
    "fuse.sshfs",
    "fuse.glusterfs",
    "9p",
)


def default_data_dir() -> Path:
    return Path(os.environ.get("TRIGA_DATA_DIR") or platformdirs.user_data_dir("triga"))


def _local_address(listener: str) -> str:
    """Returns the address at which processes on this machine reach a service that listens on `listener`."""
    return {"0.0.0.0": LOOPBACK, "::": "::1"}.get(listener, listener)


def _number_variable(variable: str, parse: Callable[[str], _Number], least: float, most: float) -> _Number | None:
    text = os.environ.get(variable)
    if not text:
        return None
    with contextlib.suppress(ValueError):
        value = parse(text)
        if least <= value <= most:
            return value
    raise BadInput.at(variable, f"Must be a number from {least:,} to {most:,}. It is {shorten(text)}.")


def _text_variable(variable: str, pattern: str, example: str) -> str:
    """An error does not show the value, since it may hold a password."""
    text = os.environ.get(variable, "").strip()
    if text and not re.fullmatch(pattern, text, re.ASCII):
        raise BadInput.at(variable, f"Must be like {example}.")
    return text


@dataclass(frozen=True)
class Installation:
    data_dir: Path
    listen: str = LOOPBACK
    port: int = DEFAULT_PORT
    redis_port: int = DEFAULT_PORT + REDIS_PORT_OFFSET
    redis_listen: str | None = None  # None means the same as `listen`.
    redis_host: str | None = None  # Where the services find Redis, if it is not on their own machine.
    web_host: str | None = None  # Where they find the web server.
    web_processes: int = 1
    public_url: str = ""  # The URL of a proxy that terminates TLS.
    trusted_proxies: str = "127.0.0.1,::1"
    database_url: str = field(default="", repr=False)
    artifacts_url: str = ""
    keep_checkpoints_days: float | None = None

    @classmethod
    def from_environment(cls) -> "Installation":
        given: dict[str, Any] = {
            "listen": os.environ.get("TRIGA_LISTEN"),
            "port": _number_variable("TRIGA_PORT", int, 1, 65535),
            "redis_port": _number_variable("TRIGA_REDIS_PORT", int, 1, 65535),
            "redis_listen": os.environ.get("TRIGA_REDIS_LISTEN"),
            "redis_host": os.environ.get("TRIGA_REDIS_HOST"),
            "web_host": os.environ.get("TRIGA_WEB_HOST"),
            "web_processes": _number_variable("TRIGA_WEB_PROCESSES", int, 1, 64),
            "public_url": _text_variable(
                "TRIGA_PUBLIC_URL", r"https://[\w.-]+(:\d{1,5})?/?", "https://triga.example.org, with no path"
            )
            .rstrip("/")
            .lower()
            .removesuffix(":443"),
            "trusted_proxies": os.environ.get("TRIGA_TRUSTED_PROXIES"),
            "database_url": _text_variable(
                "DATABASE_URL", r"postgres(ql)?://.+", "postgresql://user:password@host/triga"
            ),
            "artifacts_url": _text_variable("TRIGA_ARTIFACTS_URL", r"s3://[\w.-]+(/[\w./-]*)?", "s3://bucket/folder"),
            "keep_checkpoints_days": _number_variable("TRIGA_KEEP_CHECKPOINTS_DAYS", float, 0.001, 36_500),
        }
        return cls(default_data_dir().absolute(), **{name: value for name, value in given.items() if value})

    def export(self) -> None:
        """Sets the environment variables that Django in this process, and child processes, read."""
        os.environ.update(
            DJANGO_SETTINGS_MODULE="triga.webapp.settings",
            TRIGA_DATA_DIR=str(self.data_dir),
            TRIGA_LISTEN=self.listen,
            TRIGA_PORT=str(self.port),
            TRIGA_REDIS_PORT=str(self.redis_port),
        )

    @property
    def on_every_interface(self) -> bool:
        return self.listen in ("0.0.0.0", "::")

    @property
    def on_loopback_only(self) -> bool:
        return self.listen in _LOOPBACKS

    @property
    def redis_address(self) -> str:
        """The address on which Redis listens."""
        return self.redis_listen or self.listen

    @property
    def accepts_remote_workers(self) -> bool:
        return self.redis_address not in _LOOPBACKS and (bool(self.public_url) or not self.on_loopback_only)

    @property
    def url(self) -> str:
        """The URL that the server's own services use. They do not pass through a proxy."""
        return f"http://{url_host(self.web_host or _local_address(self.listen))}:{self.port}"

    @property
    def browser_url(self) -> str:
        return self.public_url or f"http://{url_host(_local_address(self.listen))}:{self.port}"

    @property
    def redis_url(self) -> str:
        host = self.redis_host or _local_address(self.redis_address)
        return addresses.redis_url(host, self.redis_port, "", self.secret("redis-password"), self.redis_certificate)

    @property
    def redis_certificate(self) -> Path | None:
        """A server behind TLS gives Redis a certificate too."""
        if not self.public_url:
            return None
        key = self.redis_key
        return self.secret_file("redis-certificate", lambda: certificates.self_signed(key.read_bytes()))

    @property
    def redis_key(self) -> Path:
        return self.secret_file("redis-key", certificates.new_key)

    @property
    def local_join_token(self) -> str:
        """The reusable token with which workers on the server's machine join."""
        given = _text_variable("TRIGA_LOCAL_JOIN_TOKEN", r"[!-~]{32,200}", "what `openssl rand -hex 32` prints")
        return given or self.secret("local-join-token")

    @property
    def sqlite_file(self) -> Path:
        return self.folder("database") / "triga.sqlite3"

    def folder(self, name: str = "") -> Path:
        """Creates and returns a folder in the data folder. Only its owner can enter it."""
        self.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.data_dir / name).mkdir(mode=0o700, exist_ok=True)
        return self.data_dir / name

    def secret(self, name: str) -> str:
        return self.secret_file(name, lambda: secrets.token_hex(32)).read_text().strip()

    def secret_file(self, name: str, generate: Callable[[], str]) -> Path:
        """The file is generated the first time that any process asks for it."""
        path = self.folder("secrets") / name
        if not path.exists():
            with FileLock(path.parent / ".lock", mode=0o600):
                if not path.exists():
                    files.write_text(path, generate())
        return path

    def is_on_network_file_system(self) -> bool:
        """SQLite's write-ahead log does not work on one."""
        here = self.data_dir.resolve()
        mounts = [mount for mount in psutil.disk_partitions(all=True) if here.is_relative_to(mount.mountpoint)]
        nearest = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
        return nearest is not None and nearest.fstype.startswith(_NETWORK_FILE_SYSTEMS)

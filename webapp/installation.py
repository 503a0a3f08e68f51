"""The data folder, and the settings that the server's processes share through the environment."""

import os
import secrets
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import platformdirs
import psutil
from filelock import FileLock

from triga.workers import files

DEFAULT_PORT = 8400
REDIS_PORT_OFFSET = 10_000
LOOPBACK = "127.0.0.1"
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


def bracketed(host: str) -> str:
    """A host as a URL writes it."""
    return f"[{host}]" if ":" in host else host


@dataclass(frozen=True)
class Installation:
    data_dir: Path
    listen: str = LOOPBACK
    port: int = DEFAULT_PORT
    redis_port: int = DEFAULT_PORT + REDIS_PORT_OFFSET
    redis_host: str | None = None  # where Redis is on another machine than the web server

    @classmethod
    def from_environment(cls) -> "Installation":
        return cls(
            data_dir=default_data_dir().absolute(),
            listen=os.environ.get("TRIGA_LISTEN", cls.listen),
            port=int(os.environ.get("TRIGA_PORT", cls.port)),
            redis_port=int(os.environ.get("TRIGA_REDIS_PORT", cls.redis_port)),
            redis_host=os.environ.get("TRIGA_REDIS_HOST"),
        )

    def export(self) -> None:
        """For Django in this process, and for child processes."""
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
        return self.listen in (LOOPBACK, "localhost", "::1")

    @property
    def local_address(self) -> str:
        """How processes on this machine reach the server."""
        return {"0.0.0.0": LOOPBACK, "::": "::1"}.get(self.listen, self.listen)

    @property
    def url(self) -> str:
        return f"http://{bracketed(self.local_address)}:{self.port}"

    @property
    def redis_url(self) -> str:
        host = bracketed(self.redis_host or self.local_address)
        return f"redis://:{quote(self.secret('redis-password'), safe='')}@{host}:{self.redis_port}/0"

    def folder(self, name: str = "") -> Path:
        """A folder that only its owner can enter."""
        self.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.data_dir / name).mkdir(mode=0o700, exist_ok=True)
        return self.data_dir / name

    def secret(self, name: str) -> str:
        """Generated the first time that any process asks for it."""
        path = self.folder("secrets") / name
        if not path.exists():
            with FileLock(path.parent / ".lock", mode=0o600):
                if not path.exists():
                    files.write_text(path, secrets.token_hex(32))
        return path.read_text().strip()

    def is_on_network_file_system(self) -> bool:
        """SQLite's write-ahead log does not work on one."""
        here = self.data_dir.resolve()
        mounts = [mount for mount in psutil.disk_partitions(all=True) if here.is_relative_to(mount.mountpoint)]
        nearest = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
        return nearest is not None and nearest.fstype.startswith(_NETWORK_FILE_SYSTEMS)

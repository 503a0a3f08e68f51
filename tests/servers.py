"""What an administrator runs beside Triga: PostgreSQL, nginx and S3 storage. Each is real, and from conda-forge."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil
import psycopg

from tests import harness
from triga.workers.host import conda

_AS_ROOT = os.getuid() == 0


class PostgreSQL:
    """It refuses to run as root, so for root it is installed where nobody can run it, and run as nobody."""

    def __init__(self, durable=False):
        prefix = conda.install(
            "/var/cache/triga/postgresql" if _AS_ROOT else "postgresql", ["postgresql"], "PostgreSQL"
        )
        self.programs, self.port, self.password = prefix / "bin", harness.free_port(), secrets.token_hex(8)
        self._folder = Path(tempfile.mkdtemp(prefix="triga-postgresql-"))
        self._as = {"user": "nobody" if _AS_ROOT else None, "cwd": self._folder}
        self._settings = ["-c", f"fsync={'on' if durable else 'off'}", "-c", "unix_socket_directories="]
        (self._folder / "password").write_text(self.password)
        if _AS_ROOT:
            shutil.chown(self._folder, "nobody")
        options = ["--username=triga", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-sync"]
        subprocess.run([self.programs / "initdb", *options, "data"], check=True, stdout=subprocess.DEVNULL, **self._as)
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self._folder)

    def url(self, name="postgres"):
        return f"postgresql://triga:{self.password}@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {(name := f'triga_{secrets.token_hex(4)}')}")
        return self.url(name)

    def start(self):
        with (log := self._folder / "log").open("a") as output:
            command = [self.programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port)]
            self.process = psutil.Popen([*command, *self._settings], stderr=output, **self._as)
        ask = [
            self.programs / "pg_isready",
            "-q",
            "-h",
            "127.0.0.1",
            "-p",
            str(self.port),
            "-U",
            "triga",
            "-d",
            "postgres",
        ]
        harness.wait_for(lambda: subprocess.run(ask).returncode == 0, what=log.read_text)

    def stop(self):
        """As in a crash: it writes nothing more, and recovers from its log."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait(30)

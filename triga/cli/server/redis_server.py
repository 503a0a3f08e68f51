"""Finds and configures a Redis server: the system's if it is new enough, or else Valkey from conda-forge."""

import hashlib
import re
import shutil
import subprocess

from triga.core import conda, files
from triga.core.errors import BadInput
from triga.webapp.common.installation import Installation

_MIN_VERSION = 7  # It is the first with the ACL selectors that restrict each host to its own keys.


def find() -> str:
    """Returns the server's program. Raises conda.InstallFailed if there is none, and none can be installed."""
    for program in filter(None, map(shutil.which, ("valkey-server", "redis-server"))):
        version = re.search(r"v=(\d+)", subprocess.run([program, "--version"], capture_output=True, text=True).stdout)
        if version and int(version[1]) >= _MIN_VERSION:
            return program
    return str(conda.install("valkey", ["valkey-server >=8"], "a Redis server (Valkey)") / "bin/valkey-server")


def advice(failure: conda.InstallFailed) -> str:
    return (
        f"There is no Redis {_MIN_VERSION} or newer on PATH and it could not be installed from conda-forge "
        f"({failure}), so install redis-server or set TRIGA_CONDA_CHANNEL to a mirror."
    )


def command(installation: Installation) -> list[str]:
    """The password goes in a file, since anyone can read a command line."""
    try:
        program = find()
    except conda.InstallFailed as failure:
        raise BadInput.at("", advice(failure)) from None
    password = hashlib.sha256(installation.secret("redis-password").encode()).hexdigest()
    folder = installation.folder("redis")
    files.write_text(folder / "redis.conf", f"user default on #{password} ~* &* +@all\n")
    address = ["--bind", installation.redis_address]
    if certificate := installation.redis_certificate:
        address += ["--port", "0", "--tls-port", str(installation.redis_port), "--tls-auth-clients", "no"]
        address += ["--tls-cert-file", str(certificate), "--tls-key-file", str(installation.redis_key)]
    else:
        address += ["--port", str(installation.redis_port)]
    # Nothing is saved: the database is the source of truth, and the pool recovers from an empty Redis.
    storage = ["--save", "", "--dir", str(folder), "--logfile", "redis.log", "--loglevel", "warning"]
    return [program, str(folder / "redis.conf"), *address, *storage]

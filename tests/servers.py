"""Runs the servers that are deployed beside Triga: PostgreSQL, nginx and S3 storage. Each comes from conda-forge."""

import contextlib
import json
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil
import psycopg
import trustme

from tests import harness
from triga.core import conda

_AS_ROOT = os.getuid() == 0


class PostgreSQL:
    """PostgreSQL refuses to run as root, so for root it is installed in a public folder and run as `nobody`."""

    def __init__(self, durable=False):
        prefix = conda.install(
            "/var/cache/triga/postgresql" if _AS_ROOT else "postgresql", ["postgresql"], "PostgreSQL"
        )
        self.programs, self.port, self.password = prefix / "bin", harness.free_port(), secrets.token_hex(8)
        self._folder = Path(tempfile.mkdtemp(prefix="triga-postgresql-"))
        self._process_options = {"user": "nobody" if _AS_ROOT else None, "cwd": self._folder}
        self._settings = ["-c", f"fsync={'on' if durable else 'off'}", "-c", "unix_socket_directories="]
        (self._folder / "password").write_text(self.password)
        if _AS_ROOT:
            shutil.chown(self._folder, "nobody")
        options = ["--username=triga", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-sync"]
        subprocess.run(
            [self.programs / "initdb", *options, "data"], check=True, stdout=subprocess.DEVNULL, **self._process_options
        )
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self._folder)

    def url(self, name="postgres"):
        return f"postgresql://triga:{self.password}@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        name = f"triga_{secrets.token_hex(4)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        log = self._folder / "log"
        address = ["-h", "127.0.0.1", "-p", str(self.port)]
        with log.open("a") as output:
            command = [self.programs / "postgres", "-D", "data", *address, *self._settings]
            self.process = psutil.Popen(command, stderr=output, **self._process_options)
        is_ready = [self.programs / "pg_isready", "-q", *address, "-U", "triga", "-d", "postgres"]
        harness.wait_for(lambda: subprocess.run(is_ready).returncode == 0, what=log.read_text)

    def stop(self):
        """Stops it as a crash would. It writes nothing more, and recovers from its log when it starts again."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait(30)


@contextlib.contextmanager
def _running(command, log, is_ready):
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output, cwd=log.parent) as process:
        try:
            harness.wait_for(is_ready, what=log.read_text)
            yield
        finally:
            process.kill()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def nginx(folder, port, upstream_port):
    """Serves deploy/nginx.conf at https://localhost:PORT, and yields the file of its certificate authority."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "authority.pem")
    issued = authority.issue_cert("localhost")
    issued.cert_chain_pems[0].write_to_path(folder / "certificate.pem")
    issued.private_key_pem.write_to_path(folder / "key.pem")
    site = (harness.ROOT / "deploy/nginx.conf").read_text()
    replacements = {"443": f"127.0.0.1:{port}", ":8400": f":{upstream_port}", "/etc/triga": str(folder)}
    site = re.sub("|".join(replacements), lambda match: replacements[match[0]], site)
    temporary_paths = "".join(
        f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "scgi", "uwsgi")
    )
    http = f"access_log off; {temporary_paths}\n{site}"
    config = f"daemon off; master_process off; pid {folder}/pid; events {{}} http {{ {http}}}"
    if _AS_ROOT:
        config = "user root;" + config
    (folder / "nginx.conf").write_text(config)
    program = conda.install("nginx", ["nginx"], "nginx") / "sbin/nginx"
    with _running(
        [program, "-e", "stderr", "-c", folder / "nginx.conf"], folder / "nginx.log", lambda: _is_listening(port)
    ):
        yield folder / "authority.pem"


@contextlib.contextmanager
def s3(folder):
    """Runs SeaweedFS with a bucket named `bucket`. Yields a client, and the environment variables that reach it."""
    import boto3

    key, secret = secrets.token_hex(8), secrets.token_hex(16)
    user = {"name": "triga", "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = harness.free_ports(len(names))
    command = [conda.install("seaweedfs", ["seaweedfs"], "SeaweedFS") / "bin/weed", "server", "-dir=.", "-s3"]
    command += ["-ip=127.0.0.1", "-s3.config=s3.json", "-s3.port.iceberg=0", "-master.telemetry=false"]
    command += ["-master.volumeSizeLimitMB=64", *(f"-{name}={port}" for name, port in zip(names, ports, strict=True))]
    endpoint = f"http://127.0.0.1:{ports[0]}"
    with _running(command, folder / "s3.log", lambda: _is_listening(ports[0])):
        client = boto3.client("s3", endpoint_url=endpoint, aws_access_key_id=key, aws_secret_access_key=secret)
        client.create_bucket(Bucket="bucket")
        yield client, {"AWS_ENDPOINT_URL": endpoint, "AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret}

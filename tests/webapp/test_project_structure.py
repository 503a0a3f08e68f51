"""Tests which libraries the server and the worker import, and that no migration is missing."""

import subprocess
import sys

import pytest
from django.core.management import call_command


@pytest.mark.parametrize(
    ("module", "banned"),
    [
        ("triga.webapp.asgi, triga.webapp.controller.loop", {"torch", "pyopencl", "gymnasium"}),
        ("triga.cli.server.worker", {"torch", "pyopencl", "django.db", "django.conf"}),
    ],
)
def test_the_server_and_the_worker_import_no_library_that_only_another_process_needs(module, banned):
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"], text=True)
    assert banned.isdisjoint(loaded.split())


def test_the_migrations_match_the_models(capsys):
    call_command("makemigrations", "--check", "--dry-run")
    assert "No changes" in capsys.readouterr().out

import re
import subprocess
import sys

import pytest
from django.core.management import call_command
from django.test import Client
from django.urls import URLResolver, get_resolver

from triga.webapp.accounts import services as accounts


def every_path(patterns=None, prefix="/"):
    for entry in get_resolver().url_patterns if patterns is None else patterns:
        if isinstance(entry, URLResolver):
            yield from every_path(entry.url_patterns, prefix + str(entry.pattern))
        else:
            yield re.sub(r"<[^>]+>", "1", prefix + str(entry.pattern))


def is_of_the_api(path):
    return path.startswith("/api/") and path != "/api/v1/docs"


def statuses(client, path, **headers):
    return {
        client.generic(method, path, headers=headers).status_code
        for method in ("GET", "POST", "PUT", "PATCH", "DELETE")
    }


def test_a_stranger_reaches_only_the_health_check_and_signing_in(client, attempt):
    paths = set(every_path())
    assert len(paths) > 30
    for path in paths - {"/healthz", "/sign-in/", "/welcome/1/", "/api/v1/"}:
        for headers in ({}, {"Authorization": "Bearer wrong"}):
            assert statuses(client, path, **headers) - {405} == ({401} if is_of_the_api(path) else {302}), path
    assert Client(enforce_csrf_checks=True).post("/api/v1/experiments").status_code == 401
    assert client.get("/runs/1/").url == "/sign-in/?next=/runs/1/"
    assert client.get("/healthz").json() == {"database": True, "redis": True}
    assert statuses(client, "/welcome/1/") == {410}


def test_users_and_hosts_tokens_do_not_open_each_others_routes(client, host, admin):
    user = {"Authorization": f"Bearer {accounts.create_token(admin)}"}
    for path in set(every_path()) - {"/api/v1/"}:
        if is_of_the_api(path):
            assert statuses(client, path, **(user if "/worker/" in path else host.headers)) - {405} == {401}, path
    assert "/api/v1/runs/{pk}/metrics" in client.get("/api/v1/openapi.json", headers=user).json()["paths"]


def test_a_session_changes_nothing_without_its_csrf_token(admin, attempt):
    client = Client(enforce_csrf_checks=True)
    client.force_login(admin)
    for path in (f"/runs/{attempt.run_id}/stop/", f"/api/v1/runs/{attempt.run_id}/stop"):
        assert client.post(path).status_code == 403


def test_the_welcome_link_works_once_and_keeps_earlier_tokens(client, admin):
    token, link = accounts.create_token(admin), f"/welcome/{accounts.welcome_token()}/"
    weak = client.post(link, {"username": "ada", "password1": "password", "password2": "password"})
    assert "too common" in weak.text
    chosen = {"username": "ada", "password1": "a long phrase", "password2": "a long phrase"}
    assert client.post(link, chosen, follow=True).redirect_chain[-1] == ("/launch/", 302)
    assert Client().get(link).status_code == 410
    assert accounts.welcome_token() is None
    assert accounts.user_for_token(token).username == "ada"


@pytest.mark.parametrize(
    ("module", "banned"),
    [
        ("triga.webapp.asgi, triga.webapp.controller.loop", {"torch", "pyopencl", "gymnasium"}),
        ("triga.cli.worker", {"torch", "pyopencl", "django.db", "django.conf"}),
    ],
)
def test_a_process_loads_only_its_own_side(module, banned):
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"], text=True)
    assert banned.isdisjoint(loaded.split())


def test_the_migrations_match_the_models(capsys):
    call_command("makemigrations", "--check", "--dry-run")
    assert "No changes" in capsys.readouterr().out

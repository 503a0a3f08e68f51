"""A thin client of the REST API."""

import os
from typing import Any

import httpx

from triga.workers.problems import BadInput, Problem

DEFAULT_URL = "http://127.0.0.1:8400"


class Unreachable(Exception):
    pass


class Client:
    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        """Each defaults to TRIGA_URL or TRIGA_TOKEN."""
        self.url = checked_url(url or os.environ.get("TRIGA_URL") or DEFAULT_URL, "TRIGA_URL")
        token = (token or os.environ.get("TRIGA_TOKEN", "")).strip()
        if not (token.isascii() and token.isprintable() and token):
            raise BadInput.at("TRIGA_TOKEN", "Set it to a token from `triga token create`.")
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1/", headers={"Authorization": f"Bearer {token}"}, timeout=90
        )

    def launch(self, spec: dict[str, Any]) -> dict[str, Any]:
        """The new experiment, with its runs."""
        return self._call("POST", "experiments", json=spec)

    def experiment(self, number: int) -> dict[str, Any]:
        return self._call("GET", f"experiments/{number}")

    def _call(self, method: str, route: str, **arguments: Any) -> dict[str, Any]:
        try:
            response = self._http.request(method, route, **arguments)
        except httpx.TransportError as error:
            raise Unreachable(
                f"No server answers at {self.url} ({error}). Start `triga up`, or set TRIGA_URL."
            ) from None
        if response.status_code == 401:
            raise BadInput.at(
                "TRIGA_TOKEN", f"{self.url} does not know this token. Make one there with `triga token create`."
            )
        if response.status_code == 422:
            raise BadInput(*(Problem(**problem) for problem in response.json()["problems"]))
        if response.is_server_error:
            raise Unreachable(f"{self.url} answered {response.status_code}.")
        if not (response.is_success and response.headers.get("content-type", "").startswith("application/json")):
            raise BadInput.at("", f"{response.url} answered {response.status_code}: {response.text[:200]}")
        return dict(response.json())


def checked_url(url: str, field: str) -> str:
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise BadInput.at(field, f"Must be a URL such as http://lab1:8400. It is {url!r}.")
    return url.rstrip("/")

"""A thin client of the REST API."""

import os
from collections.abc import Sequence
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

    def launch(
        self,
        spec: dict[str, Any],
        project: str = "",
        priority: int = 0,
        code: int | None = None,
        env_modules: Sequence[str] = (),
    ) -> dict[str, Any]:
        """The new experiment, with its runs."""
        options: dict[str, Any] = {
            "project": project,
            "priority": priority,
            "code": code,
            "env_module": list(env_modules),
        }
        given = {name: value for name, value in options.items() if value}
        return dict(self.call("POST", "experiments", json=spec, params=given))

    def plan(self, spec: dict[str, Any], project: str = "", measure: bool = False) -> dict[str, Any]:
        """Its placements, best first. `measure` sets the workers measuring, and does not wait for them."""
        return dict(self.call("POST", "plans", json=spec, params={"project": project, "measure": measure}))

    def send_code(self, packed: bytes, project: str = "") -> int:
        """The id of a zip file, for `launch`."""
        return int(self.call("POST", "code", content=packed, params={"project": project})["id"])

    def experiment(self, number: int) -> dict[str, Any]:
        return dict(self.call("GET", f"experiments/{number}"))

    def call(self, method: str, route: str, **arguments: Any) -> Any:
        """Any route under /api/v1/, with httpx's arguments."""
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
        is_json = response.headers.get("content-type", "").startswith("application/json")
        answer = response.json() if is_json and response.content else None
        if response.is_client_error and isinstance(answer, dict) and isinstance(answer.get("detail"), str):
            raise BadInput(*[Problem(**each) for each in answer.get("problems", ())] or [Problem("", answer["detail"])])
        if response.is_server_error:
            raise Unreachable(f"{self.url} answered {response.status_code}.")
        if not (response.is_success and (is_json or response.status_code == 204)):
            raise BadInput.at("", f"{response.url} answered {response.status_code}: {response.text[:200]}")
        return answer


def checked_url(url: str, field: str) -> str:
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise BadInput.at(field, f"Must be a URL such as http://lab1:8400. It is {url!r}.")
    return url.rstrip("/")

"""The worker's calls to the server over HTTP."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx

from triga.core import files, protocol
from triga.core.protocol import (
    Claim,
    Credentials,
    Endpoint,
    HostCatalogue,
    JoinRequest,
    Message,
    ProbeAnswer,
    RegistrationAnswer,
)


class ServerRefused(Exception):
    def __init__(self, response: httpx.Response) -> None:
        is_json = response.headers.get("content-type", "").startswith("application/json")
        super().__init__(response.json().get("detail") if is_json else f"It answered {response.status_code}.")
        self.status = response.status_code


class ServerUnreachable(Exception):
    pass


class ServerClient:
    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        self.token = ""
        self.was_turned_away = False  # at its last call
        self._client = httpx.Client(
            base_url=f"{self.url}/api/v1/worker/",
            headers={protocol.VERSION_HEADER: str(protocol.VERSION)},
            timeout=60,
            trust_env=False,
            verify=httpx.create_ssl_context(),  # which does heed SSL_CERT_FILE
        )

    def join(self, join_token: str, name: str, seconds: float) -> Credentials:
        request = JoinRequest(name=name, previous_token=self.token)
        response = self._call("POST", "join", request, _for(seconds), join_token)
        return Credentials.model_validate_json(response.content)

    def register(self, catalogue: HostCatalogue, seconds: float) -> RegistrationAnswer:
        return RegistrationAnswer.model_validate_json(self._call("PUT", "catalogue", catalogue, _for(seconds)).content)

    def claim(self, attempt: int) -> Claim:
        return Claim.model_validate_json(self._call("POST", f"attempts/{attempt}/claim", None, _for(0)).content)

    def answer_probe(self, probe: int, answer: ProbeAnswer) -> None:
        self._call("PUT", f"probes/{probe}", answer, _for(0))

    def check_standing(self) -> None:
        self._call("GET", "standing", None, _for(0))

    def report(self, route: str, answer: Message | Path) -> None:
        self._call("PUT", route, answer, _for(60))

    def find_lead(self, attempt: int, keep_trying: Callable[[], bool]) -> Endpoint:
        return Endpoint.model_validate_json(self._call("GET", f"attempts/{attempt}/lead", None, keep_trying).content)

    def await_stored(self, attempt: int, sequence: int, keep_trying: Callable[[], bool]) -> None:
        self._call("GET", f"attempts/{attempt}/stored/{sequence}", None, keep_trying)

    def download(self, route: str, path: Path, keep_trying: Callable[[], bool]) -> None:
        self._call("GET", route, path, keep_trying)

    def upload(self, attempt: int, path: Path, step: int, keep_trying: Callable[[], bool]) -> None:
        self._call("PUT", f"attempts/{attempt}/artifacts/{path.name}?step={step}", path, keep_trying)

    def _call(
        self, method: str, route: str, body: Message | Path | None, keep_trying: Callable[[], bool], token: str = ""
    ) -> httpx.Response:
        headers = {"Authorization": f"Bearer {token or self.token}"}
        delay = 0.05
        while True:
            try:
                response = self._send(method, route, body, headers)
                self.was_turned_away = response.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.UPGRADE_REQUIRED)
                if response.is_success and response.status_code != httpx.codes.ACCEPTED:  # that is "not yet"
                    return response
                if 300 <= response.status_code < 500:
                    raise ServerRefused(response)
                problem = f"it answered {response.status_code}"
            except httpx.TransportError as error:
                problem = str(error) or type(error).__name__
            if not keep_trying():
                raise ServerUnreachable(f"The server at {self.url} cannot be reached: {problem}.")
            time.sleep(delay)
            delay = min(2.0, delay * 1.2)

    def _send(self, method: str, route: str, body: Message | Path | None, headers: dict[str, Any]) -> httpx.Response:
        """A file is the body that is sent, or with GET the one that is received."""
        if isinstance(body, Path) and method == "GET":
            with self._client.stream(method, route, headers=headers) as response:
                if response.is_success:
                    with files.atomic_write(body) as temporary, temporary.open("wb") as copy:
                        copy.writelines(response.iter_bytes())
                else:
                    response.read()
                return response
        if isinstance(body, Path):
            with body.open("rb") as file:
                return self._client.request(method, route, content=file, headers=headers)
        headers["Content-Type"] = "application/json"
        return self._client.request(method, route, content=body.model_dump_json() if body else None, headers=headers)


def _for(seconds: float) -> Callable[[], bool]:
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() < deadline

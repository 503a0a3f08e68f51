"""The worker's HTTP client for the server's worker API."""

import time
from collections.abc import Callable
from pathlib import Path

import httpx

from triga.core import files, protocol

KeepTrying = Callable[[], bool]  # A request that has failed is repeated for as long as this returns True.
_Body = protocol.Message | Path | None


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
        self.was_rejected = False  # The last response rejected this host's token or its protocol version.
        self._client = httpx.Client(
            base_url=f"{self.url}/api/v1/worker/",
            headers={protocol.VERSION_HEADER: str(protocol.VERSION)},
            timeout=60,
            trust_env=False,
            verify=httpx.create_ssl_context(),  # This still heeds SSL_CERT_FILE.
        )

    def join(self, join_token: str, name: str, seconds: float) -> protocol.Credentials:
        request = protocol.JoinRequest(name=name, previous_token=self.token)
        response = self._call("POST", "join", request, _try_for(seconds), join_token)
        return protocol.Credentials.model_validate_json(response.content)

    def register(self, catalogue: protocol.HostCatalogue, seconds: float) -> protocol.RegistrationAnswer:
        response = self._call("PUT", "catalogue", catalogue, _try_for(seconds))
        return protocol.RegistrationAnswer.model_validate_json(response.content)

    def check_registration(self) -> None:
        self._call("GET", "membership", None, try_once)

    def claim(self, attempt_id: int) -> protocol.Claim:
        response = self._call("POST", f"attempts/{attempt_id}/claim", None, try_once)
        return protocol.Claim.model_validate_json(response.content)

    def answer_probe(self, probe_id: int, answer: protocol.ProbeAnswer) -> None:
        self._call("PUT", f"probes/{probe_id}", answer, try_once)

    def report(self, route: str, answer: protocol.Message | Path) -> None:
        self._call("PUT", route, answer, _try_for(60))

    def find_coordinator(self, attempt_id: int, keep_trying: KeepTrying) -> protocol.Endpoint:
        response = self._call("GET", f"attempts/{attempt_id}/coordinator", None, keep_trying)
        return protocol.Endpoint.model_validate_json(response.content)

    def wait_until_stored(self, attempt_id: int, sequence: int, keep_trying: KeepTrying) -> None:
        self._call("GET", f"attempts/{attempt_id}/stored/{sequence}", None, keep_trying)

    def download(self, route: str, path: Path, keep_trying: KeepTrying) -> None:
        self._call("GET", route, path, keep_trying)

    def upload(self, attempt_id: int, path: Path, step: int, keep_trying: KeepTrying) -> None:
        self._call("PUT", f"attempts/{attempt_id}/artifacts/{path.name}?step={step}", path, keep_trying)

    def _call(self, method: str, route: str, body: _Body, keep_trying: KeepTrying, token: str = "") -> httpx.Response:
        headers = {"Authorization": f"Bearer {token or self.token}"}
        delay = 0.05
        while True:
            try:
                response = self._send(method, route, body, headers)
                self.was_rejected = response.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.UPGRADE_REQUIRED)
                if response.is_success and response.status_code != httpx.codes.ACCEPTED:  # ACCEPTED means "not yet".
                    return response
                if 300 <= response.status_code < 500:
                    raise ServerRefused(response)
                failure = f"it answered {response.status_code}"
            except httpx.TransportError as error:
                failure = str(error) or type(error).__name__
            if not keep_trying():
                raise ServerUnreachable(f"The server at {self.url} cannot be reached: {failure}.")
            time.sleep(delay)
            delay = min(2.0, delay * 1.2)

    def _send(self, method: str, route: str, body: _Body, headers: dict[str, str]) -> httpx.Response:
        """A path is the file to upload, or with GET the file to download into."""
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


def try_once() -> bool:
    return False


def _try_for(seconds: float) -> KeepTrying:
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() < deadline

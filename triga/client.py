"""A thin client of the REST API."""

import io
import os
import time
from collections.abc import Iterator, Sequence
from email.message import Message
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import httpx

from triga.core.errors import BadInput, Problem
from triga.core.errors import Unreachable as Unreachable
from triga.interop import log_folders
from triga.logged_run import LoggedRun

if TYPE_CHECKING:
    import pandas

DEFAULT_URL = "http://127.0.0.1:8400"
ENDED_STATUSES = ("finished", "stopped", "failed", "lost")
_POLL_SECONDS, _PATIENCE_SECONDS = 0.5, 120.0
_PAGE = 500


class Client:
    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        """Each defaults to TRIGA_URL or TRIGA_TOKEN."""
        self.url = validate_url(url or os.environ.get("TRIGA_URL") or DEFAULT_URL, "TRIGA_URL")
        token = (token or os.environ.get("TRIGA_TOKEN", "")).strip()
        if not (token.isascii() and token.isprintable() and token):
            raise BadInput.at("TRIGA_TOKEN", "Set it to a token from `triga token create`.")
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1/", headers={"Authorization": f"Bearer {token}"}, timeout=90
        )

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def launch(
        self,
        spec: dict[str, Any],
        project: str = "",
        priority: int = 0,
        code: int | None = None,
        env_modules: Sequence[str] = (),
    ) -> dict[str, Any]:
        """The new experiment, with its runs."""
        return self._launch("experiments", spec, project, priority, code, env_modules)

    def launch_study(
        self,
        kind: Literal["sweep", "pipeline"],
        document: dict[str, Any],
        project: str = "",
        priority: int = 0,
        code: int | None = None,
        env_modules: Sequence[str] = (),
    ) -> dict[str, Any]:
        return self._launch(f"{kind}s", document, project, priority, code, env_modules)

    def wait_for_study(
        self, kind: Literal["sweep", "pipeline"], number: int, seconds: float | None = None
    ) -> dict[str, Any]:
        """With its trials or its steps, once it has ended. Raises TimeoutError after `seconds`."""
        states = _within(seconds, f"The {kind} {number}", self._watch(f"{kind}s/{number}", 4 * _POLL_SECONDS))
        return next(found for found in states if found["status"] in ENDED_STATUSES)

    def plan(self, spec: dict[str, Any], project: str = "", measure: bool = False) -> dict[str, Any]:
        """Its placements, best first. `measure` sets the workers measuring, and does not wait for them."""
        return dict(self.call("POST", "plans", json=spec, params={"project": project, "measure": measure}))

    def send_code(self, packed: bytes, project: str = "") -> int:
        """The id of a zip file, for `launch`."""
        return int(self.call("POST", "code", content=packed, params={"project": project})["id"])

    def experiment(self, number: int) -> dict[str, Any]:
        return dict(self.call("GET", f"experiments/{number}"))

    def watch(self, experiment: int) -> Iterator[dict[str, Any]]:
        """The experiment, twice a second and for ever. Runs go on while the server restarts, so this does too."""
        return self._watch(f"experiments/{experiment}", _POLL_SECONDS)

    def wait(self, experiment: int, seconds: float | None = None) -> dict[str, Any]:
        """The experiment, once all of its runs have ended. Raises TimeoutError after `seconds`."""
        states = _within(seconds, f"Experiment {experiment}", self.watch(experiment))
        return next(found for found in states if all(run["status"] in ENDED_STATUSES for run in found["runs"]))

    def run(self, number: int) -> dict[str, Any]:
        return dict(self.call("GET", f"runs/{number}"))

    def runs(self, search: str = "", sort: str = "", limit: int | None = None) -> list[dict[str, Any]]:
        """As the Experiments page finds them, such as with `gamma>0.9 state=finished` and `-final`."""
        found: list[dict[str, Any]] = []
        while limit is None or len(found) < limit:
            wanted = {"q": search or "archived=false", "sort": sort, "offset": len(found)}
            page = self.call(
                "GET", "runs", params=wanted | {"limit": min(_PAGE, limit - len(found)) if limit else _PAGE}
            )
            found += page["items"]
            if len(found) >= page["count"] or not page["items"]:
                break
        return found

    def stop(self, run: int) -> dict[str, Any]:
        return dict(self.call("POST", f"runs/{run}/stop"))

    def metrics(self, run: int) -> "pandas.DataFrame":
        """Every point: a row for each step, and a column for each metric."""
        import pandas

        points = pandas.read_parquet(io.BytesIO(self.export(run, "parquet")[1]))
        return points.pivot(index="step", columns="metric", values="value")

    def export(self, run: int, form: str) -> tuple[str, bytes]:
        """A name for the file, and its content. `form` is csv, parquet, tensorboard, or onnx for the final policy."""
        route = f"runs/{run}/onnx" if form == "onnx" else f"runs/{run}/export"
        response, header = self._request("GET", route, params={"format": form}), Message()
        header["Content-Disposition"] = response.headers.get("content-disposition", "")
        return Path(header.get_filename(f"run-{run}.{form}")).name, response.content

    def import_runs(
        self,
        files: Sequence[str | os.PathLike[str]],
        name: str,
        env: str = "",
        algorithm: str = "",
        project: str = "",
        return_metric: str = "",
    ) -> dict[str, Any]:
        """Makes an experiment of TensorBoard event files, Stable-Baselines3's CSVs, or folders that hold them.

        The answer's `report` says which files made each run, and what became of their points.
        """
        found = log_folders.collect([files] if isinstance(files, str | os.PathLike) else files)
        contents = [("files", (Path(path).name, content)) for path, content in found.contents]
        paths = [path for path, _ in found.contents]
        about = {"name": name, "env": env, "algorithm": algorithm, "project": project, "return_metric": return_metric}
        experiment = dict(self.call("POST", "imports", files=contents, data={"paths": paths}, params=about))
        experiment["report"]["notes"] += found.notes
        return experiment

    def start_run(self, name: str, project: str = "", **about: Any) -> LoggedRun:
        """For a script of your own to log into. `about` may give env, algorithm, steps, seed and hyperparameters."""
        return LoggedRun(
            self, self.call("POST", "logged-runs", json={"name": name, **about}, params={"project": project})
        )

    def call(self, method: str, route: str, **arguments: Any) -> Any:
        """Any route under /api/v1/, with httpx's arguments."""
        response = self._request(method, route, **arguments)
        if response.status_code != 204 and not _is_json(response):
            raise _unexpected(response)
        return response.json() if response.content else None

    def _launch(
        self,
        route: str,
        document: dict[str, Any],
        project: str,
        priority: int,
        code: int | None,
        modules: Sequence[str],
    ) -> dict[str, Any]:
        options = {"project": project, "priority": priority, "code": code, "env_module": list(modules)}
        return dict(self.call("POST", route, json=document, params={name: it for name, it in options.items() if it}))

    def _watch(self, route: str, rest: float) -> Iterator[dict[str, Any]]:
        heard = time.monotonic()
        while True:
            try:
                found, heard = self.call("GET", route), time.monotonic()
            except Unreachable:
                if time.monotonic() - heard > _PATIENCE_SECONDS:
                    raise
            else:
                yield found
            time.sleep(rest)

    def _request(self, method: str, route: str, **arguments: Any) -> httpx.Response:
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
        answer = response.json() if response.is_client_error and _is_json(response) and response.content else None
        if isinstance(answer, dict) and isinstance(answer.get("detail"), str):
            raise BadInput(*[Problem(**each) for each in answer.get("problems", ())] or [Problem("", answer["detail"])])
        if response.is_server_error:
            raise Unreachable(f"{self.url} answered {response.status_code}.")
        if not response.is_success:
            raise _unexpected(response)
        return response


def _within(seconds: float | None, what: str, states: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    began = time.monotonic()
    for state in states:
        yield state
        if seconds is not None and time.monotonic() - began > seconds:
            raise TimeoutError(f"{what} has not ended in {seconds:g} s.")


def _is_json(response: httpx.Response) -> bool:
    return str(response.headers.get("content-type", "")).startswith("application/json")


def _unexpected(response: httpx.Response) -> BadInput:
    return BadInput.at("", f"{response.url} answered {response.status_code}: {response.text[:200]}")


def validate_url(url: str, field: str) -> str:
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise BadInput.at(field, f"Must be a URL such as http://lab1:8400. It is {url!r}.")
    return url.rstrip("/")

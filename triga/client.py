"""A thin client of the REST API."""

import contextlib
import io
import os
import time
from collections.abc import Iterator, Sequence
from email.message import Message
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import httpx

from triga.core import checkpoints, code_snapshots, spec_sources
from triga.core.errors import BadInput, Problem, Unreachable, shorten
from triga.core.files import atomic_write
from triga.core.spec_sources import SpecSource
from triga.interop import log_folders
from triga.logged_run import LoggedRun

if TYPE_CHECKING:
    import pandas

DEFAULT_URL = "http://127.0.0.1:8400"
ENDED_STATUSES = ("finished", "stopped", "failed", "lost")
_POLL_SECONDS = 0.5
_MAX_OUTAGE_SECONDS = 120.0  # how long `watch` waits for a server that does not answer
_PAGE_SIZE = 500
_MAX_JSON_VALUES = 10**7

Code = int | str | os.PathLike[str] | None


class Client:
    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        """The defaults are the environment variables TRIGA_URL and TRIGA_TOKEN."""
        self.url = validate_url(url or os.environ.get("TRIGA_URL") or DEFAULT_URL, "TRIGA_URL")
        token = (token or os.environ.get("TRIGA_TOKEN", "")).strip()
        if not (token.isascii() and token.isprintable() and token):
            raise BadInput.at("TRIGA_TOKEN", "Set it to a token from `triga token create`.")
        headers = {"Authorization": f"Bearer {token}"}
        self._http = httpx.Client(base_url=f"{self.url}/api/v1/", headers=headers, timeout=90)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def launch(
        self, spec: SpecSource, project: str = "", priority: int = 0, code: Code = None, env_modules: Sequence[str] = ()
    ) -> dict[str, Any]:
        """Returns the new experiment, with its runs. `code` is a folder to send, or an id from `send_code`."""
        return self._launch("experiments", spec, project, priority, code, env_modules)

    def launch_study(
        self,
        kind: Literal["sweep", "pipeline"],
        document: SpecSource,
        project: str = "",
        priority: int = 0,
        code: Code = None,
        env_modules: Sequence[str] = (),
    ) -> dict[str, Any]:
        return self._launch(f"{kind}s", document, project, priority, code, env_modules)

    def wait_for_study(
        self, kind: Literal["sweep", "pipeline"], number: int, seconds: float | None = None
    ) -> dict[str, Any]:
        """Returns the study, with its trials or steps, once it has ended. Raises TimeoutError after `seconds`."""
        states = _with_timeout(seconds, f"The {kind} {number}", self._watch(f"{kind}s/{number}", 4 * _POLL_SECONDS))
        return next(study for study in states if study["status"] in ENDED_STATUSES)

    def plan(self, spec: SpecSource, project: str = "", measure: bool = False) -> dict[str, Any]:
        """Returns the spec's placements, best first. `measure` starts profiling, and does not wait for it."""
        options = {"project": project, "measure": measure}
        return dict(self.call("POST", "plans", json=spec_sources.read(spec), params=options))

    def send_code(self, packed: bytes | str | os.PathLike[str], project: str = "") -> int:
        """Uploads a folder of code, or a zip file's content, and returns its id for `launch`."""
        if not isinstance(packed, bytes):
            packed = code_snapshots.pack(Path(packed).expanduser())
        return int(self.call("POST", "code", content=packed, params={"project": project})["id"])

    def experiment(self, number: int) -> dict[str, Any]:
        return dict(self.call("GET", f"experiments/{number}"))

    def watch(self, experiment: int) -> Iterator[dict[str, Any]]:
        """Yields the experiment twice a second, for ever. It outlasts a restart of the server, as runs do."""
        return self._watch(f"experiments/{experiment}", _POLL_SECONDS)

    def wait(self, experiment: int, seconds: float | None = None) -> dict[str, Any]:
        """Returns the experiment once all of its runs have ended. Raises TimeoutError after `seconds`."""
        states = _with_timeout(seconds, f"Experiment {experiment}", self.watch(experiment))
        return next(state for state in states if all(run["status"] in ENDED_STATUSES for run in state["runs"]))

    def run(self, number: int) -> dict[str, Any]:
        return dict(self.call("GET", f"runs/{number}"))

    def runs(self, search: str = "", sort: str = "", limit: int | None = None) -> list[dict[str, Any]]:
        """Searches as the Experiments page does, such as for `gamma>0.9 state=finished`, sorted by `-final`."""
        found: list[dict[str, Any]] = []
        while limit is None or len(found) < limit:
            page_size = min(_PAGE_SIZE, limit - len(found)) if limit else _PAGE_SIZE
            query = {"q": search or "archived=false", "sort": sort, "offset": len(found), "limit": page_size}
            page = self.call("GET", "runs", params=query)
            found += page["items"]
            if len(found) >= page["count"] or not page["items"]:
                break
        return found

    def stop(self, run: int) -> dict[str, Any]:
        return dict(self.call("POST", f"runs/{run}/stop"))

    def metrics(self, run: int) -> "pandas.DataFrame":
        """Returns every point, with a row for each step, and a column for each metric."""
        import pandas

        points = pandas.read_parquet(io.BytesIO(self.export(run, "parquet")[1]))
        return points.pivot(index="step", columns="metric", values="value")

    def export(self, run: int, form: str) -> tuple[str, bytes]:
        """Returns a file's name and content.

        `form` is csv, parquet or tensorboard for the curves. For the final policy it is safetensors, onnx, c, sb3, or
        vec-normalize for the file that goes with a normalised sb3 model.
        """
        route = f"runs/{run}/{form if form in ('onnx', 'c', 'sb3', 'vec-normalize') else 'export'}"
        if form == "safetensors":
            route = f"runs/{run}/artifacts/policy.safetensors"
        response = self._request("GET", route, params={"format": form})
        header = Message()
        header["Content-Disposition"] = response.headers.get("content-disposition", "")
        return Path(header.get_filename(f"run-{run}.{form}")).name, response.content

    def files(self, run: int) -> list[dict[str, Any]]:
        """Lists a run's policies, checkpoints, replay segments and recorded videos, each with its `name` and `step`."""
        artifacts, files = f"runs/{run}/artifacts", {}
        for artifact in self.call("GET", artifacts):
            for name in (artifact["name"], *artifact["segments"]):
                files[name] = {"name": name, "step": artifact["step"], "route": f"{artifacts}/{name}"}
        for video in self.call("GET", f"runs/{run}/videos"):
            if video["status"] == "ready":
                name = Path(video["policy"]).with_suffix(".webm").name
                files[name] = {"name": name, "step": video["step"], "route": video["url"].partition("/api/v1/")[2]}
        return list(files.values())

    def download(
        self, run: int, name: str = checkpoints.POLICY, to: str | os.PathLike[str] = ".", overwrite: bool = False
    ) -> Path:
        """Saves one of a run's `files` as `to`, or in that folder, and returns its path."""
        routes = {file["name"]: file["route"] for file in self.files(run)}
        if name not in routes:
            raise BadInput.at("name", f"Run {run} has no file {shorten(name)}. It has {', '.join(routes) or 'none'}.")
        path = Path(to).expanduser()
        if path.is_dir() or os.fspath(to).endswith(("/", os.sep)):
            path /= Path(name).name
        if path.exists() and not overwrite:
            raise BadInput.at("to", f"{path} exists already. Name another, or pass overwrite=True.")
        with self._reaching_server(), self._http.stream("GET", routes[name]) as response:
            if not response.is_success:
                response.read()
                self._require_success(response)
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                with atomic_write(path) as temporary, temporary.open("wb") as file:
                    file.writelines(response.iter_bytes())
            except OSError as error:
                raise BadInput.at("to", f"Cannot write {path}: {error.strerror}.") from None
        return path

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

    def import_model(
        self,
        path: str | os.PathLike[str],
        env: str = "",
        vec_normalize: str | os.PathLike[str] | Literal[False] | None = None,
        name: str = "",
        env_kwargs: dict[str, Any] | None = None,
        wrappers: Sequence[Any] = (),
        project: str = "",
    ) -> dict[str, Any]:
        """Makes a finished run of a Stable-Baselines3 zip file, and returns it with `notes` on its conversion.

        `vec_normalize` is as for `triga.load`. With `env`, a worker then evaluates and films it.
        """
        from triga.core.documents import write_yaml
        from triga.interop.sb3 import model_files  # It loads NumPy.

        model = model_files.from_path(Path(path), vec_normalize)
        files = {"model": (Path(path).name, model.content)}
        if model.vec_normalize:
            files["vec_normalize"] = "vecnormalize.pkl", model.vec_normalize
        about = {"name": name, "env": env, "project": project, "unnormalised": not model.vec_normalize}
        making = spec_sources.read({"env_kwargs": env_kwargs or {}, "wrappers": wrappers})
        about |= {field: write_yaml(value) for field, value in making.items()}
        run = dict(self.call("POST", "model-imports", files=files, params=about))
        run["notes"] += model.notes
        return run

    def start_run(self, name: str, project: str = "", **about: Any) -> LoggedRun:
        """Opens a run for your script to log to. `about` may give env, algorithm, steps, seed and hyperparameters."""
        run = self.call("POST", "logged-runs", json={"name": name, **about}, params={"project": project})
        return LoggedRun(self, run)

    def call(self, method: str, route: str, **arguments: Any) -> Any:
        """Calls any route under /api/v1/, with httpx's arguments. `json` and `params` may hold NumPy's values."""
        for name in arguments.keys() & {"json", "params"}:
            arguments[name] = spec_sources.to_plain(arguments[name], _MAX_JSON_VALUES)
        response = self._request(method, route, **arguments)
        if response.status_code != 204 and not _is_json(response):
            raise _unexpected_response(response)
        return response.json() if response.content else None

    def _launch(
        self, route: str, source: SpecSource, project: str, priority: int, code: Code, modules: Sequence[str]
    ) -> dict[str, Any]:
        body = spec_sources.read(source)
        modules = [modules] if isinstance(modules, str) else list(modules)
        if isinstance(code, str | os.PathLike):
            modules = [_relative_to_code(Path(code).expanduser(), os.fspath(module)) for module in modules]
            code = self.send_code(code, project)
        options = {"project": project, "priority": priority, "code": code, "env_module": modules}
        given = {name: value for name, value in options.items() if value}
        return dict(self.call("POST", route, json=body, params=given))

    def _watch(self, route: str, interval: float) -> Iterator[dict[str, Any]]:
        answered_at = time.monotonic()
        while True:
            try:
                state = self.call("GET", route)
            except Unreachable:
                if time.monotonic() - answered_at > _MAX_OUTAGE_SECONDS:
                    raise
            else:
                answered_at = time.monotonic()
                yield state
            time.sleep(interval)

    def _request(self, method: str, route: str, **arguments: Any) -> httpx.Response:
        with self._reaching_server():
            response = self._http.request(method, route, **arguments)
        self._require_success(response)
        return response

    @contextlib.contextmanager
    def _reaching_server(self) -> Iterator[None]:
        try:
            yield
        except httpx.TransportError as error:
            message = f"No server answers at {self.url} ({error}). Start `triga up`, or set TRIGA_URL."
            raise Unreachable(message) from None

    def _require_success(self, response: httpx.Response) -> None:
        if response.status_code == 401:
            message = f"{self.url} does not know this token. Make one there with `triga token create`."
            raise BadInput.at("TRIGA_TOKEN", message)
        answer = response.json() if response.is_client_error and _is_json(response) and response.content else None
        if isinstance(answer, dict) and isinstance(answer.get("detail"), str):
            problems = [Problem(**problem) for problem in answer.get("problems", ())]
            raise BadInput(*problems) if problems else BadInput.at("", answer["detail"])
        if response.is_server_error:
            raise Unreachable(f"{self.url} answered {response.status_code}.")
        if not response.is_success:
            raise _unexpected_response(response)


def _relative_to_code(code: Path, module: str) -> str:
    """A module's file may be given relative to the working directory, or to the code's folder."""
    path = Path(module).absolute()
    is_inside = module.endswith(".py") and path.is_file() and path.is_relative_to(code.absolute())
    return path.relative_to(code.absolute()).as_posix() if is_inside else module


def _with_timeout(seconds: float | None, subject: str, states: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    began = time.monotonic()
    for state in states:
        yield state
        if seconds is not None and time.monotonic() - began > seconds:
            raise TimeoutError(f"{subject} has not ended in {seconds:g} s.")


def _is_json(response: httpx.Response) -> bool:
    return str(response.headers.get("content-type", "")).startswith("application/json")


def _unexpected_response(response: httpx.Response) -> BadInput:
    return BadInput.at("", f"{response.url} answered {response.status_code}: {response.text[:200]}")


def validate_url(url: str, field: str) -> str:
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise BadInput.at(field, f"Must be a URL such as http://lab1:8400. It is {url!r}.")
    return url.rstrip("/")

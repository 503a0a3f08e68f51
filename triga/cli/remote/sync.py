"""`triga sync`: uploads the runs that `triga train` wrote."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from triga.cli import terminal
from triga.cli.remote.submit import parse_with_any_algorithm
from triga.cli.terminal import stderr
from triga.client import Client
from triga.core import checkpoints, spec_sources
from triga.core.errors import BadInput, Problem
from triga.core.protocol import Points
from triga.local_training import run_inputs, seed_folder
from triga.local_training.run_inputs import SeedInputs

_BYTES_PER_REQUEST = 500_000
_UNFINISHED = {"status": "stopped", "reason": "It had not ended when it was uploaded."}


def run(folder: Path, project: str, as_json: bool) -> None:
    """Everything is read once before anything is sent, so a damaged folder replaces nothing."""
    experiment, seeds = seed_folder.find_seeds(folder)
    spec = spec_sources.read_file(experiment / "spec.yaml")
    inputs = {seed: run_inputs.read(path, "DIR") for seed, path in seeds.items()}
    module_digest = _require_one_experiment(experiment, spec, inputs)
    results = {seed: _read_result(path) | _history(inputs[seed]) for seed, path in seeds.items()}
    origins = [{"seed": seed, "origin": _origin_digest(seed, path)} for seed, path in seeds.items()]
    client = Client()
    upload = {"spec": spec, "seeds": origins, "module_digest": module_digest}
    created = client.call("POST", "uploads", json=upload, params={"project": project})
    runs = [_upload_run(client, run["id"], seeds[run["seed"]], results[run["seed"]]) for run in created]
    url = f"{client.url}/experiments/{runs[0]['experiment']}/"
    stderr.print(f"Uploaded to {url}")
    terminal.print_results(runs, as_json, experiment=runs[0]["experiment"], url=url)


def _require_one_experiment(folder: Path, document: Any, inputs: dict[int, SeedInputs | None]) -> str | None:
    """Every seed must have been trained as spec.yaml says, on the same code. Returns the digest of that code."""
    recorded = {seed: record for seed, record in inputs.items() if record}
    digest = next((record.module_digest for record in recorded.values() if record.is_code_recorded), None)
    stated = SeedInputs.from_spec(parse_with_any_algorithm(document), digest)
    for seed, record in recorded.items():
        if differing := run_inputs.differences(record, stated):
            advice = f"Seed {seed} was not trained as {folder / 'spec.yaml'} and the other seeds say. Move it out."
            raise BadInput(*(Problem(*item) for item in differing.items()), Problem("DIR", advice))
    return digest


def _history(inputs: SeedInputs | None) -> dict[str, Any]:
    return {"total_steps": inputs.steps, **inputs.model_dump(include={"stages", "segments"})} if inputs else {}


def _origin_digest(seed: int, path: Path) -> str:
    """Identifies a run by the time of its first point, which stays the same when its folder is moved."""
    return hashlib.sha256(f"{seed} {next(seed_folder.read_points(path)).time}".encode()).hexdigest()


def _read_result(path: Path) -> dict[str, Any]:
    reached = max((points.step for points in seed_folder.read_points(path)), default=None)
    if reached is None:
        raise BadInput.at("DIR", f"{path} has no points yet.")
    result = seed_folder.read_result(path)
    # A result with fewer steps than the curves is from before a --resume.
    return result if result and result["steps"] >= reached else _UNFINISHED


def _upload_run(client: Client, run: int, path: Path, result: dict[str, Any]) -> Any:
    for batch in _batch_points(seed_folder.read_points(path)):
        body = '{"points":[' + ",".join(batch) + "]}"
        client.call("POST", f"uploads/{run}/points", content=body, headers={"Content-Type": "application/json"})
    sent: set[str] = set()
    for file in sorted(file for file in path.iterdir() if checkpoints.FILE_NAME.fullmatch(file.name)):
        with _skip_if_damaged():
            metadata = checkpoints.load(file).metadata
            for segment in checkpoints.segments_of(metadata):
                if segment.name not in sent:
                    sent.add(segment.name)
                    with _skip_if_damaged():
                        checkpoints.load_segment(path, segment)
                        _upload_file(client, run, path / segment.name, metadata["step"])
            _upload_file(client, run, file, metadata["step"])
    return client.call("PUT", f"uploads/{run}/result", json=result)


def _upload_file(client: Client, run: int, file: Path, step: int) -> None:
    with file.open("rb") as content:
        client.call("PUT", f"uploads/{run}/artifacts/{file.name}", content=content, params={"step": step})


@contextmanager
def _skip_if_damaged() -> Iterator[None]:
    try:
        yield
    except (checkpoints.DamagedCheckpoint, FileNotFoundError) as error:
        stderr.print(f"{error} It is left out.", style="yellow")


def _batch_points(all_points: Iterator[Points]) -> Iterator[list[str]]:
    """Yields the points as JSON, in lists that each fill one request."""
    texts, size = [], 0
    for points in all_points:
        texts.append(json.dumps(points.model_dump()))
        size += len(texts[-1])
        if size > _BYTES_PER_REQUEST:
            yield texts
            texts, size = [], 0
    if texts:
        yield texts

"""`triga sync`."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from triga.cli import terminal
from triga.cli.terminal import stderr
from triga.cli.training import run_inputs, seed_folder
from triga.cli.training.run_inputs import SeedInputs
from triga.client import Client
from triga.core import checkpoints
from triga.core.errors import BadInput, Problem
from triga.core.protocol import Points
from triga.core.spec import parse_spec

_BYTES_PER_REQUEST = 500_000
_UNFINISHED = {"status": "stopped", "reason": "It had not ended when it was uploaded."}


def run(folder: Path, project: str, as_json: bool) -> None:
    """Everything is read once before anything is sent, so a damaged folder replaces nothing."""
    experiment, seeds = seed_folder.find_seeds(folder)
    spec = terminal.read_spec(experiment / "spec.yaml", [])
    inputs = {seed: run_inputs.read(path, "DIR") for seed, path in seeds.items()}
    module_digest = _require_one_experiment(experiment, spec, inputs)
    results = {seed: _result(path) | _history(inputs[seed]) for seed, path in seeds.items()}
    origins = [{"seed": seed, "origin": _origin(seed, path)} for seed, path in seeds.items()]
    client = Client()
    upload = {"spec": spec, "seeds": origins, "module_digest": module_digest}
    begun = client.call("POST", "uploads", json=upload, params={"project": project})
    runs = [_upload(client, each["id"], seeds[each["seed"]], results[each["seed"]]) for each in begun]
    url = f"{client.url}/experiments/{runs[0]['experiment']}/"
    stderr.print(f"Uploaded to {url}")
    terminal.print_results(runs, as_json, experiment=runs[0]["experiment"], url=url)


def _require_one_experiment(folder: Path, document: Any, inputs: dict[int, SeedInputs | None]) -> str | None:
    """Every seed must have been trained as spec.yaml says, on the same code. Returns the digest of that code."""
    algorithm = str(document.get("algorithm")).strip().lower() if isinstance(document, dict) else ""
    recorded = {seed: each for seed, each in inputs.items() if each}
    digest = next((each.module_digest for each in recorded.values() if each.is_code_recorded), None)
    stated = SeedInputs.from_spec(parse_spec(document, [algorithm]), digest)  # a plug-in need not be installed here
    for seed, each in recorded.items():
        if differing := run_inputs.differences(each, stated):
            advice = f"Seed {seed} was not trained as {folder / 'spec.yaml'} and the other seeds say. Move it out."
            raise BadInput(*(Problem(*item) for item in differing.items()), Problem("DIR", advice))
    return digest


def _history(inputs: SeedInputs | None) -> dict[str, Any]:
    return {"total_steps": inputs.steps, **inputs.model_dump(include={"stages", "segments"})} if inputs else {}


def _origin(seed: int, path: Path) -> str:
    """The moment of its first point tells a run from every other, wherever its folder is moved."""
    return hashlib.sha256(f"{seed} {next(seed_folder.read_points(path)).time}".encode()).hexdigest()


def _result(path: Path) -> dict[str, Any]:
    reached = max((points.step for points in seed_folder.read_points(path)), default=None)
    if reached is None:
        raise BadInput.at("DIR", f"{path} has no points yet.")
    result = seed_folder.read_result(path)
    return result if result and result["steps"] >= reached else _UNFINISHED  # or it is from before a --resume


def _upload(client: Client, run: int, path: Path, result: dict[str, Any]) -> Any:
    for batch in _batches(seed_folder.read_points(path)):
        client.call("POST", f"uploads/{run}/points", content=batch, headers={"Content-Type": "application/json"})
    sent: set[str] = set()
    for file in sorted(each for each in path.iterdir() if checkpoints.FILE_NAME.fullmatch(each.name)):
        with _left_out_if_damaged():
            facts = checkpoints.load(file).metadata
            for segment in checkpoints.segments_of(facts):
                if segment.name not in sent:
                    sent.add(segment.name)
                    with _left_out_if_damaged():
                        checkpoints.load_segment(path, segment)
                        _upload_file(client, run, path / segment.name, facts["step"])
            _upload_file(client, run, file, facts["step"])
    return client.call("PUT", f"uploads/{run}/result", json=result)


def _upload_file(client: Client, run: int, file: Path, step: int) -> None:
    with file.open("rb") as content:
        client.call("PUT", f"uploads/{run}/artifacts/{file.name}", content=content, params={"step": step})


@contextmanager
def _left_out_if_damaged() -> Iterator[None]:
    try:
        yield
    except (checkpoints.DamagedCheckpoint, FileNotFoundError) as damage:
        stderr.print(f"{damage} It is left out.", style="yellow")


def _batches(every: Iterator[Points]) -> Iterator[str]:
    while True:
        texts, size = [], 0
        for points in every:
            texts.append(json.dumps(points.model_dump()))
            if (size := size + len(texts[-1])) > _BYTES_PER_REQUEST:
                break
        if not texts:
            return
        yield '{"points":[' + ",".join(texts) + "]}"

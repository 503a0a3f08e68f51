"""Where `triga train` keeps an experiment: spec.yaml, and a folder for each seed."""

import contextlib
import itertools
import json
import re
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from triga.webapp.metrics.columns import json_number
from triga.workers import documents, files
from triga.workers.problems import BadInput
from triga.workers.protocol import Points
from triga.workers.spec import Spec

FORMAT = 1
_DEFAULT_PARENT = Path("runs")


def choose(spec: Spec, out: Path | None, resume: bool) -> Path:
    """Never a folder whose runs would be overwritten."""
    if out and not resume and any((out / f"seed-{seed}").exists() for seed in spec.seeds):
        raise BadInput.at("--out", f"{out} already holds this run. Add --resume to go on, or name another folder.")
    folder = (out or _default(spec.name, resume)).absolute()  # an environment may change the working directory
    try:  # now, before any training is spent
        nearest = next(each for each in (folder, *folder.parents) if each.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise BadInput.at("--out", f"Cannot write in {folder}: {error.strerror}.") from None
    return folder


def _default(name: str, resume: bool) -> Path:
    """runs/NAME, then runs/NAME-2 and so on. Resuming takes the last that exists."""
    stem = re.sub(r"[^\w-]+", "-", name).strip("-")[:50] or "run"

    def numbered(number: int) -> Path:
        return _DEFAULT_PARENT / (stem if number == 1 else f"{stem}-{number}")

    free = next(number for number in itertools.count(1) if not numbered(number).exists())
    return numbered(max(1, free - 1) if resume else free)


def find_seeds(folder: Path) -> tuple[Path, dict[int, Path]]:
    """The experiment's folder and its runs, given that or one run's."""
    folder = folder.absolute()
    is_one_run = (folder / "metrics.jsonl").is_file()
    paths = [folder] if is_one_run else [path.parent for path in folder.glob("seed-*/metrics.jsonl")]
    seeds = {int(found[1]): path for path in paths if (found := re.fullmatch(r"seed-([0-9]{1,10})", path.name))}
    if not seeds:
        raise BadInput.at("DIR", f"{folder} holds no run. Name a folder that triga train wrote, such as runs/NAME.")
    return folder.parent if is_one_run else folder, dict(sorted(seeds.items()))


def read_points(run: Path) -> Iterator[Points]:
    """A last line that was cut short is left out."""
    with (path := run / "metrics.jsonl").open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    yield Points.model_validate({"seconds": 0, **_versioned(path, line)})
            except ValueError:
                if line.endswith(b"\n"):
                    raise BadInput.at("DIR", f"Line {number} of {path} is damaged.") from None


def read_result(run: Path) -> dict[str, Any] | None:
    if not (path := run / "run.json").exists():
        return None
    try:
        result = _versioned(path, path.read_bytes())
        return result | {"steps": int(result["steps"])}
    except (ValueError, KeyError, TypeError):
        raise BadInput.at("DIR", f"{path} is damaged. Delete it to upload the rest.") from None


def _versioned(path: Path, text: bytes) -> dict[str, Any]:
    record = json.loads(text)
    if not (isinstance(record, dict) and isinstance(record.get("format"), int)):
        raise ValueError
    if record["format"] > FORMAT:
        raise BadInput.at("DIR", f"{path} has format {record['format']}, from a newer Triga. This one reads {FORMAT}.")
    return record


class SeedFolder:
    """It holds no file open, since thousands may train at once."""

    def __init__(self, path: Path, write_spec: Callable[[], None]) -> None:
        self.path = path
        self._write_spec = write_spec
        self._metrics: Path | None = None

    def _begin_metrics(self, step: int) -> Path:
        """Points after `step`, from an attempt that got further than its checkpoint, are replaced."""
        path = self.path / "metrics.jsonl"
        self.path.mkdir(parents=True, exist_ok=True)
        self._write_spec()
        kept = []
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with contextlib.suppress(ValueError, KeyError, TypeError):  # a crash can leave half a line, or zeros
                kept += [line.decode()] * (json.loads(line)["step"] <= step)
        files.write_text(path, "".join(f"{line}\n" for line in kept))
        return path

    def add(self, points: Points, resumed_at: int) -> None:
        """The first point makes the folder, so a run that is refused leaves none."""
        self._metrics = self._metrics or self._begin_metrics(resumed_at)
        values = {name: json_number(value) for name, value in points.values.items()}
        line = {"format": FORMAT, "step": points.step, "updates": points.updates, "time": points.time, "values": values}
        with self._metrics.open("ab", buffering=0) as metrics:
            metrics.write(json.dumps(line).encode() + b"\n")

    def end(self, result: dict[str, Any]) -> None:
        if self._metrics:
            self._metrics = None
            files.write_text(self.path / "run.json", json.dumps({"format": FORMAT, **result}, indent=2) + "\n")


def seed_folders(experiment: Path, spec: Spec) -> dict[int, SeedFolder]:
    first = threading.Lock()

    def write_spec() -> None:
        if first.acquire(blocking=False):
            files.write_text(experiment / "spec.yaml", documents.write_yaml(spec.model_dump()))

    return {seed: SeedFolder(experiment / f"seed-{seed}", write_spec) for seed in spec.seeds}

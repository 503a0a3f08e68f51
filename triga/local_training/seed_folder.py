"""A seed's folder of `triga train`: its points, its result and the record of its inputs."""

import contextlib
import json
import math
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from triga.core import checkpoints, files, stages
from triga.core.errors import BadInput
from triga.core.metric_points import json_number
from triga.core.protocol import Points, Started
from triga.core.stages import RunStage
from triga.local_training import run_inputs
from triga.local_training.run_inputs import SeedInputs

FORMAT = 1


def seed_folders_in(experiment: Path) -> dict[int, Path]:
    return _by_seed(experiment.glob("seed-*"))


def _by_seed(paths: Iterable[Path]) -> dict[int, Path]:
    matches = ((re.fullmatch(r"seed-([0-9]{1,10})", path.name), path) for path in paths)
    return dict(sorted((int(match[1]), path) for match, path in matches if match))


def find_seeds(folder: Path) -> tuple[Path, dict[int, Path]]:
    """Returns the experiment's folder and its seeds' folders. `folder` is the experiment's, or one seed's."""
    folder = folder.absolute()
    is_one_run = (folder / "metrics.jsonl").is_file()
    paths = [folder] if is_one_run else [path.parent for path in folder.glob("seed-*/metrics.jsonl")]
    seeds = _by_seed(paths)
    if not seeds:
        raise BadInput.at("DIR", f"{folder} holds no run. Name a folder that triga train wrote, such as runs/NAME.")
    return folder.parent if is_one_run else folder, seeds


def read_points(run: Path) -> Iterator[Points]:
    """A last line that was cut short is left out."""
    path = run / "metrics.jsonl"
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    yield Points.model_validate({"seconds": 0, **_parse_record(path, line)})
            except ValueError:
                if line.endswith(b"\n"):
                    raise BadInput.at("DIR", f"Line {number} of {path} is damaged.") from None


def read_result(run: Path) -> dict[str, Any] | None:
    path = run / "run.json"
    if not path.exists():
        return None
    try:
        result = _parse_record(path, path.read_bytes())
        return result | {"steps": int(result["steps"])}
    except (ValueError, KeyError, TypeError):
        raise BadInput.at("DIR", f"{path} is damaged. Delete it to upload the rest.") from None


def _parse_record(path: Path, text: bytes) -> dict[str, Any]:
    record = json.loads(text)
    if not (isinstance(record, dict) and isinstance(record.get("format"), int)):
        raise ValueError
    if record["format"] > FORMAT:
        raise BadInput.at("DIR", f"{path} has format {record['format']}, from a newer Triga. This one reads {FORMAT}.")
    return record


class SeedFolder:
    """Writes a seed's files. It keeps none of them open, since thousands of seeds may train at once."""

    def __init__(
        self, path: Path, inputs: SeedInputs, recorded: SeedInputs | None, store_experiment: Callable[[], None]
    ) -> None:
        self.path = path
        self.inputs = recorded or inputs
        self._given = inputs
        self._store_experiment = store_experiment
        self._metrics: Path | None = None

    def _begin(self, started: Started, is_split: bool) -> Path:
        self.path.mkdir(parents=True, exist_ok=True)
        self._store_experiment()
        metrics = self._begin_metrics(started.step)
        history: dict[str, Any] = {"segments": stages.with_new_segment(self.inputs.segments, started, is_split)}
        if started.step:
            history["stages"] = stages.truncate_stages(self._stages_before(started.step), started.step)
            history["starting_weights_digest"] = self.inputs.starting_weights_digest
        self.inputs = self._given.model_copy(update=history)
        run_inputs.write(self.path, self.inputs)
        return metrics

    def _stages_before(self, step: int) -> list[RunStage]:
        """A resume with another total of steps, or with other inputs, ends the stage that was under way."""
        recorded = self.inputs
        changes = [f"{name}: {text}" for name, text in run_inputs.differences(recorded, self._given).items()]
        if recorded.steps == self._given.steps and not changes:
            return recorded.stages
        result = read_result(self.path)
        has_finished_here = result and result["status"] == "finished" and result["steps"] == step
        if not (result and has_finished_here and (step >= recorded.steps or result.get("cause"))):
            return [*recorded.stages, RunStage(steps=recorded.steps, reached=step, finished=False, changes=changes)]
        if (self.path / checkpoints.POLICY).exists():
            shutil.copyfile(self.path / checkpoints.POLICY, self.path / checkpoints.policy_name(step))
        returns = (points.values.get("rollout/ep_rew_mean", math.nan) for points in read_points(self.path))
        finite = [value for value in returns if math.isfinite(value)]
        scores = {"eval_mean": result["eval_mean"], "last_return": finite[-1] if finite else None}
        stage = RunStage(
            steps=recorded.steps, reached=step, finished=True, cause=result.get("cause", ""), changes=changes, **scores
        )
        return [*recorded.stages, stage]

    def _begin_metrics(self, step: int) -> Path:
        """Points after `step`, from an attempt that got further than its checkpoint, are replaced."""
        path = self.path / "metrics.jsonl"
        kept = []
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with contextlib.suppress(ValueError, KeyError, TypeError):  # A crash can leave half a line, or zeros.
                if json.loads(line)["step"] <= step:
                    kept.append(line.decode())
        files.write_text(path, "".join(f"{line}\n" for line in kept))
        return path

    def add(self, points: Points, started: Started, is_split: bool) -> None:
        """The first point makes the folder, so a run that is refused leaves none."""
        self._metrics = self._metrics or self._begin(started, is_split)
        values = {name: json_number(value) for name, value in points.values.items()}
        line = {"format": FORMAT, "step": points.step, "updates": points.updates, "time": points.time, "values": values}
        with self._metrics.open("ab", buffering=0) as metrics:
            metrics.write(json.dumps(line).encode() + b"\n")

    def end(self, result: dict[str, Any]) -> None:
        if self._metrics:
            self._metrics = None
            files.write_text(self.path / "run.json", json.dumps({"format": FORMAT, **result}, indent=2) + "\n")

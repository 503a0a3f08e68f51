"""What `triga.train` hands to its caller: each logged point, and what was trained."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from triga import load
from triga.core import checkpoints
from triga.local_training import seed_folder
from triga.workers.policies.policy import Policy

if TYPE_CHECKING:
    import pandas


class Point(NamedTuple):
    """The metrics that a run has logged at one step."""

    seed: int
    step: int
    updates: int
    seconds: float  # the training time so far
    values: dict[str, float]


@dataclass(frozen=True, eq=False)
class TrainedRun:
    """One seed's run. It has no policy if it ended before it saved one, and no best one before an evaluation."""

    result: dict[str, Any]  # as `triga train --json` prints it
    policy: Policy | None = field(repr=False)
    best_policy: Policy | None = field(repr=False)
    metrics: "pandas.DataFrame" = field(repr=False)  # a row for each step, and a column for each metric

    @classmethod
    def read(cls, folder: Path, result: dict[str, Any]) -> "TrainedRun":
        has_weights = (folder / checkpoints.POLICY).exists() or checkpoints.checkpoints_in(folder)
        best = folder / checkpoints.BEST
        return cls(
            result, load(folder) if has_weights else None, load(best) if best.exists() else None, _read_metrics(folder)
        )


@dataclass(frozen=True, eq=False)
class Training:
    """It unpacks as `policy, result, metrics`.

    With several seeds the policies and the result are the first seed's, `metrics` is indexed by seed and step, and
    `runs` has each seed's own.
    """

    result: dict[str, Any]
    policy: Policy = field(repr=False)
    best_policy: Policy | None = field(repr=False)
    metrics: "pandas.DataFrame" = field(repr=False)
    runs: dict[int, TrainedRun] = field(repr=False)
    interrupted: bool  # Ctrl-C has stopped a seed before its end.

    @classmethod
    def from_runs(cls, runs: dict[int, TrainedRun]) -> "Training":
        import pandas

        first = next(iter(runs.values()))
        assert first.policy
        frames = {seed: run.metrics for seed, run in runs.items()}
        metrics = pandas.concat(frames, names=["seed", "step"]) if len(runs) > 1 else first.metrics
        interrupted = any(run.result["status"] == "stopped" for run in runs.values())
        return cls(first.result, first.policy, first.best_policy, metrics, runs, interrupted)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.policy, self.result, self.metrics))


class TrainingFailed(Exception):
    """A run has failed, as when its environment raised or training diverged. `runs` has what each seed reached."""

    def __init__(self, message: str, runs: dict[int, TrainedRun] | None = None) -> None:
        super().__init__(message)
        self.runs = runs or {}


def _read_metrics(folder: Path) -> "pandas.DataFrame":
    import pandas

    rows: dict[int, dict[str, float]] = {}
    if (folder / "metrics.jsonl").exists():
        for points in seed_folder.read_points(folder):
            rows.setdefault(points.step, {}).update(points.values)
    frame = pandas.DataFrame(list(rows.values()), pandas.Index(list(rows), "int64", name="step"), dtype=float)
    return frame.sort_index().sort_index(axis="columns").rename_axis(columns="metric")

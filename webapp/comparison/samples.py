"""Decides which of a method's runs on one environment are pooled, and why the others are not."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from triga.webapp.comparison.methods import SettingsByExperiment, differing_keys, format_totals
from triga.webapp.comparison.results import SCORE_NAMES, ScoreKind
from triga.webapp.experiments.models import Run, StageResult
from triga.webapp.experiments.states import State

_MAX_SCORE = 1e150  # Arithmetic on a larger score would overflow.
# "Run again" writes these into its copy of a spec. They say where a run trains, and not what it learns.
_PLACEMENT_KEYS = ("placement", "resources", "backend", "native_env")


class RunScore(NamedTuple):
    run: Run
    steps: int  # at which it was scored
    score: float | None
    cause: str  # why it stopped early there, if it did
    was_trained_further: bool


class ScoreSample:
    """A method's runs on one environment. Every run is in exactly one of `scored`, `under_way` and `left_out`."""

    def __init__(self, runs: Sequence[Run], score_kind: ScoreKind, settings: SettingsByExperiment) -> None:
        self.runs = runs
        self.results: list[RunScore] = []  # of the runs that have the pooled stage, with or without this kind of score
        self.under_way: list[Run] = []
        self.left_out: dict[str, list[Run]] = defaultdict(list)  # by reason
        self._by_seed: dict[int, list[RunScore]] = defaultdict(list)
        stages_by_run = {run: run.stage_results for run in runs}
        totals = _most_common_totals([stages for run, stages in stages_by_run.items() if not run.experiment.source])
        for run, stages in stages_by_run.items():
            # Triga does not know how long another tool meant to train, so those runs count where they end.
            stage = next((stage for stage in stages if stage.totals == totals or run.experiment.source), None)
            if stage:
                steps, cause = run.ending_of(stage)
                score = None if _has_level_returns(run, score_kind) else _read_score(stage, score_kind)
                result = RunScore(run, steps, score, cause, run.state != State.FINISHED or stage != stages[-1])
                self._add(result, score_kind, settings)
            elif run.active:
                self.under_way.append(run)
            elif run.state == State.FINISHED:
                self.left_out[f"trained for {format_totals(stages[-1].totals)} steps"].append(run)
            else:
                self.left_out[str(run.state)].append(run)
        self.scored = [result for result in self.results if result.score is not None]
        self.scores = np.array([result.score for result in self.scored], np.float64)

    def _add(self, result: RunScore, score_kind: ScoreKind, settings: SettingsByExperiment) -> None:
        same_seed = self._by_seed[result.run.seed]
        if any(_is_repeat(result, earlier, settings) for earlier in same_seed):
            self.left_out["a repeat of another run"].append(result.run)
            return
        same_seed.append(result)
        self.results.append(result)
        if _has_level_returns(result.run, score_kind):
            self.left_out["trained with a curriculum, whose levels have other returns"].append(result.run)
        elif result.score is None:
            self.left_out[f"no {SCORE_NAMES[score_kind]}"].append(result.run)


SamplesByEnv = Mapping[str, ScoreSample]


def _most_common_totals(stages_by_run: Sequence[Sequence[StageResult]]) -> tuple[int, ...]:
    """Returns the stage totals that the most runs have finished, and the longest if several are that common."""
    counts = Counter(stage.totals for stages in stages_by_run for stage in stages)
    return max(counts, key=lambda totals: (counts[totals], totals[-1], totals), default=())


def _has_level_returns(run: Run, score_kind: ScoreKind) -> bool:
    return score_kind == "return" and run.experiment.curriculum is not None


def _read_score(stage: StageResult, score_kind: ScoreKind) -> float | None:
    value = stage.eval_mean if score_kind == "final" else stage.last_return
    return value if value is not None and abs(value) < _MAX_SCORE else None


def _is_repeat(result: RunScore, other: RunScore, settings: SettingsByExperiment) -> bool:
    """The same seed with the same settings and score is one observation, however often it was run."""
    if result.score != other.score or result.run.experiment.source:
        return False
    keys = differing_keys(settings, [result.run.experiment_id, other.run.experiment_id])
    return all(key.partition(".")[0] in _PLACEMENT_KEYS for key in keys)

"""Which results of a contender's runs on one environment are pooled, and why the others are not."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from triga.webapp.comparison.methods import Settings, differing_keys
from triga.webapp.comparison.results import SCORE_NAMES, Score
from triga.webapp.experiments.models import Run, StageResult
from triga.webapp.experiments.states import State

_LARGEST_SCORE = 1e150  # beyond it, arithmetic on a score would overflow
# "Run again" writes these into its copy of a spec. They say where a run trains, and not what it learns.
_OF_THE_PLACEMENT = ("placement", "resources", "backend", "native_env")


class RunScore(NamedTuple):
    run: Run
    steps: int  # at which it was scored
    score: float | None

    @property
    def went_further(self) -> bool:
        return self.run.state != State.FINISHED or self.run.total_steps > self.steps


class ScoreSample:
    """Every run is in exactly one of `scored`, `under_way` and `left_out`."""

    def __init__(self, runs: Sequence[Run], score: Score, settings: Settings) -> None:
        self.runs = runs
        self.results: list[RunScore] = []  # of the training that is pooled, with or without this kind of score
        self.under_way: list[Run] = []
        self.left_out: dict[str, list[Run]] = defaultdict(list)  # by reason
        self._by_seed: dict[int, list[RunScore]] = defaultdict(list)
        stages = {run: run.stage_results for run in runs}
        totals = _shared_totals([own for run, own in stages.items() if not run.experiment.source])
        for run, own in stages.items():
            # Triga does not know how long another tool meant to train, so those runs count where they end.
            stage = next((each for each in own if each.totals == totals or run.experiment.source), None)
            if stage:
                self._add(RunScore(run, _steps_of(run, stage), _score_of(stage, score)), score, settings)
            elif run.active:
                self.under_way.append(run)
            elif run.state == State.FINISHED:
                self.left_out[f"trained for {' then '.join(f'{it:,}' for it in own[-1].totals)} steps"].append(run)
            else:
                self.left_out[str(run.state)].append(run)
        self.scored = [each for each in self.results if each.score is not None]
        self.scores = np.array([each.score for each in self.scored], np.float64)

    def _add(self, result: RunScore, score: Score, settings: Settings) -> None:
        same_seed = self._by_seed[result.run.seed]
        if any(_repeats(result, earlier, settings) for earlier in same_seed):
            self.left_out["a repeat of another run"].append(result.run)
            return
        same_seed.append(result)
        self.results.append(result)
        if result.score is None:
            self.left_out[f"no {SCORE_NAMES[score]}"].append(result.run)


def _shared_totals(stages: Sequence[Sequence[StageResult]]) -> tuple[int, ...]:
    """The training that the most runs have finished, and the longest if several are that common."""
    counts = Counter(each.totals for own in stages for each in own)
    return max(counts, key=lambda totals: (counts[totals], totals[-1], totals), default=())


def _steps_of(run: Run, stage: StageResult) -> int:
    """A stage can run past its total, to the end of a rollout."""
    reached = {each.steps: each.reached for each in run.stages if each.finished}
    return reached.get(stage.totals[-1], run.total_steps)


def _score_of(stage: StageResult, score: Score) -> float | None:
    value = stage.eval_mean if score == "final" else stage.last_return
    return value if value is not None and abs(value) < _LARGEST_SCORE else None


def _repeats(result: RunScore, other: RunScore, settings: Settings) -> bool:
    """The same seed with the same settings and score is one observation, however often it was run."""
    if result.score != other.score or result.run.experiment.source:
        return False
    keys = differing_keys(settings, [result.run.experiment_id, other.run.experiment_id])
    return all(key.partition(".")[0] in _OF_THE_PLACEMENT for key in keys)

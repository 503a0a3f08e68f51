"""Optuna's part. Its study is made afresh from the trials each time, so the database is all the state there is."""

import math
import time
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from triga.webapp.studies import spec_paths
from triga.webapp.studies.spec_paths import Draw, Range, Space
from triga.webapp.studies.sweeps import deduplication
from triga.webapp.studies.sweeps.sweep_file import Sweep

if TYPE_CHECKING:
    import optuna

FEWEST_FOR_IMPORTANCE = 6
_DRAWING_SECONDS = 0.1
_BEST_RECALLED, _LATEST_RECALLED = 50, 100  # by TPE, whose time grows with its trials


class Seen(NamedTuple):
    draw: Draw
    score: float | None  # at the first stage, which all trials have. None while it runs
    has_failed: bool = False


def suggest(sweep: Sweep, seen: Sequence[Seen], count: int) -> list[Draw]:
    """Draws settings that no trial has had. It may give fewer than `count`, since the controller waits for this."""
    if sweep.method == "grid":
        return [spec_paths.grid_draw(sweep.space, len(seen) + number) for number in range(count)]
    import optuna

    draws, shapes = list[Draw](), _distributions(sweep.space)
    study = _study(sweep.space, _telling(seen) if sweep.method == "tpe" else [])
    tried = {deduplication.key_of(each.draw) for each in seen}
    deadline = time.perf_counter() + _DRAWING_SECONDS
    for number in range(len(seen), len(seen) + count):
        if draws and time.perf_counter() > deadline:
            break
        seed, warm_up = (sweep.seed * 100_003 + number) % 2**32, min(10, max(4, (sweep.trials or 0) // 3))
        is_tpe = sweep.method == "tpe"
        study.sampler = (
            optuna.samplers.TPESampler(seed=seed, n_startup_trials=warm_up)
            if is_tpe
            else optuna.samplers.RandomSampler(seed)
        )
        drawn = study.ask(shapes).params
        draw = {
            path: it.tidy(drawn[path]) if isinstance(it, Range) else drawn[path] for path, it in sweep.space.items()
        }
        avoid_repeat = deduplication.near if is_tpe and number >= warm_up else deduplication.at_random
        draws.append(avoid_repeat(sweep.space, draw, tried, np.random.default_rng([sweep.seed, number])))
        tried.add(deduplication.key_of(draws[-1]))
    return draws


def importances(space: Space, seen: Sequence[Seen]) -> dict[str, float]:
    """By PED-ANOVA (Watanabe et al., 2023), for being in the best quarter. Empty until the trials can tell."""
    ended = [each for each in seen if each.score is not None or each.has_failed]
    if len(ended) < FEWEST_FOR_IMPORTANCE or len({each.score for each in ended}) < 2:
        return {}
    from optuna import importance

    with warnings.catch_warnings(action="ignore"):
        evaluator = importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
        return {
            path: float(it)
            for path, it in importance.get_param_importances(_study(space, ended), evaluator=evaluator).items()
        }


def _telling(seen: Sequence[Seen]) -> list[Seen]:
    older, latest = seen[:-_LATEST_RECALLED], seen[-_LATEST_RECALLED:]
    return [*sorted(older, key=lambda it: -math.inf if it.score is None else it.score)[-_BEST_RECALLED:], *latest]


def _study(space: Space, seen: Sequence[Seen]) -> "optuna.Study":
    """A trial that failed counts as worse than any, so that the search leaves that region."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study, shapes, states = optuna.create_study(direction="maximize"), _distributions(space), optuna.trial.TrialState
    worst = min((each.score for each in seen if each.score is not None), default=0)
    for each in seen:
        value = worst - 1 - abs(worst) if each.has_failed and each.score is None else each.score
        state = states.RUNNING if value is None else states.COMPLETE
        study.add_trial(optuna.trial.create_trial(state=state, value=value, params=each.draw, distributions=shapes))
    return study


def _distributions(space: Space) -> dict[str, Any]:
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    def of(axis: spec_paths.Axis) -> Any:
        if isinstance(axis, list):
            return CategoricalDistribution(range(len(axis)))
        return (
            IntDistribution(int(axis.low), int(axis.high), axis.log)
            if axis.whole
            else FloatDistribution(axis.low, axis.high, axis.log)
        )

    return {path: of(axis) for path, axis in space.items()}

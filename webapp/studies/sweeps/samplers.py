"""Suggests trials and rates the importance of settings, with Optuna.

Optuna's study is rebuilt from the trials each time, so the database holds all of the state.
"""

import math
import time
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from triga.webapp.studies.sweeps import deduplication, search_space
from triga.webapp.studies.sweeps.search_space import Params, SearchRange, SearchSpace
from triga.webapp.studies.sweeps.sweep_file import Sweep

if TYPE_CHECKING:
    import optuna

MIN_TRIALS_FOR_IMPORTANCE = 6
_SAMPLING_SECONDS = 0.1
_TPE_BEST_TRIALS, _TPE_LATEST_TRIALS = 50, 100  # TPE sees only these, since its time grows with its trials.


class TrialOutcome(NamedTuple):
    params: Params
    score: float | None  # at the first stage, which all trials have. None while the trial runs
    has_failed: bool = False


def suggest(sweep: Sweep, history: Sequence[TrialOutcome], count: int) -> list[Params]:
    """Samples params that no trial has had. It may give fewer than `count`, since the controller waits for this."""
    numbers = range(len(history), len(history) + count)
    if sweep.method == "grid":
        return [search_space.grid_point(sweep.space, number) for number in numbers]
    from optuna.samplers import RandomSampler, TPESampler

    is_tpe = sweep.method == "tpe"
    study = _build_optuna_study(sweep.space, _best_and_latest(history) if is_tpe else [])
    distributions = _distributions(sweep.space)
    startup_trials = min(10, max(4, (sweep.trials or 0) // 3))
    tried = {deduplication.params_key(trial.params) for trial in history}
    suggestions: list[Params] = []
    deadline = time.perf_counter() + _SAMPLING_SECONDS
    for number in numbers:
        if suggestions and time.perf_counter() > deadline:
            break
        seed = (sweep.seed * 100_003 + number) % 2**32
        study.sampler = TPESampler(seed=seed, n_startup_trials=startup_trials) if is_tpe else RandomSampler(seed)
        sampled = study.ask(distributions).params
        params = {
            path: axis.snap(sampled[path]) if isinstance(axis, SearchRange) else sampled[path]
            for path, axis in sweep.space.items()
        }
        rng = np.random.default_rng([sweep.seed, number])
        if is_tpe and number >= startup_trials:
            params = deduplication.untried_nearby(sweep.space, params, tried, rng)
        else:
            params = deduplication.untried_anywhere(sweep.space, params, tried, rng)
        suggestions.append(params)
        tried.add(deduplication.params_key(params))
    return suggestions


def compute_importances(space: SearchSpace, history: Sequence[TrialOutcome]) -> dict[str, float]:
    """Rates each setting by PED-ANOVA (Watanabe et al., 2023), for the best quarter. It is empty for few trials."""
    ended = [trial for trial in history if trial.score is not None or trial.has_failed]
    if len(ended) < MIN_TRIALS_FOR_IMPORTANCE or len({trial.score for trial in ended}) < 2:
        return {}
    from optuna import importance

    with warnings.catch_warnings(action="ignore"):
        evaluator = importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
        shares = importance.get_param_importances(_build_optuna_study(space, ended), evaluator=evaluator)
    return {path: float(share) for path, share in shares.items()}


def _best_and_latest(history: Sequence[TrialOutcome]) -> list[TrialOutcome]:
    older, latest = history[:-_TPE_LATEST_TRIALS], history[-_TPE_LATEST_TRIALS:]
    worst_first = sorted(older, key=lambda trial: -math.inf if trial.score is None else trial.score)
    return [*worst_first[-_TPE_BEST_TRIALS:], *latest]


def _build_optuna_study(space: SearchSpace, history: Sequence[TrialOutcome]) -> "optuna.Study":
    """A trial that failed counts as worse than any, so that the search leaves that region."""
    import optuna
    from optuna.trial import TrialState, create_trial

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize")
    distributions = _distributions(space)
    worst = min((trial.score for trial in history if trial.score is not None), default=0)
    for trial in history:
        value = worst - 1 - abs(worst) if trial.has_failed and trial.score is None else trial.score
        state = TrialState.RUNNING if value is None else TrialState.COMPLETE
        study.add_trial(create_trial(state=state, value=value, params=trial.params, distributions=distributions))
    return study


def _distributions(space: SearchSpace) -> dict[str, Any]:
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    distributions: dict[str, Any] = {}
    for path, axis in space.items():
        if isinstance(axis, list):
            distributions[path] = CategoricalDistribution(range(len(axis)))
        elif axis.whole:
            distributions[path] = IntDistribution(int(axis.low), int(axis.high), axis.log)
        else:
            distributions[path] = FloatDistribution(axis.low, axis.high, axis.log)
    return distributions

"""Arranges a comparison for the templates and the browser's charts."""

import math
from typing import Any

from triga.webapp.comparison.results import SCORE_NAMES, BootstrapInterval, Comparison
from triga.webapp.comparison.verdict import MIN_SEEDS
from triga.webapp.experiments.models import Run
from triga.webapp.experiments.selectors import version_of
from triga.webapp.experiments.states import State
from triga.webapp.metrics import returns, storage
from triga.webapp.metrics.exports import label_suffix

_COLOURS = 8  # as many as base.css has


def score_title(comparison: Comparison) -> str:
    name = SCORE_NAMES[comparison.score]
    return f"Normalised {name}" if comparison.scales else name.capitalize()


def alternative_score(comparison: Comparison, runs: list[Run]) -> dict[str, str] | None:
    """Returns the other kind of score, if some finished runs have only that."""
    scores = [(run.eval_mean, run.summary.last_return) for run in runs if run.state == State.FINISHED]
    if comparison.score == "final" and any(final is None and last is not None for final, last in scores):
        return {"key": "return", "name": SCORE_NAMES["return"]}
    if comparison.score == "return" and any(last is None and final is not None for final, last in scores):
        return {"key": "final", "name": SCORE_NAMES["final"]}
    return None


def has_too_few_seeds(comparison: Comparison) -> bool:
    """Whether an interval will rest on too few runs even when those under way have finished."""
    return bool(comparison.seeds_wanted) or any(
        min(method.by_env[env].scored for env in comparison.scored_envs) + method.under_way < MIN_SEEDS
        for method in comparison.methods
        if method.iqm
    )


def method_rows(comparison: Comparison) -> list[dict[str, Any]]:
    """Each row has a `bar`: the low end, value and high end of its IQM, in hundredths of a shared scale."""
    iqms = [method.iqm for method in comparison.methods if method.iqm]
    values = [value for iqm in iqms for value in (iqm.value, iqm.low, iqm.high) if value is not None]
    lowest, highest = min(values, default=0), max(values, default=0)

    def position(value: float) -> str:
        # A difference that comes only from rounding must not fill the bar.
        share = 0.5 if math.isclose(lowest, highest) else (value - lowest) / (highest - lowest)
        return f"{4 + 92 * share:.1f}"

    def bar(iqm: BootstrapInterval) -> list[str]:
        return [position(iqm.value if value is None else value) for value in (iqm.low, iqm.value, iqm.high)]

    return [
        {
            "method": method,
            "colour": index % _COLOURS,
            "bar": bar(method.iqm) if method.iqm else None,
            "counted": [(env, method.by_env[env]) for env in comparison.scored_envs if method.iqm],
            "env_scores": [(env, method.by_env.get(env)) for env in comparison.envs],
        }
        for index, method in enumerate(comparison.methods)
    ]


def profile_chart(comparison: Comparison, runs: list[Run]) -> dict[str, Any]:
    """Returns what static/js/compare.js draws."""
    curves = [
        {"label": method.label + _suffix(runs, method.experiments), "colour": index % _COLOURS, **dict(method.profile)}
        for index, method in enumerate(comparison.methods)
        if method.profile
    ]
    title = score_title(comparison)
    return {"x": comparison.thresholds, "curves": curves, "score": title, "envs": comparison.scored_envs}


def chart_grid(comparison: Comparison, runs: list[Run]) -> dict[str, Any]:
    """Returns what the browser's chart grid starts from. It draws the runs on the comparison's `env`."""
    runs = [run for run in runs if comparison.experiment_envs[run.experiment_id] == comparison.env]
    names = {run.experiment_id: run.experiment.name for run in runs}
    groups = {}
    for index, method in enumerate(comparison.methods):
        drawn = [experiment for experiment in method.experiments if experiment in names]
        for experiment in drawn:
            label = method.label if len(drawn) == 1 else f"{names[experiment]} #{experiment}"
            groups[experiment] = {"label": label + _suffix(runs, [experiment]), "colour": index % _COLOURS}
    return_metrics = {returns.return_metric_of(run.experiment) for run in runs}
    return {
        "env": comparison.env,
        "return_metric": return_metrics.pop() if len(return_metrics) == 1 else returns.OWN_RETURN,
        "query": "&".join(f"experiment={experiment}" for experiment in groups),
        "groups": groups,
        "runs": len(runs),
        "names": storage.metric_names(*(run.pk for run in runs)),
        "steps": max(run.total_steps for run in runs),
        "version": version_of(runs),
    }


def _suffix(runs: list[Run], experiments: list[int]) -> str:
    return label_suffix([run for run in runs if run.experiment_id in experiments])

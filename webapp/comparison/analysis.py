"""Compares experiments by their runs' scores, as Agarwal et al. (2021) advise."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from triga.core.iterables import group_by
from triga.core.metric_points import EVALUATION_RETURN, Float64Array
from triga.core.protocol import Finite, Name
from triga.core.spec import MAX_SEEDS
from triga.webapp.comparison import environments, methods, results
from triga.webapp.comparison.cautions import find_cautions, unequal_evaluation_intervals
from triga.webapp.comparison.results import BootstrapInterval, MethodResult
from triga.webapp.comparison.samples import SamplesByEnv, ScoreSample
from triga.webapp.comparison.time_to_target import TargetTimer
from triga.webapp.comparison.verdict import MIN_SEEDS, RECOMMENDED_SEEDS, write_verdict
from triga.webapp.experiments.models import Run
from triga.webapp.metrics import statistics
from triga.webapp.metrics.statistics import EnvScores

_PROFILE_THRESHOLDS = 101

_RawScores = dict[str, dict[str, Float64Array]]  # by method, then by environment


class ComparisonOptions(BaseModel):
    by: Name = Field("", description="What groups experiments into a method: experiment, name, settings, or a setting.")
    baseline: int = Field(0, ge=0, description="The baseline's index among the methods.")
    score: results.ScoreKind | None = Field(
        None, description="Unset is final, or return where all runs are imported or logged and none was evaluated."
    )
    env: Name | None = Field(None, description="The environment on which the target is timed. Unset is the first.")
    target: Finite | None = None


class _EnvSelection(NamedTuple):
    counted: list[str]
    tied: list[str]  # These do not count, since all of their scores are equal.


def compare(runs: Sequence[Run], options: ComparisonOptions) -> results.Comparison:
    experiments = list(dict.fromkeys(run.experiment for run in runs))
    env_of = environments.resolve_envs(experiments)
    envs = list(dict.fromkeys(env_of.values()))
    shown_env = options.env.strip() if options.env is not None and options.env.strip() in envs else envs[0]
    settings = methods.collect_settings(runs)
    differences = methods.find_differences(settings)
    by = options.by or methods.default_grouping(experiments, env_of)
    label_of = dict(zip(experiments, methods.label_experiments(experiments, env_of, differences, by), strict=True))
    grouped = group_by(runs, lambda run: (label_of[run.experiment], env_of[run.experiment_id]))

    score_kind = options.score or _default_score_kind(runs)
    samples: dict[str, dict[str, ScoreSample]] = {}  # by method, then by environment
    for (label, env), env_runs in grouped.items():
        samples.setdefault(label, {})[env] = ScoreSample(env_runs, score_kind, settings)
    raw = _raw_scores(samples, envs)
    counted, tied = _select_envs(raw, envs, shown_env)
    scales = {env: _score_range(raw, env) for env in counted} if len(counted) > 1 else {}
    scores = {}
    if counted:
        scores = {label: [_normalise(by_env[env], scales.get(env)) for env in counted] for label, by_env in raw.items()}
    thresholds = _profile_thresholds(scores)

    timed = {label: by_env[shown_env].results if shown_env in by_env else [] for label, by_env in samples.items()}
    timer = TargetTimer(list(timed.values()), options.target)
    baseline_index = min(options.baseline, len(samples) - 1)
    baseline = list(samples)[baseline_index]
    method_results = []
    seeds_wanted: dict[int, int] = {}
    for label, by_env in samples.items():
        result = _summarise_method(label, by_env, counted)
        result.reach = timer.time_to_target(timed[label])
        if label in scores:
            _add_statistics(result, scores[label], scores.get(baseline) if label != baseline else None, thresholds)
        method_results.append(result)
        seeds_wanted |= _missing_seeds(by_env)
    cautions = find_cautions(samples, settings, env_of)
    if timer.metric == EVALUATION_RETURN:
        cautions += unequal_evaluation_intervals(result.run for method in timed.values() for result in method)
    return results.Comparison(
        experiments=[experiment.pk for experiment in experiments],
        differences=differences,
        by=by,
        methods=method_results,
        baseline=baseline_index,
        score=score_kind,
        envs=envs,
        experiment_envs=env_of,
        scored_envs=[env for env in envs if env in counted],
        tied_envs=tied,
        scales=scales,
        thresholds=thresholds.tolist(),
        env=shown_env,
        target=timer.target,
        target_metric=timer.metric,
        verdict=write_verdict(method_results, scores, counted, score_kind),
        cautions=cautions,
        caution=" ".join(cautions),
        seeds_wanted=seeds_wanted,
    )


def _default_score_kind(runs: Sequence[Run]) -> results.ScoreKind:
    """A run that lacks a final evaluation never changes how the others are scored."""
    has_no_evaluations = all(run.experiment.source and run.eval_mean is None for run in runs)
    return "return" if has_no_evaluations else "final"


def _raw_scores(samples: Mapping[str, SamplesByEnv], envs: Sequence[str]) -> _RawScores:
    """Leaves out what has no scores. An unnamed environment has none if there are named ones beside it."""
    named = [env for env in envs if env != environments.UNNAMED] or envs
    raw = {
        label: {env: sample.scores for env, sample in by_env.items() if sample.scored and env in named}
        for label, by_env in samples.items()
    }
    return {label: by_env for label, by_env in raw.items() if by_env}


def _select_envs(raw: _RawScores, envs: Sequence[str], shown_env: str) -> _EnvSelection:
    """Several environments are pooled only by normalising them, which needs several methods and scores that differ.

    Otherwise one environment counts. They are sorted, so that the order of the experiments moves no interval.
    """
    shared = sorted(env for env in envs if raw and all(env in by_env for by_env in raw.values()))
    if len(shared) < 2:
        return _EnvSelection(shared, [])
    single = [shown_env if shown_env in shared else shared[0]]
    if len(raw) == 1:
        return _EnvSelection(single, [])
    counted = [env for env in shared if np.ptp(_score_range(raw, env)) > 0] or single
    return _EnvSelection(counted, [env for env in shared if env not in counted])


def _score_range(raw: _RawScores, env: str) -> tuple[float, float]:
    pooled = np.concatenate([by_env[env] for by_env in raw.values()])
    return float(pooled.min()), float(pooled.max())


def _normalise(scores: Float64Array, scale: tuple[float, float] | None) -> Float64Array:
    low, high = scale or (0, 1)
    return (scores - low) / (high - low)


def _summarise_method(label: str, samples: SamplesByEnv, counted_envs: Sequence[str]) -> MethodResult:
    runs = [run for sample in samples.values() for run in sample.runs]
    left_out: dict[str, list[Run]] = defaultdict(list)
    for env, sample in samples.items():
        for reason, omitted in sample.left_out.items():
            left_out[reason] += omitted
        if sample.scored and env not in counted_envs:
            reason = f"on {environments.display_name(env)}, which does not count"
            left_out[reason] = [result.run for result in sample.scored]
    scored = [result for env, sample in samples.items() if env in counted_envs for result in sample.scored]
    return MethodResult(
        label=label,
        experiments=list(dict.fromkeys(run.experiment_id for run in runs)),
        scored=len(scored),
        under_way=sum(len(sample.under_way) for sample in samples.values()),
        left_out=sum(map(len, left_out.values())),
        omissions=[
            results.Omission(reason=reason, runs=[run.pk for run in omitted], seeds=[run.seed for run in omitted])
            for reason, omitted in left_out.items()
        ],
        trained_further=[result.run.pk for result in scored if result.was_trained_further],
        replay_lost=[run.pk for run in runs if run.execution.replay_lost_at is not None],
        by_env={env: _env_score(sample) for env, sample in samples.items()},
        emulated=any(run.execution.emulated for run in runs),
    )


def _env_score(sample: ScoreSample) -> results.EnvScore:
    if not sample.scored:
        return results.EnvScore(scored=0, steps=None, iqm=None)
    steps = [result.steps for result in sample.scored]
    iqm = BootstrapInterval.from_estimate(statistics.interquartile_mean([sample.scores]))
    return results.EnvScore(scored=len(steps), steps=(min(steps), max(steps)), iqm=iqm)


def _profile_thresholds(scores: Mapping[str, EnvScores]) -> Float64Array:
    """The thresholds are evenly spaced. If there are few scores they include those too, as the profiles drop there."""
    if not scores:
        return np.zeros(0)
    pooled = np.concatenate([env_scores for by_env in scores.values() for env_scores in by_env])
    margin = 0.03 * (np.ptp(pooled) or abs(pooled[0]) or 1)
    spaced = np.linspace(pooled.min() - margin, pooled.max() + margin, _PROFILE_THRESHOLDS, dtype=np.float64)
    return np.union1d(spaced, pooled if len(pooled) <= _PROFILE_THRESHOLDS else [pooled.max()])


def _add_statistics(
    result: MethodResult, scores: EnvScores, baseline: EnvScores | None, thresholds: Float64Array
) -> None:
    result.has_too_few = min(map(len, scores)) < MIN_SEEDS
    result.iqm = BootstrapInterval.from_estimate(statistics.interquartile_mean(scores))
    if baseline:
        result.improvement = BootstrapInterval.from_estimate(statistics.probability_of_improvement(scores, baseline))
    profile = statistics.performance_profile(scores, thresholds)
    low, high = (end.tolist() if np.isfinite(end).all() else None for end in (profile.low, profile.high))
    result.profile = results.PerformanceProfile(y=profile.value.tolist(), low=low, high=high)


def _missing_seeds(samples: SamplesByEnv) -> dict[int, int]:
    """Returns the seeds to add, by experiment, where a method has too few even with those that are under way."""
    missing = {}
    for sample in samples.values():
        count = len(sample.results) + len(sample.under_way)
        trained = [run.experiment for run in sample.runs if not run.experiment.source]
        if trained and count < MIN_SEEDS and len(trained[0].document["seeds"]) + RECOMMENDED_SEEDS <= MAX_SEEDS:
            missing[trained[0].pk] = RECOMMENDED_SEEDS - count
    return missing

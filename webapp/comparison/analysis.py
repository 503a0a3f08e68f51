"""Comparing experiments by their runs' scores, as Agarwal et al. (2021) advise."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import BaseModel, Field

from triga.core.protocol import Finite, Name
from triga.core.spec import MAX_SEEDS
from triga.webapp.comparison import environments, methods
from triga.webapp.comparison.cautions import cautions
from triga.webapp.comparison.results import (
    Comparison,
    Contender,
    EnvScore,
    Interval,
    Omission,
    PerformanceProfile,
    Score,
)
from triga.webapp.comparison.samples import ScoreSample
from triga.webapp.comparison.time_to_target import Reaching
from triga.webapp.comparison.verdict import ENOUGH, TOO_FEW, verdict
from triga.webapp.experiments.models import Run
from triga.webapp.metrics import statistics
from triga.webapp.metrics.statistics import Numbers

_THRESHOLDS = 101

Samples = Mapping[str, ScoreSample]  # one contender's, by environment


class ComparisonOptions(BaseModel):
    by: Name = Field("", description="What makes experiments one contender: experiment, name, settings, or a setting.")
    baseline: int = Field(0, ge=0, description="A place among the contenders.")
    score: Score | None = Field(
        None, description="Unset is final, or return where all runs are imported or logged and none was evaluated."
    )
    env: Name | None = Field(None, description="The one on which the target is timed. Unset is the first.")
    target: Finite | None = None


def compare(runs: Sequence[Run], options: ComparisonOptions) -> Comparison:
    experiments = list(dict.fromkeys(run.experiment for run in runs))
    env_of, settings = environments.resolve(experiments), methods.settings_of(runs)
    envs = list(dict.fromkeys(env_of.values()))
    env = options.env.strip() if options.env is not None and options.env.strip() in envs else envs[0]
    differing, by = methods.differences(settings), options.by or methods.usual_grouping(experiments, env_of)
    label_of = dict(zip(experiments, methods.labels(experiments, env_of, differing, by), strict=True))
    groups: dict[str, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        groups[label_of[run.experiment]][env_of[run.experiment_id]].append(run)

    score = options.score or _usual_score(runs)
    samples = {label: {it: ScoreSample(own[it], score, settings) for it in own} for label, own in groups.items()}
    raw = _raw_scores(samples, envs)
    counted, tied = _counted_envs(raw, envs, env)
    pooled = {it: np.concatenate([own[it] for own in raw.values()]) for it in counted}
    scales = {it: (float(each.min()), float(each.max())) for it, each in pooled.items() if len(counted) > 1}
    scores = {label: [_scaled(own[it], scales.get(it)) for it in counted] for label, own in raw.items() if counted}
    thresholds = (
        _thresholds(np.concatenate([each for own in scores.values() for each in own])) if scores else np.zeros(0)
    )

    on_env = {label: own[env].results if env in own else [] for label, own in samples.items()}
    reaching = Reaching(list(on_env.values()), options.target)
    place = min(options.baseline, len(groups) - 1)
    baseline = list(groups)[place]
    found = []
    for label, own in samples.items():
        contender = _contender(label, own, counted)
        contender.reach = reaching.of(on_env[label])
        if label in scores:
            _judge(contender, scores[label], scores.get(baseline) if label != baseline else None, thresholds)
        found.append(contender)
    warnings = cautions(samples, settings, env_of)
    return Comparison(
        experiments=[each.pk for each in experiments],
        differences=differing,
        by=by,
        contenders=found,
        baseline=place,
        score=score,
        envs=envs,
        experiment_envs=env_of,
        scored_envs=[it for it in envs if it in counted],
        tied_envs=tied,
        scales=scales,
        thresholds=thresholds.tolist(),
        env=env,
        target=reaching.target,
        target_metric=reaching.metric,
        verdict=verdict(found, scores, counted, score),
        cautions=warnings,
        caution=" ".join(warnings),
        seeds_wanted={number: count for own in samples.values() for number, count in _seeds_wanted(own).items()},
    )


def _usual_score(runs: Sequence[Run]) -> Score:
    """A run that lacks a final evaluation never changes how the others are scored."""
    has_no_evaluations = all(run.experiment.source and run.eval_mean is None for run in runs)
    return "return" if has_no_evaluations else "final"


def _raw_scores(samples: Mapping[str, Samples], envs: Sequence[str]) -> dict[str, dict[str, Numbers]]:
    """By contender and environment, where there are any. Beside named environments, an unnamed one has none."""
    known = [env for env in envs if env != environments.UNNAMED] or envs
    raw = {
        label: {env: sample.scores for env, sample in own.items() if sample.scored and env in known}
        for label, own in samples.items()
    }
    return {label: own for label, own in raw.items() if own}


def _counted_envs(
    raw: Mapping[str, Mapping[str, Numbers]], envs: Sequence[str], shown: str
) -> tuple[list[str], list[str]]:
    """The environments that count, and those that do not because all of their scores tie.

    Several can be pooled only on a scale, which needs rival contenders and scores that differ. Without one, the
    scores are those of a single environment. They are sorted so that the experiments' order moves no interval.
    """
    shared = sorted(env for env in envs if raw and all(env in own for own in raw.values()))
    if len(shared) < 2:
        return shared, []
    single = [shown if shown in shared else shared[0]]
    if len(raw) == 1:
        return single, []
    counted = [env for env in shared if np.ptp(np.concatenate([own[env] for own in raw.values()])) > 0] or single
    return counted, [env for env in shared if env not in counted]


def _scaled(scores: Numbers, scale: tuple[float, float] | None) -> Numbers:
    return (scores - scale[0]) / (scale[1] - scale[0]) if scale else scores


def _contender(label: str, samples: Samples, counted: Sequence[str]) -> Contender:
    runs = [run for sample in samples.values() for run in sample.runs]
    left_out: dict[str, list[Run]] = defaultdict(list)
    for env, sample in samples.items():
        for reason, own in sample.left_out.items():
            left_out[reason] += own
        if sample.scored and env not in counted:
            left_out[f"on {environments.title(env)}, which does not count"] = [each.run for each in sample.scored]
    scored = [each for env, sample in samples.items() if env in counted for each in sample.scored]
    return Contender(
        label=label,
        experiments=list(dict.fromkeys(run.experiment_id for run in runs)),
        scored=len(scored),
        under_way=sum(len(sample.under_way) for sample in samples.values()),
        left_out=sum(map(len, left_out.values())),
        omissions=[
            Omission(reason=reason, runs=[run.pk for run in own], seeds=[run.seed for run in own])
            for reason, own in left_out.items()
        ],
        trained_further=[each.run.pk for each in scored if each.went_further],
        replay_lost=[run.pk for run in runs if run.replay_lost_at is not None],
        by_env={env: _env_score(sample) for env, sample in samples.items()},
        emulated=any(run.emulated for run in runs),
    )


def _env_score(sample: ScoreSample) -> EnvScore:
    if not sample.scored:
        return EnvScore(scored=0, steps=None, iqm=None)
    steps = [each.steps for each in sample.scored]
    iqm = Interval.of(statistics.interquartile_mean([sample.scores]))
    return EnvScore(scored=len(steps), steps=(min(steps), max(steps)), iqm=iqm)


def _thresholds(scores: Numbers) -> Numbers:
    margin = 0.03 * (np.ptp(scores) or abs(scores[0]) or 1)
    even = np.linspace(scores.min() - margin, scores.max() + margin, _THRESHOLDS, dtype=np.float64)
    return np.union1d(even, scores if len(scores) <= _THRESHOLDS else [scores.max()])  # where the shares fall


def _judge(contender: Contender, scores: list[Numbers], baseline: list[Numbers] | None, thresholds: Numbers) -> None:
    contender.has_too_few = min(map(len, scores)) < TOO_FEW
    contender.iqm = Interval.of(statistics.interquartile_mean(scores))
    if baseline:
        contender.improvement = Interval.of(statistics.probability_of_improvement(scores, baseline))
    shares, *bounds = statistics.performance_profile(scores, thresholds)
    low, high = (each.tolist() if np.isfinite(each).all() else None for each in bounds)
    contender.profile = PerformanceProfile(y=shares.tolist(), low=low, high=high)


def _seeds_wanted(samples: Samples) -> dict[int, int]:
    """For each environment on which one contender has too few, even with those that are under way."""
    wanted = {}
    for sample in samples.values():
        count = len(sample.results) + len(sample.under_way)
        trained = [run.experiment for run in sample.runs if not run.experiment.source]
        if trained and count < TOO_FEW and len(trained[0].document["seeds"]) + ENOUGH <= MAX_SEEDS:
            wanted[trained[0].pk] = ENOUGH - count
    return wanted

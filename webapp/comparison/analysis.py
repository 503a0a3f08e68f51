"""Comparing experiments by their runs' scores, as Agarwal et al. (2021) advise."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, Field

from triga.webapp.comparison import contenders
from triga.webapp.comparison.contenders import env_of
from triga.webapp.comparison.reaching import Reaching
from triga.webapp.comparison.results import Comparison, Contender, Interval, Profile, Score
from triga.webapp.experiments.models import Run
from triga.webapp.experiments.states import State
from triga.webapp.metrics import statistics
from triga.webapp.metrics.statistics import Numbers
from triga.workers.protocol import Finite, Name
from triga.workers.spec import MAX_SEEDS

TOO_FEW, ENOUGH = 5, 10  # seeds: under the first no verdict is given, and from the second the intervals hold
_THRESHOLDS = 101
_LIKE_BUDGETS = 1.1  # whole rollouts make equal budgets differ a little
_LARGEST_SCORE = 1e150  # beyond it, arithmetic on a score would overflow

Scores = dict[str, Numbers]  # by environment


class Options(BaseModel):
    by: Name = Field("", description="What makes experiments one contender: experiment, name, settings, or a setting.")
    baseline: int = Field(0, ge=0, description="A place among the contenders.")
    score: Score | None = Field(None, description="Unset is final, if every finished run has been evaluated.")
    env: Name | None = Field(None, description="The one on which the target is timed. Unset is the first.")
    target: Finite | None = None


def compare(runs: Sequence[Run], options: Options) -> Comparison:
    experiments = list(dict.fromkeys(run.experiment for run in runs))
    differing, by = contenders.differences(experiments), options.by or contenders.usual_grouping(experiments)
    label_of = dict(zip(experiments, contenders.labels(experiments, differing, by), strict=True))
    groups: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        groups[label_of[run.experiment]].append(run)

    is_evaluated = all(run.eval_mean is not None for run in runs if run.state == State.FINISHED)
    score: Score = options.score or ("final" if is_evaluated else "return")
    envs = list(dict.fromkeys(map(env_of, experiments)))
    raw = {label: known for label, own in groups.items() if (known := _scores(own, score))}
    shared = [env for env in envs if raw and all(env in each for each in raw.values())]
    pooled = {env: np.concatenate([each[env] for each in raw.values()]) for env in shared}
    scales = {env: (float(each.min()), float(each.max())) for env, each in pooled.items() if len(shared) > 1}
    scores = {label: [_scaled(each[env], scales.get(env)) for env in shared] for label, each in raw.items() if shared}
    thresholds = (
        _thresholds(np.concatenate([each for own in scores.values() for each in own])) if scores else np.zeros(0)
    )

    env = options.env.strip() if options.env is not None and options.env.strip() in envs else envs[0]
    finished = {label: [run for run in own if run.state == State.FINISHED] for label, own in groups.items()}
    on_env = {label: [run for run in own if env_of(run.experiment) == env] for label, own in finished.items()}
    reaching = Reaching(list(on_env.values()), options.target)
    place = min(options.baseline, len(groups) - 1)
    baseline = list(groups)[place]

    found = []
    for label, own in groups.items():
        scored, under_way = sum(map(len, raw.get(label, {}).values())), sum(run.active for run in own)
        contender = Contender(
            label=label,
            experiments=list(dict.fromkeys(run.experiment_id for run in own)),
            scored=scored,
            under_way=under_way,
            emulated=any(run.emulated for run in own),
            left_out=len(own) - scored - under_way,
            reach=reaching.of(on_env[label]),
        )
        if label in scores:
            _judge(contender, scores[label], scores.get(baseline) if label != baseline else None, thresholds)
        found.append(contender)
    return Comparison(
        experiments=[each.pk for each in experiments],
        differences=differing,
        by=by,
        contenders=found,
        baseline=place,
        score=score,
        envs=envs,
        scored_envs=shared,
        scales=scales,
        thresholds=thresholds.tolist(),
        env=env,
        target=reaching.target,
        target_metric=reaching.metric,
        verdict=_verdict(found, scores, has_scores=bool(raw)),
        caution=_unequal_budgets([run for own in finished.values() for run in own]),
        seeds_wanted={number: count for own in groups.values() for number, count in _seeds_wanted(own).items()},
    )


def _scores(runs: Sequence[Run], score: Score) -> Scores:
    found = defaultdict(list)
    for run in runs:
        value = run.eval_mean if score == "final" else run.last_return
        if run.state == State.FINISHED and value is not None and abs(value) < _LARGEST_SCORE:
            found[env_of(run.experiment)].append(value)
    return {env: np.array(values) for env, values in found.items()}


def _scaled(scores: Numbers, scale: tuple[float, float] | None) -> Numbers:
    if not scale:
        return scores
    return (scores - scale[0]) / (scale[1] - scale[0]) if scale[1] > scale[0] else np.full(len(scores), 0.5)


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
    contender.profile = Profile(y=shares.tolist(), low=low, high=high)


def _verdict(found: list[Contender], scores: dict[str, list[Numbers]], has_scores: bool) -> str:
    if not scores:
        return (
            "They have no environment in common, so their scores cannot be compared."
            if has_scores
            else "No run has finished with a score yet."
        )
    ranked = sorted((each for each in found if each.iqm), key=lambda each: -each.iqm.value if each.iqm else 0)
    if len(ranked) == 1:
        return f"Only {ranked[0].label} has a score so far." if len(found) > 1 else ""
    first, second = ranked[:2]
    if first.has_too_few or second.has_too_few:
        return f"There are too few seeds to tell {first.label} from {second.label}: each needs at least {TOO_FEW}."
    chance = statistics.probability_of_improvement(scores[first.label], scores[second.label])
    if chance.value < 0.5 and first.iqm and second.iqm and first.iqm.value == second.iqm.value:  # as at a top score
        first, second = second, first
        chance = statistics.probability_of_improvement(scores[first.label], scores[second.label])
    odds = f"a run of it wins {chance.value:.0%} of the time ({chance.low:.0%} to {chance.high:.0%})"
    if chance.low <= 0.5 or not _is_beyond_chance(chance.value, scores[first.label], scores[second.label]):
        return f"These seeds do not show that {first.label} is better than {second.label}: {odds}."
    caution = " The best of many is partly lucky, so confirm it on fresh seeds." * (len(ranked) > 2)
    return f"{first.label} is better than {second.label}{', the runner-up' * (len(ranked) > 2)}: {odds}.{caution}"


def _is_beyond_chance(improvement: float, ours: list[Numbers], theirs: list[Numbers]) -> bool:
    """Mann and Whitney's test at 5%. With five seeds the bootstrap alone calls one pair of equals in ten unequal."""
    sizes = [(len(own), len(other)) for own, other in zip(ours, theirs, strict=True)]
    deviation = math.sqrt(sum((n + m + 1) / (12 * n * m) for n, m in sizes)) / len(sizes)
    half_a_pair = 0.5 / min(n * m for n, m in sizes) / len(sizes)
    return improvement - half_a_pair - 0.5 > 1.96 * deviation


def _unequal_budgets(runs: Sequence[Run]) -> str:
    for env in dict.fromkeys(env_of(run.experiment) for run in runs):
        steps = [run.total_steps for run in runs if env_of(run.experiment) == env]
        if max(steps) > _LIKE_BUDGETS * min(steps):
            where = f"On {env}, the" if env else "The"
            return (
                f"{where} runs trained for {min(steps):,} to {max(steps):,} steps, so final scores favour the longer."
            )
    return ""


def _seeds_wanted(runs: Sequence[Run]) -> dict[int, int]:
    """For each environment on which one contender has too few, even with those that are under way."""
    wanted = {}
    for env in {env_of(run.experiment) for run in runs}:
        own = [run for run in runs if env_of(run.experiment) == env]
        count = sum(run.active or run.state == State.FINISHED for run in own)
        trained = [run for run in own if not run.experiment.source]
        if trained and count < TOO_FEW and len(trained[0].experiment.document["seeds"]) + ENOUGH <= MAX_SEEDS:
            wanted[trained[0].experiment_id] = ENOUGH - count
    return wanted

"""Writes the sentence that says whether the best method is better than the runner-up."""

from collections.abc import Mapping, Sequence

from triga.webapp.comparison import environments
from triga.webapp.comparison.results import SCORE_NAMES, MethodResult, ScoreKind
from triga.webapp.metrics import statistics
from triga.webapp.metrics.statistics import EnvScores

MIN_SEEDS = 5  # With fewer, no verdict is given.
RECOMMENDED_SEEDS = 10  # With this many, the intervals hold.
_SIGNIFICANCE = 0.05


def write_verdict(
    methods: Sequence[MethodResult], scores: Mapping[str, EnvScores], envs: Sequence[str], score_kind: ScoreKind
) -> str:
    """`scores` has each method that can be ranked, with an array for each of `envs`."""
    if not scores:
        if any(env_score.scored for method in methods for env_score in method.by_env.values()):
            return "They have no environment in common, so their scores cannot be compared."
        return "No run has finished with a score yet."
    iqms = {method.label: method.iqm.value for method in methods if method.iqm}
    ranked = sorted(iqms, key=lambda label: -iqms[label])
    if len(ranked) == 1:
        return f"Only {ranked[0]} has a {SCORE_NAMES[score_kind]} so far." if len(methods) > 1 else ""
    first, second = ranked[:2]
    if shortage := _describe_seed_shortage({label: scores[label] for label in (first, second)}, envs):
        return f"There are too few seeds to tell {first} from {second}: {shortage}."

    improvement = statistics.probability_of_improvement(scores[first], scores[second])
    if improvement.value < 0.5 and iqms[first] == iqms[second]:  # IQMs often tie at an environment's top score.
        first, second = second, first
        improvement = statistics.probability_of_improvement(scores[first], scores[second])
    # With five seeds, the bootstrap alone calls one pair of equals in ten unequal.
    p_value = statistics.mann_whitney_p(scores[first], scores[second])
    evidence = (
        f"its probability of improvement is {improvement.value:.0%} ({improvement.low:.0%} to {improvement.high:.0%}) "
        f"by {SCORE_NAMES[score_kind]}, and the Mann-Whitney test gives p = {p_value:.2g}"
    )
    if improvement.low <= 0.5 or p_value >= _SIGNIFICANCE:
        return f"These seeds do not show that {first} is better than {second}: {evidence}."
    if len(ranked) == 2:
        return f"{first} is better than {second}: {evidence}."
    advice = "The best of many is partly lucky, so confirm it on fresh seeds."
    return f"{first} is better than {second}, the runner-up: {evidence}. {advice}"


def _describe_seed_shortage(scores: Mapping[str, EnvScores], envs: Sequence[str]) -> str:
    shortages = []
    for label, by_env in scores.items():
        for env, env_scores in zip(envs, by_env, strict=True):
            if len(env_scores) < MIN_SEEDS:
                on_env = f" on {environments.display_name(env)}" if len(envs) > 1 else ""
                shortages.append(f"{label} has {len(env_scores)}{on_env}")
    where = " on each environment" if len(envs) > 1 else ""
    return f"each needs at least {MIN_SEEDS}{where}, and {', '.join(shortages)}" if shortages else ""

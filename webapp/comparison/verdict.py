"""The sentence that says whether one contender is better than the next."""

from collections.abc import Mapping, Sequence

from triga.webapp.comparison import environments
from triga.webapp.comparison.results import SCORE_NAMES, Contender, Score
from triga.webapp.metrics import statistics
from triga.webapp.metrics.statistics import Scores

TOO_FEW, ENOUGH = 5, 10  # seeds: under the first no verdict is given, and from the second the intervals hold
_SIGNIFICANCE = 0.05


def verdict(found: Sequence[Contender], scores: Mapping[str, Scores], envs: Sequence[str], score: Score) -> str:
    """`scores` has each contender that can be ranked, with an array for each of `envs`."""
    if not scores:
        if any(own.scored for each in found for own in each.by_env.values()):
            return "They have no environment in common, so their scores cannot be compared."
        return "No run has finished with a score yet."
    iqms = {each.label: each.iqm.value for each in found if each.iqm}
    ranked = sorted(iqms, key=lambda label: -iqms[label])
    if len(ranked) == 1:
        return f"Only {ranked[0]} has a {SCORE_NAMES[score]} so far." if len(found) > 1 else ""
    first, second = ranked[:2]
    if short := _short_of_seeds({label: scores[label] for label in (first, second)}, envs):
        return f"There are too few seeds to tell {first} from {second}: {short}."

    chance = statistics.probability_of_improvement(scores[first], scores[second])
    if chance.value < 0.5 and iqms[first] == iqms[second]:  # as at a top score
        first, second = second, first
        chance = statistics.probability_of_improvement(scores[first], scores[second])
    # With five seeds, the bootstrap alone calls one pair of equals in ten unequal.
    p_value = statistics.mann_whitney_p(scores[first], scores[second])
    odds = (
        f"a run of it wins {chance.value:.0%} of the time ({chance.low:.0%} to {chance.high:.0%}) "
        f"by {SCORE_NAMES[score]}, and the Mann-Whitney test gives p = {p_value:.2g}"
    )
    if chance.low <= 0.5 or p_value >= _SIGNIFICANCE:
        return f"These seeds do not show that {first} is better than {second}: {odds}."
    if len(ranked) == 2:
        return f"{first} is better than {second}: {odds}."
    return (
        f"{first} is better than {second}, the runner-up: {odds}. "
        "The best of many is partly lucky, so confirm it on fresh seeds."
    )


def _short_of_seeds(scores: Mapping[str, Scores], envs: Sequence[str]) -> str:
    short = [
        f"{label} has {len(own)} on {environments.title(env)}" if len(envs) > 1 else f"{label} has {len(own)}"
        for label, by_env in scores.items()
        for env, own in zip(envs, by_env, strict=True)
        if len(own) < TOO_FEW
    ]
    if not short:
        return ""
    where = " on each environment" if len(envs) > 1 else ""
    return f"each needs at least {TOO_FEW}{where}, and {', '.join(short)}"

"""What a reader must know before trusting a comparison's scores."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from triga.webapp.comparison import environments
from triga.webapp.comparison.methods import Settings, differing_keys
from triga.webapp.comparison.samples import ScoreSample
from triga.webapp.experiments.models import Run

_LIKE_BUDGETS = 1.1  # whole rollouts make equal budgets differ a little
_MOST_LISTED = 8
_NAMED_FIRST = ("code", "env_module", "starting_weights", "source", "env_kwargs", "wrappers", "steps")


def cautions(
    samples: Mapping[str, Mapping[str, ScoreSample]], settings: Settings, envs: Mapping[int, str]
) -> list[str]:
    """`samples` is by contender, and then by environment."""
    runs = {label: [run for sample in own.values() for run in sample.runs] for label, own in samples.items()}
    return [
        *_assumed_environments([run for own in runs.values() for run in own], envs),
        *_unequal_budgets(samples),
        *_unlike_experiments(runs, settings),
        *_unlike_libraries(runs),
        *_lost_replays(runs),
    ]


def _assumed_environments(runs: Sequence[Run], envs: Mapping[int, str]) -> Iterator[str]:
    unnamed = [each for each in dict.fromkeys(run.experiment for run in runs) if not environments.given_env(each)]
    if not unnamed or not any(envs.values()):
        return
    env = envs[unnamed[0].pk]
    outcome = f"it is taken to be {env}" if env else "those runs cannot be compared with the others"
    yield f"No environment is set for {_listed(each.name for each in unnamed)}, so {outcome}."


def _unequal_budgets(samples: Mapping[str, Mapping[str, ScoreSample]]) -> Iterator[str]:
    budgets: dict[str, list[int]] = defaultdict(list)
    for own in samples.values():
        for env, sample in own.items():
            budgets[env] += [each.steps for each in sample.scored]
    for env, steps in budgets.items():
        if steps and max(steps) > _LIKE_BUDGETS * min(steps):
            where = f"On {env}, the" if env else "The"
            yield f"{where} runs trained for {min(steps):,} to {max(steps):,} steps, so final scores favour the longer."


def _unlike_experiments(runs: Mapping[str, Sequence[Run]], settings: Settings) -> Iterator[str]:
    for label, own in runs.items():
        keys = [
            key for key in differing_keys(settings, dict.fromkeys(run.experiment_id for run in own)) if key != "env"
        ]
        if keys:
            keys.sort(key=lambda key: key.partition(".")[0] not in _NAMED_FIRST)
            yield f"{label} pools experiments that differ in {_listed(keys)}."


def _unlike_libraries(runs: Mapping[str, Sequence[Run]]) -> Iterator[str]:
    numbers = [run.pk for own in runs.values() for run in own]
    versions = dict(Run.objects.filter(pk__in=numbers).values_list("pk", "versions"))  # they are not loaded with a run

    def mixed(runs: Iterable[int]) -> dict[str, str]:
        found = defaultdict(set)
        for run in runs:
            for library, version in versions.get(run, {}).items():
                found[library].add(version)
        return {library: f"{library} ({_listed(sorted(own))})" for library, own in found.items() if len(own) > 1}

    between_contenders = mixed(numbers)
    for label, own in runs.items():
        if libraries := mixed(run.pk for run in own):
            yield f"{label} pools runs with different versions of {_listed(libraries.values())}."
            between_contenders = {name: it for name, it in between_contenders.items() if libraries.get(name) != it}
    if between_contenders:
        yield f"The contenders ran with different versions of {_listed(between_contenders.values())}."


def _lost_replays(runs: Mapping[str, Sequence[Run]]) -> Iterator[str]:
    for label, own in runs.items():
        lost = [f"seed {run.seed} at step {run.replay_lost_at:,}" for run in own if run.replay_lost_at is not None]
        if lost:
            yield f"In {label}, {_listed(lost)} resumed with an empty replay, which changes learning from there on."


def _listed(items: Iterable[str]) -> str:
    words = list(items)
    if len(words) > _MOST_LISTED:
        words[_MOST_LISTED - 1 :] = [f"{len(words) - _MOST_LISTED + 1} more"]
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"

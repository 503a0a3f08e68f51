"""Finds what a reader must know before trusting a comparison's scores."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from triga.webapp.comparison import environments
from triga.webapp.comparison.methods import SettingsByExperiment, differing_keys
from triga.webapp.comparison.samples import RunScore, SamplesByEnv
from triga.webapp.experiments.models import Run

_EQUAL_BUDGET_RATIO = 1.1  # Whole rollouts make equal budgets differ a little.
_MAX_LISTED = 8
_LISTED_FIRST = (
    "code",
    "env_module",
    "starting_weights",
    "source",
    "env_kwargs",
    "wrappers",
    "curriculum",
    "steps",
    "stop",
)
_EARLY_STOPS = {
    "reward_threshold": "stopped at a return. Their final scores show only that, so compare their steps.",
    "no_improvement": "stopped when they no longer improved. Their final scores are often below their best.",
    "time_limit": "stopped at their time limit. Their steps depend on the speed of their devices.",
    "callback": "were stopped early by a script.",
}

_RunsByMethod = Mapping[str, Sequence[Run]]


def find_cautions(
    samples: Mapping[str, SamplesByEnv], settings: SettingsByExperiment, env_of: Mapping[int, str]
) -> list[str]:
    """`samples` is keyed by method."""
    by_method = {label: [run for sample in by_env.values() for run in sample.runs] for label, by_env in samples.items()}
    return [
        *_assumed_environments([run for runs in by_method.values() for run in runs], env_of),
        *_unequal_budgets(samples),
        *_early_stops(samples),
        *_curricula(by_method),
        *_mixed_settings(by_method, settings),
        *_mixed_library_versions(by_method),
        *_lost_replays(by_method),
    ]


def unequal_evaluation_intervals(runs: Iterable[Run]) -> Iterator[str]:
    """Warns where the steps to a return go by evaluations at unequal intervals. Another tool's is not known."""
    experiments = {run.experiment for run in runs if not run.experiment.source}
    intervals = [experiment.spec.evaluation_interval for experiment in experiments]
    if intervals and max(intervals) > _EQUAL_BUDGET_RATIO * min(intervals):
        yield (
            f"The runs were evaluated every {min(intervals):,} to {max(intervals):,} steps. A return counts as reached "
            "only at an evaluation, so the steps to it favour the runs that were evaluated more often."
        )


def _assumed_environments(runs: Sequence[Run], env_of: Mapping[int, str]) -> Iterator[str]:
    experiments = dict.fromkeys(run.experiment for run in runs)
    unnamed = [experiment for experiment in experiments if not environments.given_env(experiment)]
    if not unnamed or not any(env_of.values()):
        return
    env = env_of[unnamed[0].pk]
    outcome = f"it is taken to be {env}" if env else "those runs cannot be compared with the others"
    yield f"No environment is set for {_join_words(experiment.name for experiment in unnamed)}, so {outcome}."


def _unequal_budgets(samples: Mapping[str, SamplesByEnv]) -> Iterator[str]:
    results_by_env: dict[str, list[RunScore]] = defaultdict(list)
    for by_env in samples.values():
        for env, sample in by_env.items():
            results_by_env[env] += sample.scored
    for env, results in results_by_env.items():
        steps = [result.steps for result in results]
        if steps and max(steps) > _EQUAL_BUDGET_RATIO * min(steps):
            where = f"On {env}, the" if env else "The"
            all_at_threshold = all(result.cause == "reward_threshold" for result in results)
            effect = "" if all_at_threshold else ", so final scores favour the longer"
            yield f"{where} runs trained for {min(steps):,} to {max(steps):,} steps{effect}."


def _early_stops(samples: Mapping[str, SamplesByEnv]) -> Iterator[str]:
    has_uneven_seeds = False
    for label, by_env in samples.items():
        scored = [result for sample in by_env.values() for result in sample.scored]
        for cause, explanation in _EARLY_STOPS.items():
            if count := sum(result.cause == cause for result in scored):
                yield f"In {label}, {count:,} of {len(scored):,} runs {explanation}"
                has_uneven_seeds |= len({result.steps for result in scored}) > 1
    if has_uneven_seeds:
        yield "Where a curve is dashed, it is of the seeds that had not stopped yet."


def _curricula(by_method: _RunsByMethod) -> Iterator[str]:
    for label, runs in by_method.items():
        specs = [run.experiment.spec for run in runs if run.experiment.curriculum]
        if levels := dict.fromkeys(spec.evaluated_level or "evaluation.env_kwargs" for spec in specs):
            yield (
                f"{label} follows a curriculum, so its training returns are those of the level that it was on. "
                f"It is evaluated with {_join_words(levels)}."
            )


def _mixed_settings(by_method: _RunsByMethod, settings: SettingsByExperiment) -> Iterator[str]:
    for label, runs in by_method.items():
        experiments = dict.fromkeys(run.experiment_id for run in runs)
        if keys := [key for key in differing_keys(settings, experiments) if key != "env"]:
            keys.sort(key=lambda key: key.partition(".")[0] not in _LISTED_FIRST)
            yield f"{label} pools experiments that differ in {_join_words(keys)}."


def _mixed_library_versions(by_method: _RunsByMethod) -> Iterator[str]:
    all_runs = [run.pk for runs in by_method.values() for run in runs]
    # The versions are not loaded with a run.
    versions_by_run = dict(Run.objects.filter(pk__in=all_runs).values_list("pk", "execution__versions"))

    def describe_mixed(runs: Iterable[int]) -> dict[str, str]:
        by_library = defaultdict(set)
        for run in runs:
            for library, version in versions_by_run.get(run, {}).items():
                by_library[library].add(version)
        mixed = {library: sorted(versions) for library, versions in by_library.items() if len(versions) > 1}
        return {library: f"{library} ({_join_words(versions)})" for library, versions in mixed.items()}

    between_methods = describe_mixed(all_runs)
    for label, runs in by_method.items():
        if within := describe_mixed(run.pk for run in runs):
            yield f"{label} pools runs with different versions of {_join_words(within.values())}."
            between_methods = {name: text for name, text in between_methods.items() if within.get(name) != text}
    if between_methods:
        yield f"The methods ran with different versions of {_join_words(between_methods.values())}."


def _lost_replays(by_method: _RunsByMethod) -> Iterator[str]:
    for label, runs in by_method.items():
        steps = [(run.seed, run.execution.replay_lost_at) for run in runs]
        if lost := [f"seed {seed} at step {step:,}" for seed, step in steps if step is not None]:
            yield f"In {label}, {_join_words(lost)} resumed with an empty replay, which changes learning from there on."


def _join_words(items: Iterable[str]) -> str:
    words = list(items)
    if len(words) > _MAX_LISTED:
        words[_MAX_LISTED - 1 :] = [f"{len(words) - _MAX_LISTED + 1} more"]
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"

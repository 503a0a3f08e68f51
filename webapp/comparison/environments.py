"""Decides on which environment each experiment is compared."""

from collections.abc import Sequence

from triga.webapp.experiments.models import Experiment

UNNAMED = ""


def given_env(experiment: Experiment) -> str:
    return str(experiment.document.get("env", UNNAMED))


def resolve_envs(experiments: Sequence[Experiment]) -> dict[int, str]:
    """Returns each experiment's environment. For an imported or logged one, a user typed it, or left it out.

    Such a name matches another in any case. A missing one is taken to be the others', if they all have the same.
    """
    spellings: dict[str, str] = {}
    env_of = {experiment.pk: given_env(experiment) for experiment in experiments}
    for experiment in sorted(experiments, key=lambda experiment: bool(experiment.source)):  # Triga's own come first.
        spelling = spellings.setdefault(env_of[experiment.pk].casefold(), env_of[experiment.pk])
        if experiment.source:
            env_of[experiment.pk] = spelling
    named = set(env_of.values()) - {UNNAMED}
    return dict.fromkeys(env_of, named.pop()) if len(named) == 1 else env_of


def display_name(env: str) -> str:
    return env or "an unnamed environment"

"""On which environment each experiment is compared."""

from collections.abc import Sequence

from triga.webapp.experiments.models import Experiment

UNNAMED = ""


def given_env(experiment: Experiment) -> str:
    return str(experiment.document.get("env", UNNAMED))


def resolve(experiments: Sequence[Experiment]) -> dict[int, str]:
    """By experiment. A person types the environment of an imported or logged one, or leaves it out.

    Such a name matches another in any case. A missing one is taken to be the others', if they all have the same.
    """
    spellings: dict[str, str] = {}
    for experiment in sorted(experiments, key=lambda each: bool(each.source)):
        spellings.setdefault(given_env(experiment).casefold(), given_env(experiment))
    envs = {each.pk: spellings[given_env(each).casefold()] if each.source else given_env(each) for each in experiments}
    named = set(envs.values()) - {UNNAMED}
    if len(named) == 1:
        return dict.fromkeys(envs, named.pop())
    return envs


def title(env: str) -> str:
    return env or "an unnamed environment"

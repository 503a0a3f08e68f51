"""Sorts a built-in algorithm's config into what shapes its code, and the settings that its kernel reads at run time."""

from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from typing import Any, TypeVar

from triga.kernels.config import AgentConfig, SdeConfig
from triga.kernels.schedules import Schedule, as_schedule

C = TypeVar("C", bound=AgentConfig)

# Only the buffers, the exploration and the optimiser read these, and none of those is traced. Acting is traced
# for any number of environments.
UNTRACED_FIELDS = (
    "seed", "capacity", "normalisation", "partial_batches", "optimiser", "n_steps", "priorities", "noise",
    "external_batches", "epochs", "normalize_advantage", "envs", "critic_only", "hindsight",
)  # fmt: skip


def has_users_code(config: AgentConfig) -> bool:
    return bool(config.plugin or config.extractor)


def run_time_settings(config: AgentConfig) -> dict[str, float]:
    """Returns each number that changes no shape, by its name in the kernel."""
    settings: dict[str, float] = {}
    map_settings(config, settings.setdefault)
    return settings


def map_settings(config: C, function: Callable[[str, Any], Any]) -> C:
    """Returns the config with each run-time setting replaced by `function(name, value)`.

    A schedule is one setting, which the kernel keeps at its current value. The function gets its first value.
    """
    changes: dict[str, Any] = {}
    for field in fields(config):
        name, value = field.name, getattr(config, field.name)
        if name in config.numbers_with_schedules:
            changes[name] = function(name, float(as_schedule(value).first))
        elif isinstance(value, Schedule):
            changes[name] = Schedule.constant(function(name, float(value.first)))
        elif isinstance(value, SdeConfig):
            changes[name] = SdeConfig(*(function(f"sde_{part}", number) for part, number in value._asdict().items()))
        elif value is not None and field.type in (float, float | None):
            changes[name] = function(name, float(value))
        elif name in config.run_time_integers:
            changes[name] = function(name, value)
    return replace(config, **changes)


def read_schedules_at_run_time(agent: Any, symbol: Callable[[str, float], Any]) -> None:
    """Makes an agent with a user's code take each scheduled value from `symbol(name, first value)` while it is traced.

    Its other settings stay Python numbers. So does a plug-in's constant `ent_coef`, which its code may use as one.
    """
    config = agent.config
    if not config.plugin:
        numbers = {name: as_schedule(getattr(config, name)) for name in config.numbers_with_schedules}
        agent.config = config = replace(config, **numbers)
    symbols = {name: symbol(name, float(schedule.first)) for name, schedule in config.schedules.items()}
    agent.scheduled = lambda name, progress: symbols[name]
    hook = agent.stepped

    def stepped(phase: int) -> None:
        with agent.current_numbers(None):
            hook(phase)

    agent.stepped = stepped  # The compiler calls this hook itself, and not through `apply`.


def traced_fields(config: AgentConfig) -> Iterator[tuple[str, Any]]:
    """Yields what the generated source depends on."""
    blank = map_settings(config, lambda name, value: name)
    for field in fields(config):
        if field.name not in (*UNTRACED_FIELDS, "batch_size"):
            yield field.name, getattr(blank, field.name)

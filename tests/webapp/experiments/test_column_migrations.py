"""The migrations that rename columns and split the run's table keep every value, in both directions."""

from datetime import UTC, datetime

import pytest
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from triga.webapp.experiments.models import Attempt, Experiment, Run


def day(number):
    return datetime(2026, 1, number, 3, 4, 5, 678, UTC)


# For each old column of a run: its new table, its new name, and a value that is not its default.
MOVED = {
    "place": ("queue_entry", "position", 3),
    "promised": ("queue_entry", "awaits_preemption", True),
    "setback": ("queue_entry", "requeue_reason", "Preempted."),
    "restarts": ("queue_entry", "restarts", 2),
    "failed_on": ("queue_entry", "avoided_host", 7),
    "held": ("study_control", "is_held", True),
    "planned_on": ("study_control", "planned_device", 8),
    "due": ("study_control", "deadline", day(1)),
    "is_brief": ("study_control", "is_short", True),
    "halt_at": ("study_control", "halt_at", 2**40),
    "halt_mean": ("study_control", "halt_mean", -0.1),
    "only_evaluates": ("study_control", "only_evaluates", True),
    "is_disposable": ("study_control", "is_disposable", True),
    "device_name": ("execution", "device_name", "lab1/cpu"),
    "device_model": ("execution", "device_model", "型号"),
    "backend": ("execution", "backend", "opencl"),
    "backend_reason": ("execution", "backend_reason", "Asked."),
    "native_env": ("execution", "native_env", True),
    "native_env_reason": ("execution", "native_env_reason", "It fits."),
    "versions": ("execution", "versions", {"torch": "2", "numpy": "1"}),
    "placement": ("execution", "placement", {"seconds": 1e16}),
    "pulse": ("execution", "statistics", {"staleness": 1.5}),
    "segments": ("execution", "segments", [{"step": 0}]),
    "emulated": ("execution", "emulated", True),
    "replay_lost_at": ("execution", "replay_lost_at", 400),
    "origin": ("execution", "upload_digest", "a" * 64),
    "heard": ("execution", "script_last_seen", day(2)),
    "sparkline": ("summary", "sparkline", [[1, 0.5]]),
    "last_return": ("summary", "last_return", 0.5),
    "paced_since": ("summary", "training_started", day(3)),
    "paced_from": ("summary", "training_start_step", 9),
    "pace_samples": ("summary", "speed_samples", [[1, 2, 3.5]]),
}


@pytest.fixture
def old_model():
    """Takes the database back to before the migrations, and gives a function that returns a model of that time."""
    target = ("experiments", "0012_history_of_earlier_runs")

    def migrate_back():
        call_command("migrate", *target, verbosity=0)
        return MigrationExecutor(connection).loader.project_state(target).apps.get_app_config("experiments").get_model

    yield migrate_back
    call_command("migrate", verbosity=0)


def test_every_value_survives(host, launch, old_model):
    attempt = host.start_run(launch(seeds=[1, 2]))
    before = {model: list(model.objects.values()) for model in (Experiment, Run, Attempt)}
    untouched = Run.objects.with_details().get(seed=2)
    transitions = list(attempt.run.transitions.values())

    old_runs = old_model()("Run").objects
    assert old_runs.values_list("backend", "device_name", "steps_wanted").get(seed=1) == ("opencl", "lab1/cpu", 1000)
    old_runs.filter(seed=1).update(**{column: value for column, (_, _, value) in MOVED.items()})
    call_command("migrate", verbosity=0)

    assert {model: list(model.objects.values()) for model in before} == before
    assert list(attempt.run.transitions.values()) == transitions
    first, second = Run.objects.with_details()
    for table, name, value in MOVED.values():
        assert repr(getattr(getattr(first, table), name)) == repr(value)
        assert getattr(getattr(second, table), name) == getattr(getattr(untouched, table), name)


def test_the_models_match_their_migrations():
    call_command("makemigrations", "experiments", check=True, dry_run=True, verbosity=0)

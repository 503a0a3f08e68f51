"""Moves columns of the run's table into the four tables of its details.

The values are copied in SQL, so none is converted on the way.
"""

from typing import Any

from django.db import migrations

# For each table, the run's old column and the new one.
MOVED_COLUMNS = {
    "experiments_queueentry": {
        "place": "position",
        "promised": "awaits_preemption",
        "setback": "requeue_reason",
        "restarts": "restarts",
        "failed_on": "avoided_host",
    },
    "experiments_studycontrol": {
        "held": "is_held",
        "planned_on": "planned_device",
        "due": "deadline",
        "is_brief": "is_short",
        "halt_at": "halt_at",
        "halt_mean": "halt_mean",
        "only_evaluates": "only_evaluates",
        "is_disposable": "is_disposable",
    },
    "experiments_execution": {
        "device_name": "device_name",
        "device_model": "device_model",
        "backend": "backend",
        "backend_reason": "backend_reason",
        "native_env": "native_env",
        "native_env_reason": "native_env_reason",
        "versions": "versions",
        "placement": "placement",
        "pulse": "statistics",
        "segments": "segments",
        "emulated": "emulated",
        "replay_lost_at": "replay_lost_at",
        "origin": "upload_digest",
        "heard": "script_last_seen",
    },
    "experiments_runsummary": {
        "sparkline": "sparkline",
        "last_return": "last_return",
        "paced_since": "training_started",
        "paced_from": "training_start_step",
        "pace_samples": "speed_samples",
    },
}


def copy_to_details(apps: Any, schema_editor: Any) -> None:
    for table, columns in MOVED_COLUMNS.items():
        old = ", ".join(map(schema_editor.quote_name, columns.keys()))
        new = ", ".join(map(schema_editor.quote_name, columns.values()))
        schema_editor.execute(f"INSERT INTO {table} (run_id, {new}) SELECT id, {old} FROM experiments_run")
    run_deferred_checks(schema_editor)


def copy_to_runs(apps: Any, schema_editor: Any) -> None:
    for table, columns in MOVED_COLUMNS.items():
        old = ", ".join(map(schema_editor.quote_name, columns.keys()))
        new = ", ".join(map(schema_editor.quote_name, columns.values()))
        values = f"SELECT {new} FROM {table} WHERE run_id = experiments_run.id"
        schema_editor.execute(f"UPDATE experiments_run SET ({old}) = ({values})")
        schema_editor.execute(f"DELETE FROM {table}")
    run_deferred_checks(schema_editor)


def run_deferred_checks(schema_editor: Any) -> None:
    """PostgreSQL alters no table whose foreign keys have yet to be checked in the same transaction."""
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.connection.check_constraints()


class Migration(migrations.Migration):
    dependencies = [("experiments", "0014_run_details")]

    operations = [
        migrations.RunPython(copy_to_details, copy_to_runs),
        *(migrations.RemoveField("run", column) for columns in MOVED_COLUMNS.values() for column in columns),
    ]

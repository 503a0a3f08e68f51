"""Release 0.1.0 kept three states only in the wording of notes and reasons. This moves them into fields.

It also renames the keys of stored plans, from format 1 to format 2.
"""

import re
from typing import Any

from django.db import migrations

_PLANNING_FAILED = "It has no plan, so its runs go first come, first served."
_PAUSED = "It cannot end while runs are paused: "
_OUT_OF_TIME = "The sweep's time was up."
_PLAN_KEYS = {"made": "created", "grounds": "inputs_digest", "lanes": "concurrency", "brief": "short_run_stages"}


def store_states(apps: Any, schema_editor: Any) -> None:
    studies, steps, trials = (_rows(apps, schema_editor, model) for model in ("Study", "StudyStep", "Trial"))
    studies.filter(note__startswith=_PLANNING_FAILED).update(planning_failed=True)
    trials.filter(reason=_OUT_OF_TIME).update(out_of_time=True)
    for pk, reason in list(steps.filter(reason__startswith=_PAUSED).values_list("pk", "reason")):
        steps.filter(pk=pk).update(paused_runs=int(re.sub(r"\D", "", reason)), reason="")
    _rename_plan_keys(studies, _PLAN_KEYS, plan_format=2)


def restore_wording(apps: Any, schema_editor: Any) -> None:
    steps = _rows(apps, schema_editor, "StudyStep")
    for pk, count in list(steps.filter(state="running", paused_runs__gt=0).values_list("pk", "paused_runs")):
        steps.filter(pk=pk).update(reason=f"{_PAUSED}{count:,}. Resume or stop them.")
    old_keys = {new: old for old, new in _PLAN_KEYS.items()}
    _rename_plan_keys(_rows(apps, schema_editor, "Study"), old_keys, plan_format=1)


def _rows(apps: Any, schema_editor: Any, model: str) -> Any:
    return apps.get_model("studies", model).objects.using(schema_editor.connection.alias)


def _rename_plan_keys(studies: Any, names: dict[str, str], plan_format: int) -> None:
    for column in ("first_plan", "plan"):
        for pk, plan in list(studies.values_list("pk", column)):
            if plan:
                renamed = {names.get(key, key): value for key, value in plan.items()}
                studies.filter(pk=pk).update(**{column: renamed | {"format": plan_format}})


class Migration(migrations.Migration):
    dependencies = [("studies", "0005_state_fields")]

    operations = [migrations.RunPython(store_states, restore_wording)]

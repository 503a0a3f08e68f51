"""Decides what "Run again" launches, and whether that can give the same curves."""

from typing import Any

from triga.core.stages import TrainingSegment
from triga.webapp.experiments.models import Run
from triga.webapp.scheduling.placement.composer import pins_for_roles


def document_for(run: Run, fused: bool) -> dict[str, Any]:
    """Returns the spec of the run's first stage, pinned to the devices and back ends that it really used.

    With `fused`, an asynchronous run is put in one process instead, on any device.
    """
    execution = run.execution
    placement = execution.parsed_placement
    changes = {"seeds": [run.seed], "steps": run.stage_totals[0], "placement": "fused"}
    document: dict[str, Any] = run.experiment.document | changes
    if fused and is_asynchronous(run):
        return document | {"env_processes": 0}
    if placement:
        resources = document["resources"] | {"cores": document["resources"]["cores"] or placement.cores}
        document |= {"placement": pins_for_roles(placement.roles), "resources": resources}
    elif run.attempts.exists():
        document["placement"] = {"fused": execution.device_name}
    if not placement or placement.is_fused:
        document |= {"backend": execution.backend, "native_env": execution.native_env}
    return document


def is_asynchronous(run: Run) -> bool:
    """Whether the run's processes did not wait for each other, so that their timing decided what it learnt from."""
    spec = run.experiment.spec
    is_split = len(run.execution.roles) > 1 or any(segment["is_split"] for segment in run.execution.segments)
    if spec.is_asynchronous:
        return is_split or bool(spec.env_processes)
    return is_split and spec.is_off_policy


def explain_unrepeatable(run: Run) -> list[str]:
    """Returns each reason why running it again would not give the same curves."""
    execution = run.execution
    if run.experiment.source or not execution.backend:
        return []
    reasons = []
    if is_asynchronous(run):
        reasons.append("It ran in several processes, whose steps reach the learner in any order.")
    for stage in run.stages:
        if stage.changes:
            reasons.append(f"Its inputs were changed at step {stage.reached:,}.")
        elif not stage.finished:
            reasons.append(f"Its total of steps was changed at step {stage.reached:,}, before it had finished.")
    if "time_limit" in (run.cause, *(stage.cause for stage in run.stages)):
        reasons.append("It was stopped by its time limit, which another run would reach at another step.")
    if execution.replay_lost_at is not None:
        reasons.append(f"It resumed without its replay at step {execution.replay_lost_at:,}.")

    segments = [TrainingSegment.model_validate(stored) for stored in execution.segments if stored["step"] < run.step]
    stage_ends = {0, *(stage.reached for stage in run.stages)}
    for segment in segments:
        if segment.step not in stage_ends and (segment.is_split or not segment.native_env):
            reasons.append(f"It was resumed at step {segment.step:,}, which started its episodes afresh.")
            break
    for segment in segments:
        if segment.model_dump(exclude={"step"}) != segments[0].model_dump(exclude={"step"}):
            reasons.append(f"It moved to another device, back end or number of threads at step {segment.step:,}.")
            break
    return reasons


def changes_since_original(run: Run) -> list[str]:
    """Returns how a repeat's device, libraries and code differ from those of the run that it repeats."""
    original = run.experiment.repeated_run
    if not (original and run.execution.backend):
        return []
    before = {"device": original.execution.device_model, **original.execution.versions}
    now = {"device": run.execution.device_model, **run.execution.versions}
    changed = [name for name in before if now.get(name) != before[name]]
    changes = [f"{name} was {before[name]}, and is {now.get(name, 'not in use')}" for name in changed]
    if run.experiment.module_snapshot_id != original.experiment.module_snapshot_id:
        changes.append("the code of the original's environment was not kept")
    return changes

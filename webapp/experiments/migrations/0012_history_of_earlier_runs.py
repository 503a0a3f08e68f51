"""Release 0.1.0 kept a run's stages and its starting weights only as sentences, in its transitions and its log."""

import math
import re
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from django.db import migrations


def record_history(apps: Any, schema_editor: Any) -> None:
    alias = schema_editor.connection.alias
    runs = apps.get_model("experiments", "Run").objects.using(alias)
    for run in runs.filter(transitions__reason__contains=", up to step ").distinct():
        record_stages(run)
    for run in runs.filter(log__text__startswith="Resuming from step ").distinct():
        record_segments(run)
    for experiment in apps.get_model("experiments", "Experiment").objects.using(alias).filter(source="").iterator():
        if isinstance(experiment.document.get("init_from"), int):
            keep_starting_weights(apps, alias, experiment)


def record_stages(run: Any) -> None:
    total, previous_state, resumptions = run.experiment.document["steps"], "", resumed_at(run)
    for transition in run.transitions.order_by("pk"):
        raised_to = numbers(r"Resumed by .*, up to step ([\d,]+)\.", [transition.reason])
        if transition.state == "queued" and raised_to:
            began_at = run.earlier_stages[-1]["reached"] if run.earlier_stages else 0
            if previous_state == "finished":
                reached = min((step for step in resumptions if step >= total), default=run.step)
                scores = {"eval_mean": value_at(run, "eval/mean_reward", reached)}
                scores["last_return"] = value_at(run, "rollout/ep_rew_mean", reached)
                run.earlier_stages.append({"steps": total, "reached": reached, "finished": True, **scores})
                keep_final_policy(run, reached)
                run.eval_mean = run.eval_mean if run.state == "finished" else scores["eval_mean"]
            elif raised_to[0] != total:
                reached = max((step for step in [*resumptions, run.step] if step < total), default=0)
                if reached > began_at:
                    run.earlier_stages.append({"steps": total, "reached": reached, "finished": False})
            total = raised_to[0]
        previous_state = transition.state
    run.save(update_fields=["earlier_stages", "eval_mean"])


def keep_final_policy(run: Any, step: int) -> None:
    """A run that is still in its next stage has this stage's final policy, which the end of that one will replace."""
    final = run.artifacts.filter(name="policy.safetensors", step=step).first()
    if final:
        shared = {"step": step, "file": final.file.name, "size": final.size}
        run.artifacts.get_or_create(name=f"policy-{step:013}.safetensors", defaults=shared)


def record_segments(run: Any) -> None:
    """Only the last attempt's device and back end were kept, so every segment is given those."""
    roles = run.placement.get("roles", [])
    details = {"backend": run.backend, "device": run.device_model, "native_env": run.native_env}
    details |= {"threads": roles[0]["threads"] if roles else 1, "is_split": len(roles) > 1}
    run.segments = [{"step": step, **details} for step in sorted({0, *resumed_at(run)})]
    run.save(update_fields=["segments"])


def keep_starting_weights(apps: Any, alias: str, experiment: Any) -> None:
    """They are kept if all of its runs started from one step of the source, and a file of that step is still there."""
    log = apps.get_model("experiments", "LogLine").objects.using(alias).filter(run__experiment=experiment)
    lines = log.filter(text__startswith="Starting from the weights of ").values_list("text", flat=True)
    steps = set(numbers(r"Starting from the weights of .* at step ([\d,]+)\.", lines))
    files = apps.get_model("experiments", "Artifact").objects.using(alias).filter(run=experiment.document["init_from"])
    files = files.filter(step__in=steps) if steps else files.exclude(name="best.safetensors")
    source = files.order_by("-step", "-name").first()
    if source and len(steps) <= 1:
        details = {"digest": "", "algorithm": source.run.experiment.document["algorithm"], "step": source.step}
        kept = apps.get_model("experiments", "StartingWeights").objects.using(alias)
        weights, _ = kept.get_or_create(project_id=experiment.project_id, file=source.file.name, defaults=details)
        experiment.starting_weights = weights
        experiment.save(update_fields=["starting_weights"])


def resumed_at(run: Any) -> list[int]:
    lines = run.log.filter(text__startswith="Resuming from step ").values_list("text", flat=True)
    return numbers(r"Resuming from step ([\d,]+)\.", lines)


def numbers(pattern: str, texts: Iterable[str]) -> list[int]:
    matches = (re.fullmatch(pattern, text, re.DOTALL) for text in texts)
    return [int(match[1].replace(",", "")) for match in matches if match]


def value_at(run: Any, metric: str, step: int) -> float | None:
    """The last value up to the step. It unpacks format 1 of the chunks itself, so that later formats cannot break it."""
    chunk = run.chunks.filter(name=metric, format=1, first_step__lte=step).order_by("first_step").last()
    if chunk is None:
        return None
    planes = np.frombuffer(zlib.decompress(chunk.data), np.uint8).reshape(4, 8, -1)
    columns = planes.transpose(0, 2, 1).copy().view("<i8").reshape(4, -1)
    value = float(columns[3].view("<f8")[np.cumsum(columns[0]) <= step][-1])
    return value if math.isfinite(value) else None


class Migration(migrations.Migration):
    dependencies = [("experiments", "0011_segments_and_module_snapshots"), ("metrics", "0003_outlines")]

    operations = [migrations.RunPython(record_history, migrations.RunPython.noop)]

"""`triga evaluate`: plays a saved policy again, or writes it as ONNX."""

import contextlib
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from triga.cli import flags, terminal
from triga.cli.terminal import console, stderr
from triga.console import printable
from triga.core import checkpoints, documents
from triga.core.errors import BadInput
from triga.core.fields import validate
from triga.core.spec import Spec
from triga.interop import policy_files
from triga.workers.envs.errors import EnvError
from triga.workers.envs.user_code import imports
from triga.workers.policies import playback


def load(path: Path, env: str, wrappers: str, vec_normalize: str | None) -> checkpoints.Checkpoint:
    """Returns the policy, with the environment and the wrappers that are given in place of its spec's."""
    arrays, metadata = checkpoint = policy_files.load(path, "POLICY", flags.vec_normalize_choice(vec_normalize))
    for note in policy_files.notes_of(checkpoint):
        _warn(printable(note))
    changes: dict[str, Any] = {"env": env} if env else {}
    if wrappers:
        changes["wrappers"] = documents.read_yaml(wrappers, "--wrappers")
    spec = validate(Spec, metadata["spec"] | changes)
    return checkpoints.Checkpoint(arrays, metadata | {"spec": spec.model_dump()})


def run(
    checkpoint: checkpoints.Checkpoint,
    episodes: int | None,
    seed: int | None,
    kwargs: str,
    modules: list[str],
    onnx: Path | None,
    video: Path | None,
    as_json: bool,
) -> int:
    """Unless a seed is given, it plays the same episodes as the run's own evaluation at that step."""
    if onnx:
        from triga.interop.onnx_export import to_onnx
        from triga.workers.policies.actor_tracing import prepare_export

        terminal.write_new(onnx, to_onnx(prepare_export(checkpoint)))
        return 0
    try:
        with contextlib.redirect_stdout(sys.stderr):
            imports.import_modules(modules)
            result = _play(checkpoint, episodes, seed, documents.read_yaml(kwargs, "--env-kwargs"), video)
    except EnvError as error:
        stderr.print(error.with_user_traceback(), style="red")
        return 1
    if as_json:
        print(json.dumps(result))
    else:
        returns = result["returns"]
        spread = f"over {len(returns)} episodes, from {min(returns):.5g} to {max(returns):.5g}"
        console.print(f"{result['env']}, step {result['step']:,}: {result['eval_mean']:.5g} {spread}")
    return 0


def _play(
    checkpoint: checkpoints.Checkpoint, episodes: int | None, seed: int | None, kwargs: Any, video: Path | None
) -> dict[str, Any]:
    spec = Spec.model_validate(checkpoint.metadata["spec"])
    if policy_files.is_converted(checkpoint) and spec.env == policy_files.UNKNOWN_ENV:
        raise BadInput.at("--env", "A Stable-Baselines3 model does not name its environment. Give its id.")
    if not isinstance(kwargs, dict):
        raise BadInput.at("--env-kwargs", "Must be a mapping, such as '{render_mode: human}'.")
    # A policy's file must not be able to choose what is imported.
    allowed_modules = [imported.module for imported in imports.imported_modules]
    if ":" in spec.env and spec.env.partition(":")[0] not in allowed_modules:
        raise BadInput.at("--env-module", f"The policy is for {spec.env}. To allow that import, name its module.")
    if video:
        with tempfile.NamedTemporaryFile() as file:
            playback.record_video(spec, checkpoint, Path(file.name), seed, kwargs)
            terminal.write_new(video, file.read())
    evaluation = playback.evaluate_saved(spec, checkpoint, episodes or spec.evaluation.episodes, seed, kwargs, _warn)
    if spec.curriculum and spec.evaluated_level and not spec.curriculum.is_overridden_by(kwargs):
        stderr.print(f"These episodes are of its curriculum's last level, {printable(spec.evaluated_level)}.")
    if evaluation.cut_at:
        _warn(f"An episode that did not end was cut short after {evaluation.cut_at:,} steps.")
    if evaluation.warning:
        _warn(evaluation.warning)
    mean = evaluation.metrics["eval/mean_reward"]
    return {"env": spec.env, "step": checkpoint.metadata["step"], "eval_mean": mean, "returns": evaluation.returns}


def _warn(line: str) -> None:
    stderr.print(line, style="yellow")

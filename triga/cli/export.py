"""`triga export`: writes a run's curves, or the policy of a run or a file."""

from pathlib import Path
from typing import cast

from triga.cli import flags, terminal
from triga.cli.terminal import stderr
from triga.console import printable
from triga.core import checkpoints
from triga.core.errors import BadInput
from triga.interop import policy_export, policy_files
from triga.interop.policy_export import SUFFIXES, VEC_NORMALIZE_SUFFIX, ExportedPolicy, PolicyFormat


def run(source: str, file_format: str, out: Path | None, vec_normalize: str | None) -> None:
    """A source of digits is a run's number. A file of such a name is ./12."""
    if not (source.isascii() and source.isdecimal()):
        name, exported = _convert(Path(source), file_format, vec_normalize)
    elif vec_normalize:
        raise BadInput.at("--vec-normalize", "This is for a Stable-Baselines3 model. A run holds its normaliser.")
    else:
        name, exported = _download(int(source[:30]), file_format)
    path = out or Path(name)
    if out and (out.is_dir() or file_format == "tensorboard"):
        path = out / name
    files = {path: exported.content}
    if exported.vec_normalize:
        files[path.with_name(path.stem + VEC_NORMALIZE_SUFFIX)] = exported.vec_normalize
    for destination in files:  # A model must not end up beside the statistics of another.
        if destination.exists():
            raise BadInput.at(str(destination), "File exists.")
    for destination, content in files.items():
        terminal.write_new(destination, content)
    for note in exported.notes:
        stderr.print(printable(note), style="yellow")


def _download(number: int, file_format: str) -> tuple[str, ExportedPolicy]:
    from triga.client import Client

    with Client() as client:
        name, content = client.export(number, file_format)
    if file_format != "sb3":
        return name, ExportedPolicy(content)
    from triga.interop.sb3 import embedded_files

    return name, ExportedPolicy(content, *embedded_files.read(content))


def _convert(path: Path, file_format: str, vec_normalize: str | None) -> tuple[str, ExportedPolicy]:
    if file_format not in SUFFIXES:
        message = f"A policy's file or folder exports as {', '.join(SUFFIXES)}. For curves, give a run's number."
        raise BadInput.at("--format", message)
    policy = policy_files.load(path, "SOURCE", flags.vec_normalize_choice(vec_normalize))
    for note in policy_files.notes_of(policy):
        stderr.print(printable(note), style="yellow")
    if file_format in ("onnx", "c"):
        from triga.workers.policies.actor_tracing import prepare_export  # It loads Gymnasium.

        policy = prepare_export(policy)
    stem = Path(checkpoints.POLICY).stem if path.is_dir() else path.stem
    return stem + SUFFIXES[file_format], policy_export.export(policy, cast(PolicyFormat, file_format))

"""The flags of the commands that call a server's API."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from triga.cli import flags

remote_app = typer.Typer()


class RunExportFormat(StrEnum):
    CSV = "csv"
    PARQUET = "parquet"
    TENSORBOARD = "tensorboard"
    SAFETENSORS = "safetensors"
    ONNX = "onnx"
    SB3 = "sb3"
    C = "c"


@remote_app.command()
def submit(
    spec: flags.SpecFile,
    overrides: flags.Overrides = None,
    wait: Annotated[bool, Option("--wait", help="Follow the runs until they end.")] = False,
    project: flags.ProjectName = "",
    priority: flags.Priority = 0,
    code: flags.CodeFolder = None,
    env_module: flags.CodeModules = None,
    as_json: flags.AsJson = False,
) -> None:
    """Launch on the server at TRIGA_URL, with TRIGA_TOKEN."""
    from triga.cli.remote import submit

    options = submit.LaunchOptions(project, priority, code, env_module or [])
    raise typer.Exit(submit.run(spec, overrides or [], options, wait, as_json))


@remote_app.command("pipeline", help="Launch a pipeline on the server at TRIGA_URL, with TRIGA_TOKEN.")
@remote_app.command("sweep", help="Launch a sweep on the server at TRIGA_URL, with TRIGA_TOKEN.")
def launch_study(
    context: typer.Context,
    file: flags.StudyFile,
    overrides: flags.Overrides = None,
    wait: flags.WaitFlag = False,
    project: flags.ProjectName = "",
    priority: flags.Priority = 0,
    code: flags.CodeFolder = None,
    env_module: flags.CodeModules = None,
    as_json: flags.AsJson = False,
) -> None:
    from triga.cli.remote import studies, submit

    kind: studies.StudyKind = "sweep" if context.info_name == "sweep" else "pipeline"
    options = submit.LaunchOptions(project, priority, code, env_module or [])
    raise typer.Exit(studies.run(kind, file, overrides or [], options, wait, as_json))


@remote_app.command()
def plan(
    spec: flags.SpecFile,
    overrides: flags.Overrides = None,
    env_module: flags.Modules = None,
    project: flags.ProjectName = "",
    estimate: Annotated[bool, Option("--estimate", help="Measure nothing: use what is known, and estimates.")] = False,
    as_json: flags.AsJson = False,
) -> None:
    """Rank a spec's placements: in the pool if TRIGA_TOKEN is set and no module is named, or else on this host."""
    from triga.cli.remote import plan

    plan.run(spec, overrides or [], env_module or [], project, not estimate, as_json)


@remote_app.command()
def sync(
    folder: Annotated[Path, Argument(metavar="DIR", help="What triga train wrote, or one seed of it.")],
    project: flags.ProjectName = "",
    as_json: flags.AsJson = False,
) -> None:
    """Upload the runs of `triga train` to the server at TRIGA_URL, with TRIGA_TOKEN."""
    from triga.cli.remote import sync

    sync.run(folder, project, as_json)


@remote_app.command("list")
def list_runs(
    search: Annotated[list[str] | None, Argument(help="Words, and conditions such as 'gamma>0.9'.")] = None,
    sort: Annotated[str, Option(metavar="KEY", help="A setting or a result. -final is the best first.")] = "",
    limit: Annotated[int, Option(min=1)] = 50,
    as_json: flags.AsJson = False,
) -> None:
    """List the runs on the server at TRIGA_URL."""
    from triga.cli.remote import runs

    runs.list_runs(" ".join(search or ()), sort, limit, as_json)


@remote_app.command()
def follow(run: flags.RunNumber, as_json: flags.AsJson = False) -> None:
    """Show a run's progress until it ends."""
    from triga.cli.remote import runs

    raise typer.Exit(runs.follow(run, as_json))


@remote_app.command()
def stop(numbers: Annotated[list[int], Argument(metavar="RUN...", min=1)]) -> None:
    """Stop runs. Each saves a checkpoint first."""
    from triga.cli.remote import runs

    runs.stop(numbers)


@remote_app.command()
def export(
    source: Annotated[str, Argument(metavar="SOURCE", help="A run's number, or a policy's file or folder.")],
    file_format: Annotated[
        RunExportFormat, Option("--format", help="The first three hold a run's curves, and the others its policy.")
    ] = RunExportFormat.CSV,
    out: Annotated[Path | None, Option(metavar="PATH", help="A file, or a folder. For TensorBoard, a folder.")] = None,
    vec_normalize: flags.VecNormalizeFile = None,
) -> None:
    """Write a policy in another format, or download every point of a run's curves."""
    from triga.cli import export

    export.run(source, file_format.value, out, vec_normalize)


@remote_app.command("import-model")
def import_model(
    model: Annotated[Path, Argument(metavar="MODEL", help="The zip file that Stable-Baselines3 saved.")],
    env: Annotated[str, Option(metavar="ID", help="Its environment, in which a worker evaluates it.")] = "",
    env_kwargs: Annotated[str, Option(metavar="YAML", help="For gymnasium.make, such as '{size: 8}'.")] = "",
    wrappers: flags.ModelWrappers = "",
    vec_normalize: flags.VecNormalizeFile = None,
    name: Annotated[str, Option(help="The default is the file's.")] = "",
    project: flags.ProjectName = "",
    as_json: flags.AsJson = False,
) -> None:
    """Send a Stable-Baselines3 model to the server at TRIGA_URL, where it becomes a run."""
    from triga.cli.remote import runs

    runs.import_model(model, vec_normalize, name, env, env_kwargs, wrappers, project, as_json)


@remote_app.command("import-runs")
def import_runs(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Files, or folders to search for them.")],
    name: Annotated[str, Option(help="The default is that of the first folder, or of the first file's.")] = "",
    env: Annotated[str, Option(help="The default is what the files or their folders name.")] = "",
    algorithm: Annotated[str, Option(help="The default is what the folders name.")] = "",
    return_metric: Annotated[str, Option(help="The metric that is the return. The default is guessed.")] = "",
    project: flags.ProjectName = "",
    as_json: flags.AsJson = False,
) -> None:
    """Send TensorBoard event files, or Stable-Baselines3's monitor or progress CSVs, as runs."""
    from triga.cli.remote import runs

    runs.import_runs(paths, name, env, algorithm, return_metric, project, as_json)

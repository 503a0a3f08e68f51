"""The flags of the commands that need no server."""

import gc
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from triga.cli import flags

local_app = typer.Typer()
fpga_app = typer.Typer(no_args_is_help=True, help="FPGA bitstreams.")
local_app.add_typer(fpga_app, name="fpga")


class SchedulerName(StrEnum):
    HEFT = "heft"
    PEFT = "peft"
    WORL = "worl"
    WHALES = "whales"
    RANDOM = "random"


@local_app.command()
def train(
    spec: flags.SpecFile,
    overrides: flags.Overrides = None,
    env_module: flags.Modules = None,
    threads: Annotated[int, Option(min=1, max=1024, help="Cores for each run. Only wide networks gain.")] = 1,
    jobs: Annotated[int | None, Option(min=1, max=1024, help="Seeds at once. The default fills the cores.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The default is a new folder under runs/.")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue from the last checkpoint.")] = False,
    allow_changes: Annotated[
        bool, Option("--allow-changes", help="Resume with settings or code that differ from the checkpoint's.")
    ] = False,
    as_json: flags.AsJson = False,
) -> None:
    """Train here, with no server."""
    gc.disable()  # These modules make no garbage, and looking for it would take a tenth of their loading time.
    from triga.cli.training import train

    gc.freeze()
    gc.enable()
    status = train.run(spec, overrides or [], env_module or [], threads, jobs, out, resume, allow_changes, as_json)
    raise typer.Exit(status)


@local_app.command()
def evaluate(
    policy: Annotated[
        Path,
        Argument(metavar="POLICY", help="A policy, a checkpoint, a run's folder, or a Stable-Baselines3 zip file."),
    ],
    env: Annotated[
        str, Option(metavar="ID", help="The environment. The default is the spec's, and a zip has none.")
    ] = "",
    wrappers: flags.ModelWrappers = "",
    vec_normalize: flags.VecNormalizeFile = None,
    episodes: Annotated[int | None, Option(min=1, max=100_000, help="The default is the spec's.")] = None,
    seed: Annotated[int | None, Option(min=0, max=2**32 - 1, help="Play other episodes than the run's own.")] = None,
    env_kwargs: Annotated[str, Option(metavar="YAML", help="Added to the spec's: '{render_mode: human}'.")] = "{}",
    env_module: flags.Modules = None,
    onnx: Annotated[Path | None, Option(metavar="FILE", help="Write it as ONNX instead.")] = None,
    video: Annotated[Path | None, Option(metavar="FILE", help="Also record the first episode, as WebM.")] = None,
    as_json: flags.AsJson = False,
) -> None:
    """Play a saved policy again."""
    from triga.cli.local import evaluate

    checkpoint = evaluate.load(policy, env, wrappers, vec_normalize)
    modules = [*(env_module or []), *env.split(":")[:-1]]  # An id such as module:Id names a module too.
    raise typer.Exit(evaluate.run(checkpoint, episodes, seed, env_kwargs, modules, onnx, video, as_json))


@local_app.command()
def check(
    env: Annotated[str, Argument(metavar="ENV", help="A Gymnasium id.")],
    env_module: flags.Modules = None,
    env_kwargs: Annotated[str, Option(metavar="YAML", help="For gymnasium.make, such as '{size: 8}'.")] = "{}",
) -> None:
    """Check an environment: its errors, its speed, and the algorithms that fit it."""
    from triga.cli.local import check

    raise typer.Exit(check.run(env, env_module or [], env_kwargs))


@local_app.command()
def kernel(spec: flags.SpecFile, overrides: flags.Overrides = None, env_module: flags.Modules = None) -> None:
    """Print the OpenCL source that is generated from the spec's torch code."""
    from triga.cli.local import kernel

    kernel.run(spec, overrides or [], env_module or [])


@local_app.command("import-zoo")
def import_zoo(
    file: Annotated[Path, Argument(metavar="FILE", help="RL Zoo's ppo.yml and so on, or a saved config.yml.")],
    env: Annotated[str, Argument(metavar="ENV")],
    algorithm: Annotated[str, Option(help="The default is the name of the file, or of a folder above it.")] = "",
    entry: Annotated[str, Option(help="The entry to take, in place of the one for ENV.")] = "",
) -> None:
    """Print an RL Zoo entry as a spec."""
    from triga.cli import terminal
    from triga.core import documents, spec_sources
    from triga.interop.zoo import converting

    document = spec_sources.read_bytes(file)
    spec, notes = converting.convert_entry(document, env, algorithm or converting.algorithm_of(file), entry)
    for note in notes:
        terminal.stderr.print(note, style="yellow")
    print(documents.write_yaml(spec), end="")


@local_app.command()
def schedule(
    problem: Annotated[
        Path, Argument(metavar="PROBLEM.json", help="Devices, tasks and edges, or - for standard input.")
    ],
    scheduler: Annotated[
        SchedulerName, Option(case_sensitive=False, help="whales is worl without its DDQN.")
    ] = SchedulerName.WORL,
    seed: Annotated[int, Option(min=0, max=2**63)] = 0,
    evaluations: Annotated[
        int | None, Option(min=1, max=10**12, help="A budget in place of --seconds, so that the result repeats.")
    ] = None,
    seconds: Annotated[float, Option(min=0.001, max=86_400, help="The time limit of the search.")] = 5.0,
    as_json: flags.AsJson = False,
) -> None:
    """Schedule a graph of tasks on different devices."""
    from triga.cli.local import schedule

    schedule.run(problem, scheduler.value, seconds, evaluations, seed, as_json)


@local_app.command()
def example(
    names: Annotated[
        list[str] | None, Argument(metavar="[NAME]...", help="Such as cartpole. The default is all.")
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="A file that is there already is never overwritten.")] = Path(
        "examples"
    ),
    only_lists: Annotated[bool, Option("--list", help="Only list them.")] = False,
) -> None:
    """List the examples, and write them out."""
    from triga.cli.local import example

    example.run(names or [], out, only_lists)


@local_app.command()
def doctor() -> None:
    """Test each device on this host, and say how to fix what fails."""
    from triga.cli.local import doctor

    raise typer.Exit(doctor.run())


@local_app.command()
def bench() -> None:
    """Time each algorithm's update on each device of this host."""
    from triga.cli.local import bench

    bench.run()


@fpga_app.command("build")
def build_bitstream(
    serves: Annotated[
        str, Option(metavar="NAMES", help="The algorithms to support. Fewer make a smaller design.")
    ] = "a3c,dqn,ddpg,sac,replay",
    inputs: Annotated[int, Option(min=16, max=32_768, help="The most inputs to one unit of a layer.")] = 4096,
    outputs: Annotated[int, Option(min=2, max=16_384, help="The most outputs of an actor.")] = 256,
    batch: Annotated[int, Option(min=1, max=65_536, help="The largest off-policy batch.")] = 1024,
    board: Annotated[str, Option(metavar="NAME", help="As its driver names it. The default is this host's.")] = "",
    target: Annotated[str, Option(metavar="NAME", help="The compiler's name for it, if that differs.")] = "",
    emulator: Annotated[
        bool, Option("--emulator", help="Build for the emulator, even if aoc or v++ is installed.")
    ] = False,
) -> None:
    """Make the bitstream that `backend: fpga` loads: with aoc or v++ if there is one, and else for the emulator."""
    from triga.cli.local import fpga
    from triga.kernels.fpga.design import Maxima

    raise typer.Exit(fpga.build(serves, Maxima(inputs, outputs, batch), board, target, emulator))

"""The commands and their flags. Each imports its work when it runs, so that the others start quickly."""

import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from triga import __version__
from triga.workers.problems import BadInput

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
token_app = typer.Typer(no_args_is_help=True, help="API tokens.")
app.add_typer(token_app, name="token")
fpga_app = typer.Typer(no_args_is_help=True, help="FPGA bitstreams.")
app.add_typer(fpga_app, name="fpga")

SpecFile = Annotated[Path, Argument(metavar="SPEC", help="A YAML or JSON file, or - for standard input.")]
Overrides = Annotated[list[str] | None, Option("--set", metavar="a.b=v", help="Change one field. The value is YAML.")]
Modules = Annotated[
    list[str] | None, Option("--env-module", metavar="M", help="A module or .py file that registers environments.")
]
DataDir = Annotated[
    Path | None,
    Option(help="Where the server keeps its data. The default is TRIGA_DATA_DIR, or your user data folder."),
]
Cores = Annotated[int | None, Option(min=1, help="Lend only this many of the host's cores.")]
Memory = Annotated[str | None, Option(metavar="SIZE", help="Lend only this much memory, such as 16GB.")]
Gpus = Annotated[str | None, Option(metavar="N|NAMES", help="Lend only this many GPUs, or these: gpu0,gpu2.")]
AllowCode = Annotated[
    list[str] | None, Option(metavar="PROJECT", help="Let this project's members run their own code here, as you.")
]
LinkAddress = Annotated[
    str | None, Option(metavar="ADDR", envvar="TRIGA_LINK_ADDRESS", help="Where other hosts' roles reach this one's.")
]
LinkPorts = Annotated[
    str | None, Option(metavar="FIRST-LAST", envvar="TRIGA_LINK_PORTS", help="Ports for those. The default is any.")
]
FpgaEmulator = Annotated[
    bool, Option("--fpga-emulator", help="Offer Intel's FPGA emulator as a board. It needs the fpga-emulator extra.")
]
ProjectName = Annotated[
    str, Option("--project", envvar="TRIGA_PROJECT", help="The default is the oldest of which you are a member.")
]
Priority = Annotated[int, Option(help="Within the project, higher goes first.")]
CodeFolder = Annotated[Path | None, Option(metavar="DIR", help="Send this folder, to be imported by the runs.")]
CodeModules = Annotated[
    list[str] | None, Option(metavar="M", help="With --code: what to import. The default is to look for it.")
]
StudyFile = Annotated[Path, Argument(metavar="FILE", help="A YAML or JSON file, or - for standard input.")]
Wait = Annotated[bool, Option("--wait", help="Wait until it has ended.")]
AsJson = Annotated[bool, Option("--json", help="End with one line of JSON.")]


RunNumber = Annotated[int, Argument(metavar="RUN", min=1, help="As in its page's address, and in `triga list`.")]


class Export(StrEnum):
    CSV = "csv"
    PARQUET = "parquet"
    TENSORBOARD = "tensorboard"
    ONNX = "onnx"


class GraphScheduler(StrEnum):
    HEFT = "heft"
    PEFT = "peft"
    WORL = "worl"
    WHALES = "whales"
    RANDOM = "random"


class Service(StrEnum):
    REDIS = "redis"
    WEB = "web"
    CONTROLLER = "controller"
    WORKER = "worker"


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Triga runs reinforcement-learning experiments on a pool of devices."""


@app.command()
def up(
    port: Annotated[int, Option(min=1, max=65535, help="The dashboard's port.")] = 8400,
    data_dir: DataDir = None,
    listen: Annotated[str, Option(metavar="ADDR", help="0.0.0.0 lets other machines in.")] = "127.0.0.1",
    redis_port: Annotated[
        int | None, Option(min=1, max=65535, help="The default is the port plus 10,000, or any free one.")
    ] = None,
    env_module: Modules = None,
    cores: Cores = None,
    memory: Memory = None,
    gpus: Gpus = None,
    allow_code: AllowCode = None,
    link_address: LinkAddress = None,
    link_ports: LinkPorts = None,
    fpga_emulator: FpgaEmulator = False,
) -> None:
    """Start Redis, the dashboard, the controller and a local worker."""
    from triga.cli import up

    given = {"cores": cores, "memory": memory, "gpus": gpus, "link-address": link_address, "link-ports": link_ports}
    flags = [f"--{name}={value}" for name, value in given.items() if value is not None]
    flags += [f"--env-module={each}" for each in env_module or ()] + [
        f"--allow-code={each}" for each in allow_code or ()
    ]
    flags += ["--fpga-emulator"] * fpga_emulator
    raise typer.Exit(up.run(data_dir, listen, port, redis_port, flags))


@app.command()
def worker(
    join: Annotated[str, Option(metavar="URL", help="The server's address.")],
    token: Annotated[
        str, Option(envvar="TRIGA_JOIN_TOKEN", help="From the Devices page. Needed only the first time.")
    ] = "",
    data_dir: Annotated[Path | None, Option(help="Where this worker keeps its credentials and unsent events.")] = None,
    env_module: Modules = None,
    cores: Cores = None,
    memory: Memory = None,
    gpus: Gpus = None,
    allow_code: AllowCode = None,
    time: Annotated[
        str | None,
        Option(metavar="4h", help="Save the runs and leave before this is up. The default is Slurm's limit."),
    ] = None,
    idle: Annotated[str | None, Option(metavar="10m", help="Leave after this long with no run.")] = None,
    link_address: LinkAddress = None,
    link_ports: LinkPorts = None,
    fpga_emulator: FpgaEmulator = False,
) -> None:
    """Add this host to a pool."""
    from triga.cli import worker
    from triga.workers.host.lending import Lending

    lending = Lending.from_flags(cores, memory, gpus, env_module, allow_code, time, idle)
    worker.join(join, token, data_dir, lending.with_links(link_address, link_ports), with_emulator=fpga_emulator)


@app.command()
def train(
    spec: SpecFile,
    overrides: Overrides = None,
    env_module: Modules = None,
    threads: Annotated[int, Option(min=1, max=1024, help="Cores for each run. They pay with wide networks.")] = 1,
    jobs: Annotated[int | None, Option(min=1, max=1024, help="Seeds at once. The default fills the cores.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The default is a new folder under runs/.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the last checkpoint.")] = False,
    as_json: AsJson = False,
) -> None:
    """Train here, with no server."""
    from triga.cli import train

    raise typer.Exit(train.run(spec, overrides or [], env_module or [], threads, jobs, out, resume, as_json))


@app.command()
def submit(
    spec: SpecFile,
    overrides: Overrides = None,
    wait: Annotated[bool, Option("--wait", help="Follow the runs until they end.")] = False,
    project: ProjectName = "",
    priority: Priority = 0,
    code: CodeFolder = None,
    env_module: CodeModules = None,
    as_json: AsJson = False,
) -> None:
    """Launch on the server at TRIGA_URL, with TRIGA_TOKEN."""
    from triga.cli import submit

    raise typer.Exit(submit.run(spec, overrides or [], project, priority, code, env_module or [], wait, as_json))


@app.command()
def sweep(
    file: StudyFile,
    overrides: Overrides = None,
    wait: Wait = False,
    project: ProjectName = "",
    priority: Priority = 0,
    code: CodeFolder = None,
    env_module: CodeModules = None,
    as_json: AsJson = False,
) -> None:
    """Launch a sweep on the server at TRIGA_URL, with TRIGA_TOKEN."""
    from triga.cli import studies

    raise typer.Exit(
        studies.run("sweep", file, overrides or [], project, priority, code, env_module or [], wait, as_json)
    )


@app.command()
def pipeline(
    file: StudyFile,
    overrides: Overrides = None,
    wait: Wait = False,
    project: ProjectName = "",
    priority: Priority = 0,
    code: CodeFolder = None,
    env_module: CodeModules = None,
    as_json: AsJson = False,
) -> None:
    """Launch a pipeline on the server at TRIGA_URL, with TRIGA_TOKEN."""
    from triga.cli import studies

    raise typer.Exit(
        studies.run("pipeline", file, overrides or [], project, priority, code, env_module or [], wait, as_json)
    )


@app.command()
def plan(
    spec: SpecFile,
    overrides: Overrides = None,
    env_module: Modules = None,
    project: ProjectName = "",
    estimate: Annotated[bool, Option("--estimate", help="Measure nothing: use what is known, and estimates.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show a spec's placements, best first: in the pool if TRIGA_TOKEN is set, and else on this host."""
    from triga.cli import plan

    plan.run(spec, overrides or [], env_module or [], project, not estimate, as_json)


@app.command()
def schedule(
    problem: Annotated[
        Path, Argument(metavar="PROBLEM.json", help="Devices, tasks and edges, or - for standard input.")
    ],
    scheduler: Annotated[
        GraphScheduler, Option(case_sensitive=False, help="whales is worl without its DDQN.")
    ] = GraphScheduler.WORL,
    seed: Annotated[int, Option(min=0, max=2**63)] = 0,
    evaluations: Annotated[
        int | None, Option(min=1, max=10**12, help="In place of the time, so that it repeats.")
    ] = None,
    seconds: Annotated[float, Option(min=0.001, max=86_400, help="For the search.")] = 5.0,
    as_json: AsJson = False,
) -> None:
    """Schedule a graph of tasks on unlike devices."""
    from triga.cli import schedule

    schedule.run(problem, scheduler.value, seconds, evaluations, seed, as_json)


@app.command()
def sync(
    folder: Annotated[Path, Argument(metavar="DIR", help="What triga train wrote, or one seed of it.")],
    project: ProjectName = "",
    as_json: AsJson = False,
) -> None:
    """Upload the runs of `triga train` to the server at TRIGA_URL, with TRIGA_TOKEN."""
    from triga.cli import sync

    sync.run(folder, project, as_json)


@app.command("list")
def list_runs(
    search: Annotated[list[str] | None, Argument(help="Words, and conditions such as 'gamma>0.9'.")] = None,
    sort: Annotated[str, Option(metavar="KEY", help="A setting or a result. -final is the best first.")] = "",
    limit: Annotated[int, Option(min=1)] = 50,
    as_json: AsJson = False,
) -> None:
    """List the runs on the server at TRIGA_URL."""
    from triga.cli import runs

    runs.list_runs(" ".join(search or ()), sort, limit, as_json)


@app.command()
def follow(run: RunNumber, as_json: AsJson = False) -> None:
    """Show a run's progress until it ends."""
    from triga.cli import runs

    raise typer.Exit(runs.follow(run, as_json))


@app.command()
def stop(numbers: Annotated[list[int], Argument(metavar="RUN...", min=1)]) -> None:
    """Stop runs. Each saves a checkpoint first."""
    from triga.cli import runs

    runs.stop(numbers)


@app.command()
def export(
    run: RunNumber,
    form: Annotated[Export, Option("--format", help="onnx is its final policy.")] = Export.CSV,
    out: Annotated[Path | None, Option(metavar="PATH", help="A file, or a folder. For TensorBoard, a folder.")] = None,
) -> None:
    """Download every point of a run's curves."""
    from triga.cli import runs

    runs.export(run, form.value, out)


@app.command("import-runs")
def import_runs(
    files: Annotated[list[Path], Argument(metavar="FILE...")],
    name: Annotated[str, Option(help="The default is that of the first file's folder.")] = "",
    env: str = "",
    algorithm: str = "",
    project: ProjectName = "",
    as_json: AsJson = False,
) -> None:
    """Send TensorBoard event files, or Stable-Baselines3's monitor or progress CSVs, as runs."""
    from triga.cli import runs

    runs.import_runs(files, name, env, algorithm, project, as_json)


@app.command("import-zoo")
def import_zoo(
    file: Annotated[Path, Argument(metavar="FILE", help="One of RL Zoo's, such as hyperparams/ppo.yml.")],
    env: Annotated[str, Argument(metavar="ENV")],
    algorithm: Annotated[str, Option(help="The default is the file's name.")] = "",
) -> None:
    """Print an RL Zoo entry as a spec."""
    from triga.cli import terminal
    from triga.workers import documents, zoo

    print(documents.write_yaml(zoo.spec_of(terminal.read_document(file), env, algorithm or file.stem)), end="")


@app.command()
def evaluate(
    policy: Annotated[Path, Argument(metavar="POLICY", help="A policy, a checkpoint, or a run's folder.")],
    episodes: Annotated[int | None, Option(min=1, max=100_000, help="The default is the spec's.")] = None,
    seed: Annotated[int | None, Option(min=0, max=2**32 - 1, help="For other episodes than the run's own.")] = None,
    env_kwargs: Annotated[str, Option(metavar="YAML", help="Laid over the spec's: '{render_mode: human}'.")] = "{}",
    env_module: Modules = None,
    onnx: Annotated[Path | None, Option(metavar="FILE", help="Write it as ONNX instead.")] = None,
    video: Annotated[Path | None, Option(metavar="FILE", help="Also record the first episode, as WebM.")] = None,
    as_json: AsJson = False,
) -> None:
    """Play a saved policy again."""
    from triga.cli import evaluate

    raise typer.Exit(evaluate.run(policy, episodes, seed, env_kwargs, env_module or [], onnx, video, as_json))


@app.command()
def check(
    env: Annotated[str, Argument(metavar="ENV", help="A Gymnasium id.")],
    env_module: Modules = None,
    env_kwargs: Annotated[str, Option(metavar="YAML", help="For gymnasium.make, such as '{size: 8}'.")] = "{}",
) -> None:
    """Try an environment: its faults, its speed, and the algorithms that fit."""
    from triga.cli import check

    raise typer.Exit(check.run(env, env_module or [], env_kwargs))


@app.command()
def doctor() -> None:
    """Test each device on this host, and say how to mend what fails."""
    from triga.cli import doctor

    raise typer.Exit(doctor.run())


@app.command()
def bench() -> None:
    """Time each algorithm's update on each device of this host."""
    from triga.cli import bench

    bench.run()


@fpga_app.command("build")
def build_bitstream(
    serves: Annotated[str, Option(metavar="NAMES", help="Fewer make a smaller design.")] = "a3c,dqn,ddpg,sac,replay",
    inputs: Annotated[int, Option(min=16, max=32_768, help="The most inputs to one unit of a layer.")] = 4096,
    outputs: Annotated[int, Option(min=2, max=16_384, help="The most outputs of an actor.")] = 256,
    batch: Annotated[int, Option(min=1, max=65_536, help="The largest off-policy batch.")] = 1024,
    board: Annotated[str, Option(metavar="NAME", help="As its driver names it. The default is this host's.")] = "",
    target: Annotated[str, Option(metavar="NAME", help="The compiler's name for it, if that differs.")] = "",
    emulator: Annotated[bool, Option("--emulator", help="For the emulator, even beside a maker's compiler.")] = False,
) -> None:
    """Make the bitstream that `backend: fpga` loads: with aoc or v++ if there is one, and else for the emulator."""
    from triga.cli import fpga
    from triga.kernels.fpga.design import Maxima

    raise typer.Exit(fpga.build(serves, Maxima(inputs, outputs, batch), board, target, emulator))


@token_app.command("create")
def create_token(
    data_dir: DataDir = None, user: Annotated[str | None, Option(help="The default is the first operator.")] = None
) -> None:
    """Print a new API token. Run it on the server's machine."""
    from triga.cli import services

    services.create_token(data_dir, user)


@app.command()
def serve(
    service: Service,
    env_module: Modules = None,
    cores: Cores = None,
    memory: Memory = None,
    gpus: Gpus = None,
    allow_code: AllowCode = None,
    link_address: LinkAddress = None,
    link_ports: LinkPorts = None,
    fpga_emulator: FpgaEmulator = False,
) -> None:
    """Run one of `up`'s services alone, set up by TRIGA_* variables."""
    from triga.cli import services

    if service == Service.WORKER:
        from triga.cli import worker
        from triga.workers.host.lending import Lending

        worker.join_local(
            Lending.from_flags(cores, memory, gpus, env_module, allow_code).with_links(link_address, link_ports),
            fpga_emulator,
        )
    else:
        services.serve(service)


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def manage(context: typer.Context, data_dir: DataDir = None) -> None:
    """Run one of Django's commands, such as `changepassword NAME`."""
    from triga.cli import services

    services.manage(data_dir, context.args)


def main() -> None:
    try:
        app()
    except BadInput as error:
        print(error, file=sys.stderr)
        if "--json" in sys.argv:
            empty = {"plan": "placements", "schedule": "plan", "sweep": "trials", "pipeline": "steps"}.get(
                sys.argv[1], "runs"
            )
            print(json.dumps({empty: [], "error": str(error)}))
        sys.exit(2)

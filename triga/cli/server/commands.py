"""The flags of the commands that run a pool, or maintain its data."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from triga.cli import flags

server_app = typer.Typer()
token_app = typer.Typer(no_args_is_help=True, help="API tokens.")
server_app.add_typer(token_app, name="token")


class ServiceName(StrEnum):
    REDIS = "redis"
    WEB = "web"
    CONTROLLER = "controller"
    WORKER = "worker"


@server_app.command()
def up(
    port: Annotated[int, Option(min=1, max=65535, envvar="TRIGA_PORT", help="The dashboard's port.")] = 8400,
    data_dir: flags.DataDir = None,
    listen: Annotated[
        str, Option(metavar="ADDR", envvar="TRIGA_LISTEN", help="0.0.0.0 lets other machines in.")
    ] = "127.0.0.1",
    redis_port: Annotated[
        int | None,
        Option(min=1, max=65535, envvar="TRIGA_REDIS_PORT", help="The default is the port plus 10,000, if it is free."),
    ] = None,
    env_module: flags.Modules = None,
    cores: flags.CoresFlag = None,
    memory: flags.MemoryFlag = None,
    gpus: flags.GpusFlag = None,
    allow_code: flags.AllowCode = None,
    link_address: flags.LinkAddress = None,
    link_ports: flags.LinkPorts = None,
    fpga_emulator: flags.FpgaEmulator = False,
) -> None:
    """Start Redis, the dashboard, the controller and a local worker."""
    from triga.cli.server import up

    options = {"cores": cores, "memory": memory, "gpus": gpus, "link-address": link_address, "link-ports": link_ports}
    worker_flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
    worker_flags += [f"--env-module={module}" for module in env_module or ()]
    worker_flags += [f"--allow-code={project}" for project in allow_code or ()]
    if fpga_emulator:
        worker_flags.append("--fpga-emulator")
    raise typer.Exit(up.run(data_dir, listen, port, redis_port, worker_flags))


@server_app.command()
def worker(
    join: Annotated[str, Option(metavar="URL", help="The server's address.")],
    token: Annotated[
        str, Option(envvar="TRIGA_JOIN_TOKEN", help="From the Devices page. Needed only the first time.")
    ] = "",
    data_dir: Annotated[Path | None, Option(help="Where this worker keeps its credentials and unsent events.")] = None,
    env_module: flags.Modules = None,
    cores: flags.CoresFlag = None,
    memory: flags.MemoryFlag = None,
    gpus: flags.GpusFlag = None,
    allow_code: flags.AllowCode = None,
    time: Annotated[
        str | None,
        Option(metavar="4h", help="Save the runs and leave before this is up. The default is Slurm's limit."),
    ] = None,
    idle: Annotated[str | None, Option(metavar="10m", help="Leave after this long with no run.")] = None,
    link_address: flags.LinkAddress = None,
    link_ports: flags.LinkPorts = None,
    fpga_emulator: flags.FpgaEmulator = False,
) -> None:
    """Add this host to a pool."""
    from triga.cli.server import worker
    from triga.workers.daemon.resource_limits import ResourceLimits

    limits = ResourceLimits.from_flags(cores, memory, gpus, env_module, allow_code, time, idle)
    worker.join(join, token, data_dir, limits.with_links(link_address, link_ports), with_emulator=fpga_emulator)


@server_app.command()
def serve(
    service: ServiceName,
    env_module: flags.Modules = None,
    cores: flags.CoresFlag = None,
    memory: flags.MemoryFlag = None,
    gpus: flags.GpusFlag = None,
    allow_code: flags.AllowCode = None,
    link_address: flags.LinkAddress = None,
    link_ports: flags.LinkPorts = None,
    fpga_emulator: flags.FpgaEmulator = False,
) -> None:
    """Run one of `up`'s services alone, set up by TRIGA_* variables."""
    from triga.cli.server import services

    if service == ServiceName.WORKER:
        from triga.cli.server import worker
        from triga.workers.daemon.resource_limits import ResourceLimits

        limits = ResourceLimits.from_flags(cores, memory, gpus, env_module, allow_code)
        worker.join_local(limits.with_links(link_address, link_ports), fpga_emulator)
    else:
        services.serve(service)


@server_app.command()
def health(service: ServiceName) -> None:
    """Exit with status 0 if that service works, or else say why it does not."""
    from triga.cli.server import health

    raise typer.Exit(health.run(service))


@token_app.command("create")
def create_token(
    data_dir: flags.DataDir = None,
    user: Annotated[str | None, Option(help="The default is the first operator.")] = None,
    name: Annotated[str, Option(help="What the token is for. Lists of tokens show it.")] = "",
) -> None:
    """Print a new API token. Run it on the server's machine."""
    from triga.cli.server import tokens

    tokens.create(data_dir, user, name)


@server_app.command()
def backup(
    file: Annotated[Path, Argument(metavar="FILE", help="A new file, or a folder for one.")],
    data_dir: flags.DataDir = None,
    artifacts: Annotated[bool, Option(help="Include checkpoints, policies, videos and code.")] = True,
) -> None:
    """Save everything in one file, while the pool runs. Run it on the server's machine."""
    from triga.cli.server import backups

    raise typer.Exit(backups.back_up(file, data_dir, artifacts))


@server_app.command()
def restore(
    file: Annotated[Path, Argument(metavar="FILE")],
    data_dir: flags.DataDir = None,
    accept_missing: Annotated[
        bool, Option("--accept-missing", help="Forget the files that are in neither the backup nor the storage.")
    ] = False,
    take_over_storage: Annotated[
        bool, Option("--take-over-storage", help="This replaces the server that has been using the S3 storage.")
    ] = False,
) -> None:
    """Fill a new data folder, or an empty database, from a backup."""
    from triga.cli.server import backups

    backups.restore(file, data_dir, accept_missing, take_over_storage)


@server_app.command()
def take_over_storage(data_dir: flags.DataDir = None) -> None:
    """Make this server the owner of the S3 storage that TRIGA_ARTIFACTS_URL names."""
    from triga.cli.server import backups

    backups.take_over_storage(data_dir)


@server_app.command()
def move_to_postgresql(data_dir: flags.DataDir = None) -> None:
    """Move a stopped server's SQLite database to the empty one that DATABASE_URL names."""
    from triga.cli.server import backups

    backups.move_to_postgresql(data_dir)


@server_app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def manage(context: typer.Context, data_dir: flags.DataDir = None) -> None:
    """Run one of Django's commands, such as `changepassword NAME`."""
    from triga.cli.server import services

    services.manage(data_dir, context.args)

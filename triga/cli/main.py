"""The `triga` command."""

import json
import sys
from typing import Annotated

import typer
from typer import Option

from triga import __version__
from triga.cli.local import commands
from triga.cli.remote import commands as remote
from triga.cli.server import commands as server
from triga.core.errors import BadInput, Unreachable

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for group in (server, remote, commands):
    app.add_typer(group.app)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Triga runs reinforcement-learning experiments on a pool of devices."""


def main() -> None:
    try:
        app()
    except (BadInput, Unreachable) as error:
        print(error, file=sys.stderr)
        if "--json" in sys.argv:
            empty = {"plan": "placements", "schedule": "plan", "sweep": "trials", "pipeline": "steps"}.get(
                sys.argv[1], "runs"
            )
            print(json.dumps({empty: [], "error": str(error)}))
        sys.exit(2)

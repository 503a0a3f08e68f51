"""The entry point of the `triga` command."""

import json
import sys
from typing import Annotated

import typer
from typer import Option

from triga import __version__
from triga.cli.local.commands import local_app
from triga.cli.remote.commands import remote_app
from triga.cli.server.commands import server_app
from triga.core.errors import BadInput, Unreachable

# After an error, --json still prints the key that has the command's results. For most commands that is "runs".
_RESULT_KEYS = {"plan": "placements", "schedule": "plan", "sweep": "trials", "pipeline": "steps"}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for group in (server_app, remote_app, local_app):
    app.add_typer(group)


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
            print(json.dumps({_RESULT_KEYS.get(sys.argv[1], "runs"): [], "error": str(error)}))
        sys.exit(2)

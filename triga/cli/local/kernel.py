"""`triga kernel`: prints the OpenCL source that the compiler generates for a spec."""

import contextlib
import sys
from pathlib import Path

from triga.cli import terminal
from triga.core import spec_sources
from triga.core.errors import BadInput
from triga.kernels.compiler.cache import compile_agent
from triga.workers.envs.errors import EnvError
from triga.workers.envs.user_code import imports
from triga.workers.plugins.algorithms import parse_local_spec
from triga.workers.training import env_setup


def run(path: Path, overrides: list[str], modules: list[str]) -> None:
    with contextlib.redirect_stdout(sys.stderr):  # What a user's code prints stays out of the source.
        spec = parse_local_spec(spec_sources.read_file(path, overrides))
        if spec.needs_torch:
            raise BadInput.at("hyperparameters.precision", "The kernel is in float32, so this spec runs only on torch.")
        imports.import_modules(modules)
        try:
            with contextlib.ExitStack() as cleanup:
                _, config = env_setup.open_environment(spec, spec.seeds[0], cleanup, _warn)
        except EnvError as error:
            raise BadInput.at("env", str(error)) from None
        source = compile_agent(config).source
    print(source.rstrip("\n"))


def _warn(line: str | None) -> None:
    if line:
        terminal.stderr.print(line, style="yellow")

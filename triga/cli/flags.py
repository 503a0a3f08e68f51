"""The flags and arguments that several commands take."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

SpecFile = Annotated[Path, Argument(metavar="SPEC", help="A YAML or JSON file, or - for standard input.")]
Overrides = Annotated[list[str] | None, Option("--set", metavar="a.b=v", help="Change one field. The value is YAML.")]
Modules = Annotated[
    list[str] | None, Option("--env-module", metavar="M", help="A module or .py file that registers environments.")
]
DataDir = Annotated[
    Path | None,
    Option(help="Where the server keeps its data. The default is TRIGA_DATA_DIR, or your user data folder."),
]
CoresFlag = Annotated[int | None, Option(min=1, help="Offer only this many of the host's cores.")]
MemoryFlag = Annotated[str | None, Option(metavar="SIZE", help="Offer only this much memory, such as 16GB.")]
GpusFlag = Annotated[str | None, Option(metavar="N|NAMES", help="Offer only this many GPUs, or these: gpu0,gpu2.")]
AllowCode = Annotated[
    list[str] | None, Option(metavar="PROJECT", help="Let this project's members run their own code here, as you.")
]
LinkAddress = Annotated[
    str | None,
    Option(metavar="ADDR", envvar="TRIGA_LINK_ADDRESS", help="The address at which other hosts reach this one."),
]
LinkPorts = Annotated[
    str | None, Option(metavar="FIRST-LAST", envvar="TRIGA_LINK_PORTS", help="The ports for links. The default is any.")
]
FpgaEmulator = Annotated[
    bool, Option("--fpga-emulator", help="Offer Intel's FPGA emulator as a board. It needs the fpga-emulator extra.")
]
ProjectName = Annotated[str, Option("--project", envvar="TRIGA_PROJECT", help="The default is your oldest project.")]
Priority = Annotated[int, Option(help="Within the project, a higher priority starts first.")]
CodeFolder = Annotated[Path | None, Option(metavar="DIR", help="Send this folder, to be imported by the runs.")]
CodeModules = Annotated[
    list[str] | None, Option(metavar="M", help="With --code, the module to import. The default is to search for it.")
]
StudyFile = Annotated[Path, Argument(metavar="FILE", help="A YAML or JSON file, or - for standard input.")]
WaitFlag = Annotated[bool, Option("--wait", help="Wait until it has ended.")]
AsJson = Annotated[bool, Option("--json", help="End with one line of JSON.")]
RunNumber = Annotated[int, Argument(metavar="RUN", min=1, help="The run's number, as `triga list` shows it.")]
VecNormalizeFile = Annotated[
    str | None,
    Option(
        metavar="FILE", help="A Stable-Baselines3 model's VecNormalize file, or none. The default is to look for it."
    ),
]
ModelWrappers = Annotated[
    str, Option(metavar="YAML", help="The wrappers of a Stable-Baselines3 model's environment, as in a spec.")
]


def vec_normalize_choice(value: str | None) -> str | Literal[False] | None:
    return False if value and value.lower() == "none" else value

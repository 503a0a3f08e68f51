"""`triga fpga build`: makes a bitstream for a board, or for the emulator."""

import re
import subprocess
import sys

from triga.cli.terminal import console, stderr
from triga.core.board_inventory import EMULATOR
from triga.core.errors import BadInput, did_you_mean, shorten
from triga.kernels.algorithms.registry import BUILT_IN_ALGORITHMS
from triga.kernels.fpga.design import SERVICES, Design, Maxima, padded
from triga.workers.backends.fpga import bitstreams, compilers, emulator
from triga.workers.backends.fpga.boards import Vendor

_NO_COMPILER = "Neither Intel's aoc nor AMD's v++ is on PATH."


def build(serves: str, maxima: Maxima, board: str, target: str, for_emulator: bool) -> int:
    design = _parse_design(serves, maxima)
    vendors = [] if for_emulator else compilers.vendors_with_compilers()
    if not vendors and (board or target):
        reason = "This has no effect with --emulator." if for_emulator else _NO_COMPILER
        raise BadInput.at("--board" if board else "--target", reason)
    try:
        if vendors:
            vendor, board = _find_board(vendors, board)
            stderr.print(f"Compiling for {board} with {compilers.COMPILERS[vendor]}. That takes hours.")
            path = compilers.build_for_board(design, vendor, board, target or board)
        else:
            why = "" if for_emulator else f"{_NO_COMPILER} "
            stderr.print(f"{why}Compiling for the emulator. No board can load the result.")
            emulator.enable("")
            path = compilers.build_for_emulator(design)
    except compilers.BuildFailed as failure:
        stderr.print(str(failure), style="red")
        return 1
    except OSError as error:
        raise BadInput.at("TRIGA_FPGA_DIR", f"Cannot write in {bitstreams.folder()}: {error.strerror}.") from None
    limits = ", ".join(f"{name} {limit:,}" for name, limit in design.maxima._asdict().items())
    console.print(f"It serves {', '.join(design.services)}. Its limits: {limits}.")
    print(path)
    return 0


def offer_emulator() -> None:
    """Enables the emulator. A missing bitstream is built in another process, so that the worker loads no driver."""
    emulator.enable("--fpga-emulator")
    command = [sys.executable, "-P", "-m", "triga", "fpga", "build", "--emulator"]
    if not bitstreams.list_for_board(EMULATOR)[0] and subprocess.run(command).returncode:
        raise BadInput.at("--fpga-emulator", "Its bitstream could not be built; the reason is above.")


def _find_board(vendors: list[Vendor], wanted: str) -> tuple[Vendor, str]:
    """A board that is named need not be in this host, if only one vendor's compiler could build for it."""
    found = [(vendor, name) for vendor in vendors for name in compilers.list_board_names(vendor)]
    if wanted:
        found = [(vendor, name) for vendor, name in found if name == wanted] or [(vendor, wanted) for vendor in vendors]
        advice = "Leave only its vendor's compiler on PATH."
    else:
        advice = f"This host has {', '.join(name for _, name in found) or 'none'}."
    if len(found) != 1:
        raise BadInput.at("--board", f"Name one board, as its driver does. {advice}")
    return found[0]


def _parse_design(serves: str, maxima: Maxima) -> Design:
    service_of = {name: entry.fpga_service for name, entry in BUILT_IN_ALGORITHMS.items() if entry.fpga_service}
    names = [service_of.get(name, name) for name in re.findall(r"[^\s,]+", serves.lower())] or [""]
    if unknown := sorted(set(names) - set(SERVICES)):
        hint = did_you_mean(unknown[0], SERVICES)
        raise BadInput.at("--serves", f"Must be some of {', '.join(SERVICES)}. It has {shorten(unknown[0])}.{hint}")
    services = tuple(service for service in SERVICES if service in names)
    return Design(services, maxima._replace(inputs=padded(maxima.inputs)))

"""`triga fpga build`, and what lets the other commands use the emulator."""

import re
import subprocess
import sys

from triga.cli.terminal import console, stderr
from triga.core.board_inventory import EMULATOR
from triga.core.errors import BadInput, did_you_mean, shorten
from triga.core.spec import Spec
from triga.kernels.fpga.design import SERVICES, Design, Maxima, padded
from triga.workers.backends.fpga import bitstreams, compilers, emulator


def build(serves: str, maxima: Maxima, board: str, target: str, for_emulator: bool) -> int:
    design = _design(serves, maxima)
    makers = [] if for_emulator else compilers.vendors_with_compilers()
    if not makers and (board or target):
        lacking = "The emulator is no board." if for_emulator else "Neither Intel's aoc nor AMD's v++ is on PATH."
        raise BadInput.at("--board" if board else "--target", lacking)
    try:
        if makers:
            found = [
                (maker, name) for maker in makers for name in compilers.list_board_names(maker) if board in ("", name)
            ]
            if len(found := found or [(maker, board) for maker in makers if board]) != 1:
                seen = ", ".join(name for _, name in found) if found and not board else "none"
                advice = "Leave only its maker's compiler on PATH." if board else f"This host has {seen}."
                raise BadInput.at("--board", f"Name one board, as its driver does. {advice}")
            ((maker, board),) = found
            stderr.print(f"Compiling for {board} with {compilers.COMPILERS[maker]}. That takes hours.")
            path = compilers.build_for_board(design, maker, board, target or board)
        else:
            why = "" if for_emulator else "Neither Intel's aoc nor AMD's v++ is on PATH. "
            stderr.print(f"{why}Compiling for the emulator. No board can load the result.")
            emulator.enable("")
            path = compilers.build_for_emulator(design)
    except compilers.BuildFailed as failure:
        stderr.print(str(failure), style="red")
        return 1
    except OSError as error:
        raise BadInput.at("TRIGA_FPGA_DIR", f"Cannot write in {bitstreams.folder()}: {error.strerror}.") from None
    limits = ", ".join(f"{name} {most:,}" for name, most in design.maxima._asdict().items())
    console.print(f"It serves {', '.join(design.services)}. Its limits: {limits}.")
    print(path)
    return 0


def offer_emulator() -> None:
    """With a bitstream, built in another process so that a worker loads no driver."""
    emulator.enable("--fpga-emulator")
    command = [sys.executable, "-P", "-m", "triga", "fpga", "build", "--emulator"]
    if not bitstreams.list_for_board(EMULATOR)[0] and subprocess.run(command).returncode:
        raise BadInput.at("--fpga-emulator", "Its bitstream could not be built; the reason is above.")


def enable_emulator_for(spec: Spec) -> None:
    """With no server there is no flag: a spec that asks for an FPGA may have the emulator, if it is installed."""
    if spec.fpga_roles and not emulator.unavailable_reason():
        emulator.enable("backend")


def _design(serves: str, maxima: Maxima) -> Design:
    named = re.findall(r"[^\s,]+", serves.lower().replace("td3", "ddpg"))
    for name in sorted(set(named) - set(SERVICES)) or [""] * (not named):
        hint = did_you_mean(name, SERVICES)
        raise BadInput.at("--serves", f"Must be some of {', '.join(SERVICES)}. It has {shorten(name)}.{hint}")
    return Design(tuple(it for it in SERVICES if it in named), maxima._replace(inputs=padded(maxima.inputs)))

"""What a board can be given and what it holds, as plain data that the server plans with."""

from typing import Annotated

from pydantic import BaseModel, Field

from triga.kernels.fpga.design import BitstreamRequirement, Design, Maxima, Service

EMULATOR = "emulator"  # its device's key, and the name of its board
DEFAULT_REPROGRAM_SECONDS = 30.0  # until it is measured. AMD's cards take 8 to 55
MAX_BITSTREAMS = 64  # for one board
_Text = Annotated[str, Field(max_length=500)]


class Bitstream(BaseModel, frozen=True):
    name: str = Field(max_length=200)
    services: tuple[Service, ...] = Field(min_length=1, max_length=8)
    maxima: Maxima

    @property
    def design(self) -> Design:
        return Design(self.services, self.maxima)


class BoardInventory(BaseModel, frozen=True):
    board: str = Field(max_length=200)
    bitstreams: tuple[Bitstream, ...] = Field((), max_length=MAX_BITSTREAMS)
    problems: tuple[_Text, ...] = Field((), max_length=MAX_BITSTREAMS)  # why others in the folder are of no use
    loaded: str = Field("", max_length=200)
    loaded_seconds: float = Field(0, ge=0, allow_inf_nan=False)  # since it was programmed
    reprogram_seconds: float = Field(DEFAULT_REPROGRAM_SECONDS, ge=0, le=86_400)
    is_reprogram_measured: bool = False

    @property
    def is_emulator(self) -> bool:
        return self.board == EMULATOR

    def matching_bitstreams(self, need: BitstreamRequirement) -> list[str]:
        """The one that is loaded first, and then those that serve the most, which are the likeliest to stay."""
        able = [it for it in self.bitstreams if not (need.obstacle or it.design.describe_mismatch(need))]
        return [it.name for it in sorted(able, key=lambda it: (it.name != self.loaded, -len(it.services), it.name))]

    def reprogram_delay(self, need: BitstreamRequirement) -> float:
        """Seconds of reprogramming."""
        return 0.0 if self.loaded in self.matching_bitstreams(need) else self.reprogram_seconds

    def refusal_reason(self, need: BitstreamRequirement) -> str:
        if need.obstacle or self.matching_bitstreams(need):
            return need.obstacle
        nearest = sorted(self.bitstreams, key=lambda it: not set(need.services) <= set(it.services))[:3]
        reasons = [f"{it.name} {it.design.describe_mismatch(need)}." for it in nearest]
        first = "No bitstream fits." if reasons else f"There is no bitstream for {self.board}."
        return " ".join([first, *reasons, *self.problems[:3], "`triga fpga build` makes one."])

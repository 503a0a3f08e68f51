"""An FPGA board's bitstreams and the one that is loaded, as plain data that the server schedules with."""

from typing import Annotated

from pydantic import BaseModel, Field

from triga.kernels.fpga.design import BitstreamRequirement, Design, Maxima, Service

EMULATOR = "emulator"  # the emulator's device key, and its board's name
DEFAULT_REPROGRAM_SECONDS = 30.0  # until it is measured; AMD's cards take 8 to 55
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
    problems: tuple[_Text, ...] = Field((), max_length=MAX_BITSTREAMS)  # why the folder's other bitstreams are unusable
    loaded: str = Field("", max_length=200)
    loaded_seconds: float = Field(0, ge=0, allow_inf_nan=False)  # since it was programmed
    reprogram_seconds: float = Field(DEFAULT_REPROGRAM_SECONDS, ge=0, le=86_400)
    is_reprogram_measured: bool = False

    @property
    def is_emulator(self) -> bool:
        return self.board == EMULATOR

    def matching_bitstreams(self, requirement: BitstreamRequirement) -> list[str]:
        """Names those that meet the requirement: the loaded one first, and then those with the most services.

        A bitstream with more services is less likely to be replaced.
        """
        if requirement.obstacle:
            return []
        matches = [bitstream for bitstream in self.bitstreams if not bitstream.design.describe_mismatch(requirement)]
        matches.sort(key=lambda bitstream: (bitstream.name != self.loaded, -len(bitstream.services), bitstream.name))
        return [bitstream.name for bitstream in matches]

    def reprogram_delay(self, requirement: BitstreamRequirement) -> float:
        """Returns the seconds of reprogramming that the requirement would cause."""
        return 0.0 if self.loaded in self.matching_bitstreams(requirement) else self.reprogram_seconds

    def refusal_reason(self, requirement: BitstreamRequirement) -> str:
        """Says why no bitstream meets the requirement. It is empty if one does."""
        if requirement.obstacle or self.matching_bitstreams(requirement):
            return requirement.obstacle
        services = set(requirement.services)
        # Those that have the services, and fail only on a limit, come first.
        nearest = sorted(self.bitstreams, key=lambda bitstream: not services.issubset(bitstream.services))[:3]
        reasons = [f"{bitstream.name} {bitstream.design.describe_mismatch(requirement)}." for bitstream in nearest]
        summary = "No bitstream fits." if reasons else f"There is no bitstream for {self.board}."
        return " ".join([summary, *reasons, *self.problems[:3], "`triga fpga build` makes one."])

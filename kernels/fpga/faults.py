"""How a board fails a run. Each has the name by which a run's page calls it."""

from typing import ClassVar, Literal


class BoardFault(Exception):
    cause: ClassVar[Literal["bitstream", "board_busy", "board_hung"]]


class BadBitstream(BoardFault):
    cause = "bitstream"


class BoardBusy(BoardFault):
    cause = "board_busy"


class BoardHung(BoardFault):
    cause = "board_hung"

"""How a board fails a run. Each has the name by which a run's page calls it."""

from typing import ClassVar, Literal


class BoardError(Exception):
    cause: ClassVar[Literal["bitstream", "board_busy", "board_hung"]]


class BadBitstream(BoardError):
    cause = "bitstream"


class BoardBusy(BoardError):
    cause = "board_busy"


class BoardHung(BoardError):
    cause = "board_hung"

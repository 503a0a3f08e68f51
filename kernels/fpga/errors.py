"""The errors by which a board fails a run. `cause` is the name that the run's page and the API show."""

from typing import ClassVar, Literal


class BoardError(Exception):
    cause: ClassVar[Literal["bitstream", "board_busy", "board_hung"]]


class BadBitstream(BoardError):
    cause = "bitstream"


class BoardBusy(BoardError):
    cause = "board_busy"


class BoardHung(BoardError):
    cause = "board_hung"

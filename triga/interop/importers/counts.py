"""Counts the points of an import. Each one that is read is stored, merged into another, or left out."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum


class OmissionReason(StrEnum):
    """Why a point was left out."""

    REPLACED = "replaced"
    SECOND_SOURCE = "second_source"
    NOT_A_NUMBER = "not_a_number"
    NO_NAME = "no_name"
    NO_STEP = "no_step"
    CUT_SHORT = "cut_short"
    FILE_LEFT_OUT = "file_left_out"


_EXPLANATIONS = {
    OmissionReason.REPLACED: "replaced when the run went back to an earlier step",
    OmissionReason.SECOND_SOURCE: "of a metric that was taken from another file of the run",
    OmissionReason.NOT_A_NUMBER: "of text, images or histograms",
    OmissionReason.NO_NAME: "in a column without a name",
    OmissionReason.NO_STEP: "without a valid step",
    OmissionReason.CUT_SHORT: "in a last line or record that was cut short",
    OmissionReason.FILE_LEFT_OUT: "in files that belong to no run",
}


@dataclass
class PointCounts:
    read: int = 0
    stored: int = 0
    merged: int = 0  # into a stored point of the same metric and step
    reasons: Counter[OmissionReason] = field(default_factory=Counter)  # of those that were left out

    @classmethod
    def total(cls, parts: Iterable["PointCounts"]) -> "PointCounts":
        total = cls()
        for part in parts:
            total.read += part.read
            total.stored += part.stored
            total.merged += part.merged
            total.reasons += part.reasons
        return total

    @property
    def left_out(self) -> int:
        return self.reasons.total()

    def leave_out(self, reason: OmissionReason, count: int = 1) -> None:
        if count:
            self.reasons[reason] += count

    def __str__(self) -> str:
        sentence = (
            f"Points: {self.read:,} read, {self.stored:,} stored, "
            f"{self.merged:,} merged with another at the same step, {self.left_out:,} left out"
        )
        details = "; ".join(f"{count:,} {_EXPLANATIONS[reason]}" for reason, count in self.reasons.items())
        return f"{sentence} ({details})." if details else f"{sentence}."

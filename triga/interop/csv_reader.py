"""Reads the numbers of a CSV file, as Python writes it or as a spreadsheet saves it again in any locale."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from bs4 import UnicodeDammit

from triga.core.errors import BadInput, shorten
from triga.interop.importers.counts import OmissionReason, PointCounts

MONITOR_COLUMNS = ("r", "l", "t")
STEP_COLUMNS = ("time/total_timesteps", "time/total timesteps")
MAX_CELLS = 4_000_000
MAX_SECONDS = 2e11
_MAX_LINES_ABOVE_HEADER = 20
_AMBIGUOUS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")  # Its mark may be a decimal mark or a thousands separator.
# A number with thousands separators, for each decimal mark.
_GROUPED = {
    mark: re.compile(rf"-?[1-9]\d{{0,2}}([{other} '\u2019\u00a0\u202f]\d{{3}})+([{mark}]\d+)?")
    for mark, other in ((".", ","), (",", "."))
}


class CsvTable:
    def __init__(self, name: str, data: bytes) -> None:
        self.name = name
        text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
        lines = list(enumerate(io.StringIO(text, newline=None), 1))
        filled = [(number, line) for number, line in lines if line.strip(' ,;\t"\n')]
        if name.endswith("monitor.csv") and filled and re.fullmatch(r"[-\d.e+]+,\d+,[\d.e-]+\n", filled[0][1]):
            # A Monitor with override_existing=False writes no header, even into a new file.
            filled.insert(0, (0, ",".join(MONITOR_COLUMNS)))
        above = next((index for index, (_, line) in enumerate(filled[:_MAX_LINES_ABOVE_HEADER]) if _is_header(line)), 0)
        self.comment = "".join(line for _, line in filled[:above]).replace('"', "")
        self._lines = filled[above:]
        first = self._lines[0][1] if self._lines else ""
        self._delimiter = max(",;\t", key=first.count)
        self.header = [cell.strip() for cell in self._split_line(1, first)]
        if len(self._lines) * len(self.header) > MAX_CELLS:
            raise BadInput.at(name, f"It has more than {MAX_CELLS:,} cells.")
        self._decimal_mark = self._find_decimal_mark()

    def rows(
        self, counts: PointCounts, axes: Sequence[str], whole: Sequence[str], seconds: str, only: Sequence[str] = ()
    ) -> Iterator[dict[str, float]]:
        """Yields the numbers of each row by column, and adds to `counts` the points that it reads and leaves out.

        Every filled cell is a point, except in the columns of `axes`. The first of those rises from row to row.
        A column that mixes numbers with text is refused. With `only`, those columns must hold numbers, and the
        others may hold anything.
        """
        for column, times in Counter(self.header).items():
            if column and times > 1:
                raise BadInput.at(self.name, f"It has {times} columns named {shorten(column)}. Rename one.")
        numeric = {*axes, *whole, seconds, *only}
        text_errors: dict[str, str] = {}  # by column, for the case that it turns out to be numeric
        clock, last = axes[0], 0.0
        for number, line in self._lines[1:]:
            cells = self._split_line(number, line)
            if any(cell.strip() for cell in cells[len(self.header) :]):
                raise BadInput.at(self.name, f"Line {number} has more cells than the header.")
            filled = [(column, cell.strip()) for column, cell in zip(self.header, cells, strict=False) if cell.strip()]
            points = sum(column not in axes for column, _ in filled)
            counts.read += points
            # A run that is killed as it writes leaves a line without its last cells, or without its last digits.
            is_unfinished = not line.endswith("\n")
            if is_unfinished and len(cells) < len(self.header):
                counts.leave_out(OmissionReason.CUT_SHORT, points)
                return
            row, texts = self._parse_cells(number, filled)
            if is_unfinished and row.get(clock, last) < last:
                counts.leave_out(OmissionReason.CUT_SHORT, points)
                return
            last = row.get(clock, last)
            for column, text in texts.items():
                if column in only or not only:
                    text_errors.setdefault(column, f"Line {number}: {column} must be a number. It is {shorten(text)}.")
            numeric.update(row)
            for column, message in text_errors.items():
                if column in numeric:
                    raise BadInput.at(self.name, message)
            self._check_ranges(number, row, whole, seconds)
            counts.leave_out(OmissionReason.NOT_A_NUMBER, len(texts))
            counts.leave_out(OmissionReason.NO_NAME, sum(not column for column, _ in filled))
            yield row

    def _parse_cells(self, number: int, filled: list[tuple[str, str]]) -> tuple[dict[str, float], dict[str, str]]:
        """Sorts the cells of a line's named columns into numbers and text."""
        numbers, texts = {}, {}
        for column, cell in filled:
            if not column:
                continue
            signed = _with_plain_minus(cell)
            if not self._decimal_mark and _AMBIGUOUS.fullmatch(signed):
                ambiguity = f"Line {number}: {cell} may be thousands or a fraction."
                raise BadInput.at(self.name, f"{ambiguity} Save the file without separators between thousands.")
            try:
                numbers[column] = _parse_number(signed, self._decimal_mark or ".")
            except ValueError:
                texts[column] = cell
        return numbers, texts

    def _check_ranges(self, number: int, row: dict[str, float], whole: Sequence[str], seconds: str) -> None:
        for column in row.keys() & {*whole, seconds}:
            if not 0 <= row[column] < (MAX_SECONDS if column == seconds else 1e12):
                raise BadInput.at(self.name, f"Line {number}: {column} is out of range, at {row[column]:g}.")
            if column in whole and not row[column].is_integer():
                raise BadInput.at(self.name, f"Line {number}: {column} must be whole. It is {row[column]:g}.")

    def _find_decimal_mark(self) -> str:
        """Returns the decimal mark of the first unambiguous number, or "" if not even the delimiter tells."""
        for number, line in self._lines[1:]:
            for cell in self._split_line(number, line):
                if mark := _unambiguous_decimal_mark(_with_plain_minus(cell.strip())):
                    return mark
        return "." if self._delimiter == "," else ""

    def _split_line(self, number: int, line: str) -> list[str]:
        try:
            return next(csv.reader([line], delimiter=self._delimiter), [])
        except csv.Error as error:
            raise BadInput.at(self.name, f"Line {number} cannot be read: {error}.") from None


def _is_header(line: str) -> bool:
    cells = {cell.strip(' "\n') for cell in re.split("[,;\t]", line)}
    return cells.issuperset(MONITOR_COLUMNS) or not cells.isdisjoint(STEP_COLUMNS)


def _unambiguous_decimal_mark(cell: str) -> str:
    if _AMBIGUOUS.fullmatch(cell) or not re.search("[.,]", cell):
        return ""
    for mark in ".,":
        if re.fullmatch(rf"-?\d+[{mark}]\d+([eE][-+]?\d+)?", cell) or _GROUPED[mark].fullmatch(cell):
            return mark
    return ""


def _with_plain_minus(cell: str) -> str:
    """A spreadsheet can write a negative number with the typographic minus, a minus after it, or brackets."""
    if cell.startswith("(") and cell.endswith(")") and ", " not in cell:
        return f"-{cell[1:-1]}"
    return f"-{cell[:-1]}" if cell.endswith("-") else cell.replace("\u2212", "-")


def _parse_number(text: str, mark: str) -> float:
    if _GROUPED[mark].fullmatch(text):
        text = re.sub(rf"[^-\d{mark}]", "", text)
    return float({"true": "1", "false": "0"}.get(text.lower(), text.replace(mark, ".")))

"""Finds what a person changed in a form, so that saving it keeps what others have changed meanwhile."""

from collections.abc import Mapping

from triga.core.errors import shorten


class FormEdit:
    """Compares a posted form with what its page showed, and with what is stored now.

    A form sends, beside each field NAME, a hidden `initial-NAME` with the text that the field first had. Read
    `stored` in the transaction that saves the changes.
    """

    def __init__(self, stored: Mapping[str, str], posted: Mapping[str, str]) -> None:
        self.stored = stored
        self.changes: dict[str, str] = {}
        self.conflicts: dict[str, str] = {}  # a message for each field that somebody else has changed too
        for name, current in stored.items():
            initial = posted.get(f"initial-{name}", current).strip()
            typed = posted.get(name, initial).strip()
            if typed in (initial, current):
                continue
            self.changes[name] = typed
            if initial != current:
                self.conflicts[name] = conflict_message(current)

    @property
    def values(self) -> dict[str, str]:
        """The values to save, or to show again after an error."""
        return {**self.stored, **self.changes}


def conflict_message(current: str) -> str:
    change = f"changed this to {shorten(current)}" if current else "cleared this"
    return f"Somebody else has {change} since the page was loaded. Nothing was saved. Save again to replace it."


def number_text(number: float | None) -> str:
    """Formats a number for a form, with all of its digits."""
    return "" if number is None else repr(float(number)).removesuffix(".0")

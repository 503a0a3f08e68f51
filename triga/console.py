"""Prints users' text safely on a terminal, and draws progress bars there."""

from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text


class PlainConsole(Console):
    """Prints users' names and messages as text, never as Rich's markup or as terminal escape sequences."""

    def __init__(self, stderr: bool) -> None:
        super().__init__(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True, force_jupyter=False)

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str("\n".join(map(printable, text.split("\n"))), **options)


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def progress_bars(console: Console, redirect_stdout: bool = True) -> Progress:
    """With `redirect_stdout`, whatever is printed meanwhile appears above the bars."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.completed:,.0f}/{task.total:,.0f}"),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=console,
        refresh_per_second=4,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=redirect_stdout,
    )

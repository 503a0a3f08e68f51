"""Specs that work at one click. A file's first line is a comment with its title and what to expect."""

from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from triga.workers.documents import read_yaml


class Preset(NamedTuple):
    title: str
    summary: str
    document: dict[str, Any]


@cache
def presets() -> dict[str, Preset]:
    found = {}
    for file in sorted((files(__package__) / "preset_specs").iterdir(), key=lambda file: file.name):
        text = file.read_text(encoding="utf-8")
        title, summary = text.splitlines()[0].removeprefix("# ").split(": ", 1)
        document = read_yaml(text)
        found[document["name"]] = Preset(title, summary, document)
    return found

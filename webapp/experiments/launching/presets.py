"""Specs that work at one click. Each file has those of one environment, or of a family of games."""

import re
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from triga.core.documents import read_yaml


class PresetCard(NamedTuple):
    title: str
    summary: str
    extra: str | None  # of the package, which a worker needs for it
    family: str
    documents: list[dict[str, Any]]


@cache
def cards() -> list[PresetCard]:
    found = []
    for file in sorted((files(__package__) / "preset_specs").iterdir(), key=lambda file: file.name):
        shared = read_yaml(file.read_bytes())
        for card in (shared | game for game in shared.get("games", [{}])):
            stem = re.sub(r"\W", "", card["title"].lower())
            documents = [
                {"name": f"{stem}-{algorithm}", "env": card["env"], "algorithm": algorithm, **spec}
                for algorithm, spec in card["specs"].items()
            ]
            found.append(
                PresetCard(card["title"], card["summary"], card.get("extra"), card.get("family", ""), documents)
            )
    return found


def presets() -> dict[str, dict[str, Any]]:
    return {document["name"]: document for card in cards() for document in card.documents}

"""Specs that launch with one click. Each file has the specs of one environment, or of a family of games."""

import re
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from triga.core.documents import read_yaml


class PresetCard(NamedTuple):
    title: str
    summary: str
    extra: str | None  # The extra of Triga's package that a worker needs.
    family: str
    documents: list[dict[str, Any]]


@cache
def preset_cards() -> list[PresetCard]:
    cards = []
    for file in sorted((files(__package__) / "preset_specs").iterdir(), key=lambda file: file.name):
        shared = read_yaml(file.read_bytes())
        cards += [_build_card(shared | game) for game in shared.get("games", [{}])]
    return cards


def presets() -> dict[str, dict[str, Any]]:
    return {document["name"]: document for card in preset_cards() for document in card.documents}


def _build_card(entry: dict[str, Any]) -> PresetCard:
    stem = re.sub(r"\W", "", entry["title"].lower())
    documents = [
        {"name": f"{stem}-{algorithm}", "env": entry["env"], "algorithm": algorithm, **spec}
        for algorithm, spec in entry["specs"].items()
    ]
    return PresetCard(entry["title"], entry["summary"], entry.get("extra"), entry.get("family", ""), documents)

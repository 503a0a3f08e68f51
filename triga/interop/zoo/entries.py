"""Reads one of RL Zoo's files, and finds the entry that is meant for an environment."""

import difflib
import re
from typing import Any, NamedTuple

import yaml

from triga.core import documents
from triga.core.errors import BadInput, did_you_mean, shorten
from triga.core.spaces import is_atari_id

# The Zoo knows a game by its entry point, which a server cannot look up, as it never loads Gymnasium. These are the
# games that ale-py also registers under an id that does not show it, such as Pong-v4.
_GAMES_WITH_PLAIN_IDS = frozenset(
    """
    Adventure AirRaid Alien Amidar Assault Asterix Asteroids Atlantis BankHeist BattleZone BeamRider Berzerk Bowling
    Boxing Breakout Carnival Centipede ChopperCommand CrazyClimber Defender DemonAttack DoubleDunk ElevatorAction
    Enduro FishingDerby Freeway Frostbite Gopher Gravitar Hero IceHockey Jamesbond JourneyEscape Kangaroo Krull
    KungFuMaster MontezumaRevenge MsPacman NameThisGame Phoenix Pitfall Pong Pooyan PrivateEye Qbert Riverraid
    RoadRunner Robotank Seaquest Skiing Solaris SpaceInvaders StarGunner Tennis TimePilot Tutankham UpNDown Venture
    VideoPinball WizardOfWor YarsRevenge Zaxxon
    """.split()  # noqa: SIM905
)
_PYTHON_TAG = "tag:yaml.org,2002:python/"
_ORDERED_DICT = f"{_PYTHON_TAG}object/apply:collections.OrderedDict"
_TYPO_SIMILARITY = 0.8


class ZooEntry(NamedTuple):
    settings: dict[str, Any]
    note: str = ""  # why it was taken, if it does not have the environment's id
    is_saved_config: bool = False


def find_entry(text: str | bytes, env: str, chosen: str = "") -> ZooEntry:
    """`chosen` names the entry, for a user who has been asked which one is meant. Raises BadInput."""
    if not env:
        raise BadInput.at("ENV", "This is required: the Gymnasium id that the spec is for.")
    entries = _read(text)
    if isinstance(entries, dict) and "n_timesteps" in entries:
        if chosen:
            raise BadInput.at("entry", "The file holds the settings of one agent, and no entries. Leave this out.")
        return ZooEntry(entries, is_saved_config=True)
    if not (isinstance(entries, dict) and entries and all(isinstance(entry, dict) for entry in entries.values())):
        raise BadInput.at(
            "FILE",
            "Must have an entry of settings for each environment, as the Zoo's ppo.yml does, or be the config.yml "
            "that the Zoo saves beside an agent.",
        )
    if chosen:
        if chosen not in entries:
            raise BadInput.at("entry", _no_entry(chosen, entries))
        return ZooEntry(entries[chosen])
    if env in entries:
        return ZooEntry(entries[env])
    name, reason = _substitute_entry(env, entries)
    return ZooEntry(entries[name], f"The file has no entry for {shorten(env)}, so this is {shorten(name)}: {reason}.")


def is_atari(env: str) -> bool:
    name, _, version = env.rpartition(":")[2].rpartition("-")
    return is_atari_id(env.rpartition(":")[2]) or (name in _GAMES_WITH_PLAIN_IDS and version in ("v0", "v4"))


def _substitute_entry(env: str, entries: dict[str, Any]) -> tuple[str, str]:
    """Chooses an entry for an environment that has none of its own. Returns its name, and the reason."""
    if is_atari(env) and "atari" in entries:
        return "atari", "the Zoo's entry for every Atari game"
    by_name = {name: _bare_name(name) for name in entries if name not in ("default", "atari")}
    same = [name for name, bare in by_name.items() if bare == _bare_name(env)]
    if len(same) == 1:
        return same[0], "the same environment in another version or spelling"
    close = difflib.get_close_matches(_bare_name(env), by_name.values(), cutoff=_TYPO_SIMILARITY)
    candidates = same or [name for name, bare in by_name.items() if bare in close]
    if candidates or (is_atari(env) and "default" in entries):
        options = [*candidates[:5], "default"] if "default" in entries else candidates[:5]
        question = f"Did you mean {' or '.join(map(shorten, options))}?"
        advice = "Correct the id, or name the entry to take (--entry, in the command)."
        raise BadInput.at("ENV", f"The file has no entry for {shorten(env)}. {question} {advice}")
    if "default" not in entries:
        raise BadInput.at("ENV", _no_entry(env, entries))
    return "default", "the Zoo's entry for environments that it has not tuned"


def _bare_name(env: str) -> str:
    """Strips the module, namespace, version, case and punctuation from an id."""
    name = re.split("[:/]", env[:200])[-1].casefold()
    return re.sub(r"[\W_]", "", re.sub(r"-v\d+$", "", name))


def _no_entry(name: str, entries: dict[str, Any]) -> str:
    listed = did_you_mean(name, entries) or f" It has {', '.join(list(entries)[:20])}."
    return f"The file has no entry for {shorten(name)}.{listed}"


def _read(text: str | bytes) -> Any:
    """The Zoo saves an agent's settings with Python's tags. Those are taken off, so nothing is imported or built."""
    events = _events(text)
    tagged = [event for event in events if (getattr(event, "tag", None) or "").startswith(_PYTHON_TAG)]
    if not tagged:
        return documents.read_yaml(text, "FILE")
    root = events[2]  # It follows the starts of the stream and of the document.
    is_ordered_dict = getattr(root, "tag", None) == _ORDERED_DICT
    for event in tagged:
        _remove_tag(event, is_root=event is root)
    content = documents.read_yaml(yaml.emit(events), "FILE")
    if not is_ordered_dict:
        return content
    match content:
        case [list(pairs)] if all(_is_pair(pair) for pair in pairs) and len(dict(pairs)) == len(pairs):
            return dict(pairs)
    raise BadInput.at("FILE", "Its OrderedDict must be one list of pairs, each a different name and its value.")


def _events(text: str | bytes) -> list[Any]:
    """Returns no events for a text that `read_yaml` refuses whatever its tags, since that function names the fault."""
    events, depth = [], 0
    if len(text) > documents.MAX_BYTES:
        return []
    try:
        for event in yaml.parse(text, yaml.SafeLoader):
            events.append(event)
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > documents.MAX_DEPTH:
                return []
    except yaml.YAMLError:
        return []
    return events


def _remove_tag(event: Any, is_root: bool) -> None:
    kind = event.tag.removeprefix(_PYTHON_TAG)
    if isinstance(event, yaml.ScalarEvent) and kind.startswith("name:"):  # A class becomes its import path, as text.
        event.value, event.style, event.implicit = kind.removeprefix("name:"), "'", (False, True)
    elif isinstance(event, yaml.SequenceStartEvent) and (kind == "tuple" or (is_root and event.tag == _ORDERED_DICT)):
        event.implicit = True
    else:
        cause = f"Line {event.start_mark.line + 1} holds a Python object, {shorten(kind, 100)}, and Triga builds none."
        raise BadInput.at("FILE", f"{cause} Write its plain value there.")
    event.tag = None


def _is_pair(pair: Any) -> bool:
    return isinstance(pair, list) and len(pair) == 2 and isinstance(pair[0], str)

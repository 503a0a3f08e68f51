"""The zip file of a Stable-Baselines3 model, as plain data and inert records."""

import base64
import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from triga.core.errors import BadInput
from triga.interop.sb3 import limits
from triga.interop.sb3.limits import Budget, LimitExceeded
from triga.interop.sb3.pickle_writer import write_pickle
from triga.interop.sb3.pickles import read_pickle, refusing_malformed
from triga.interop.sb3.records import Name, Record, Unreadable
from triga.interop.sb3.schedules import TABLES_MEMBER, ScheduleTable, checksum, tables_from_document, tables_to_json
from triga.interop.sb3.torch_files import read_torch_file, write_torch_file
from triga.interop.sb3.zip_members import unpack

_VERSION_MEMBER = "_stable_baselines3_version"
_SYSTEM_MEMBER = "system_info.txt"
_VARIABLES_MEMBERS = ("pytorch_variables.pth", "tensors.pth")  # the second is the name before version 0.9
_PICKLE_KEY = ":serialized:"


@dataclass
class Archive:
    """The content of a model's zip file. A value that was read from a file can have any type."""

    data: dict[str, Any] = field(default_factory=dict)  # the model's attributes
    params: dict[str, dict[Any, Any]] = field(default_factory=dict)  # state dicts, such as "policy"
    variables: dict[str, Any] = field(default_factory=dict)  # tensors outside any module, such as "log_ent_coef"
    version: str = ""
    system_info: str | None = None
    schedules: dict[str, ScheduleTable] = field(default_factory=dict)
    edited_schedules: list[str] = field(default_factory=list)  # Their attributes no longer match their tables.


def read_archive(source: Path | bytes | IO[bytes], many_items: bool = False) -> Archive:
    """Runs nothing from the file. Raises BadInput if it is not a model, or exceeds a limit.

    With `many_items` the file may have as many items as bytes, since a user's subclass can keep long lists.
    """
    content = _read_bytes(source)
    instructions = max(limits.MAX_INSTRUCTIONS, len(content) if many_items else 0)
    members = _unpack_model(content)
    del content
    budget = Budget(sum(map(len, members.values())), instructions)
    archive = Archive()
    with _in_member("data"):
        entries = _read_json(members.get("data", b"{}"), budget)
        archive.data = {name: _read_attribute(entry, budget) for name, entry in entries.items()}
    for name, content in members.items():
        with _in_member(name):
            if name in _VARIABLES_MEMBERS:
                archive.variables = _read_state_dict(content, budget)
            elif name.endswith(".pth"):
                archive.params[name.removesuffix(".pth")] = _read_state_dict(content, budget)
            elif name == TABLES_MEMBER:
                checksums = {attribute: checksum(entry) for attribute, entry in entries.items()}
                with refusing_malformed("table of schedules"):
                    tables = tables_from_document(_read_json(content, budget), checksums)
                archive.schedules = {attribute: table for attribute, table in tables.items() if table}
                archive.edited_schedules = [attribute for attribute, table in tables.items() if not table]
            elif name == _VERSION_MEMBER:
                archive.version = content[:100].decode(errors="replace").strip()
            elif name == _SYSTEM_MEMBER:
                archive.system_info = content[:10_000].decode(errors="replace")
    return archive


def _read_bytes(source: Path | bytes | IO[bytes]) -> bytes:
    if isinstance(source, bytes):
        return source
    if isinstance(source, Path):
        with source.open("rb") as file:
            return _read_bytes(file)
    if source.seek(0, io.SEEK_END) > limits.MAX_UNPACKED_BYTES:
        raise LimitExceeded.at("", f"The file has more than {limits.MAX_UNPACKED_BYTES:,} bytes.")
    source.seek(0)
    return source.read()


def _unpack_model(content: bytes) -> dict[str, bytes]:
    max_bytes = min(limits.MAX_UNPACKED_BYTES, limits.MAX_COMPRESSION_RATIO * len(content) + limits.SPARE_BYTES)
    members = unpack(content, limits.MAX_MEMBERS, max_bytes)
    members = {name: member for name, member in members.items() if not name.startswith("__MACOSX/")}
    # A model that a browser unpacked, and that was then compressed again, is inside one folder.
    if len({name.rpartition("/")[0] for name in members}) == 1:
        members = {name.rpartition("/")[2]: member for name, member in members.items()}
    if "parameter_list" in members:
        raise BadInput.at("", "This is a model of Stable Baselines 2, for TensorFlow. Only version 3's are read.")
    if not any(name.endswith(".pth") for name in members):
        raise BadInput.at("", "This zip file is not a Stable-Baselines3 model: it has no policy.pth.")
    return members


@contextmanager
def _in_member(name: str) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise type(error).at(name[:100], str(error)) from error


def _read_state_dict(content: bytes, budget: Budget) -> dict[Any, Any]:
    value = read_torch_file(content, budget)
    if value is not None and not isinstance(value, dict):
        raise BadInput.at("", "This is not a state dict.")
    return value or {}


def _read_json(content: bytes, budget: Budget) -> dict[str, Any]:
    budget.count_instructions(sum(content.count(character) for character in b",[{"))
    too_deep = LimitExceeded.at("", f"The JSON is nested more than {limits.MAX_DEPTH} deep.")
    with refusing_malformed("JSON object"):
        try:
            document = json.loads(content)
        except RecursionError:
            raise too_deep from None
        if not isinstance(document, dict):
            raise ValueError(f"it is a {type(document).__name__}")
    level: list[Any] = [document]
    for _ in range(limits.MAX_DEPTH):
        children = (child for parent in level for child in (parent.values() if isinstance(parent, dict) else parent))
        level = [child for child in children if isinstance(child, dict | list)]
    if level:
        raise too_deep
    return document


def _read_attribute(entry: Any, budget: Budget) -> Any:
    if not (isinstance(entry, dict) and _PICKLE_KEY in entry):
        return entry
    try:
        with refusing_malformed("pickle"):
            return read_pickle(base64.b64decode(entry[_PICKLE_KEY]), budget)
    except LimitExceeded:
        raise
    except BadInput as error:
        return Unreadable(str(error))


def write_archive(archive: Archive) -> bytes:
    """Returns a zip file that Stable-Baselines3 loads. Raises TypeError for a value that cannot be written."""
    entries = {name: _attribute_entry(value) for name, value in archive.data.items()}
    members: dict[str, str | bytes] = {
        "data": json.dumps(entries, indent=4),
        _VARIABLES_MEMBERS[0]: write_torch_file(archive.variables),
        **{f"{name}.pth": write_torch_file(state) for name, state in archive.params.items()},
        _VERSION_MEMBER: archive.version,
    }
    if archive.system_info is not None:
        members[_SYSTEM_MEMBER] = archive.system_info
    if archive.schedules:
        members[TABLES_MEMBER] = tables_to_json(archive.schedules, entries)
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as file:
        for name, content in members.items():
            member = zipfile.ZipInfo(name)  # with a fixed date, so that one model always gives the same bytes
            member.external_attr = 0o644 << 16
            file.writestr(member, content)
    return output.getvalue()


def _attribute_entry(value: Any) -> Any:
    try:
        json.dumps(value)
    except TypeError:
        kind = value.type if isinstance(value, Record) else "type" if isinstance(value, Name) else type(value).__name__
        return {":type:": f"<class '{kind}'>", _PICKLE_KEY: base64.b64encode(write_pickle(value)).decode()}
    return value

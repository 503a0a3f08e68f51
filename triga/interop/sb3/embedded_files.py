"""The members that Triga adds to a model's zip file, so that one file holds it all. Stable-Baselines3 ignores them."""

import io
import zipfile
from collections.abc import Sequence
from typing import NamedTuple

from triga.interop.sb3 import limits
from triga.interop.sb3.zip_members import unpack

VEC_NORMALIZE, NOTES = "vecnormalize.pkl", "README.txt"


class EmbeddedFiles(NamedTuple):
    vec_normalize: bytes | None
    notes: tuple[str, ...]


def add(model: bytes, vec_normalize: bytes | None, notes: Sequence[str]) -> bytes:
    output = io.BytesIO(model)
    with zipfile.ZipFile(output, "a") as file:
        for name, content in ((VEC_NORMALIZE, vec_normalize), (NOTES, "".join(f"{note}\n" for note in notes))):
            if content:
                member = zipfile.ZipInfo(name)
                member.external_attr = 0o644 << 16
                file.writestr(member, content)
    return output.getvalue()


def read(model: bytes) -> EmbeddedFiles:
    max_bytes = min(limits.MAX_UNPACKED_BYTES, limits.MAX_COMPRESSION_RATIO * len(model) + limits.SPARE_BYTES)
    members = {name.rpartition("/")[2]: member for name, member in unpack(model, limits.MAX_MEMBERS, max_bytes).items()}
    notes = members.get(NOTES, b"")[:100_000].decode(errors="replace").splitlines()
    return EmbeddedFiles(members.get(VEC_NORMALIZE), tuple(notes))

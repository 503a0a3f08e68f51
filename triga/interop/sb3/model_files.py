"""Reads a model's zip file together with its VecNormalize file. A model that needs one is never read without it."""

import os
from pathlib import Path
from typing import Literal, NamedTuple

from triga.core.errors import BadInput
from triga.interop.sb3 import embedded_files, limits, vec_normalize_search
from triga.interop.sb3.archive import Archive, read_archive
from triga.interop.sb3.vec_normalize import FIELD

# The path of a VecNormalize file. None searches for it, and False says that observations were not normalised.
VecNormalizeChoice = str | os.PathLike[str] | Literal[False] | None
_ADVICE = (
    "Put the file beside the model as {stem}_vecnormalize.pkl, or name it with --vec-normalize or vec_normalize=. "
    "There, none or False says that the observations were not normalised. For init_from, `triga export` takes that "
    "flag, and --format safetensors gives a file that holds it all."
)


class ModelFiles(NamedTuple):
    name: str
    content: bytes  # the zip file
    archive: Archive
    vec_normalize: bytes | None
    notes: list[str]


def from_uploads(name: str, content: bytes, vec_normalize: bytes | Literal[False] | None, advice: str) -> ModelFiles:
    """`advice` says how to supply a VecNormalize file that is needed and missing."""
    archive = read_archive(content)
    if vec_normalize is None:
        vec_normalize = embedded_files.read(content).vec_normalize
        if vec_normalize is None and (sign := vec_normalize_search.sign_in_model(archive)):
            raise _missing(sign, advice)
    elif vec_normalize == b"":
        raise BadInput.at(FIELD, "The file is empty.")
    return ModelFiles(name, content, archive, vec_normalize or None, [])


def from_path(path: Path, choice: VecNormalizeChoice = None) -> ModelFiles:
    content = _read(path, "")
    model = ModelFiles(path.stem, content, read_archive(content), None, [])
    if choice is not None:
        return model._replace(vec_normalize=None if choice is False else _read(Path(choice), FIELD))
    found = vec_normalize_search.find_own(path)
    if not found and (embedded := embedded_files.read(content).vec_normalize):
        return model._replace(vec_normalize=embedded)
    if not (found or vec_normalize_search.was_trained_without(model.archive)):
        found = vec_normalize_search.find_shared(path)
        if not found:
            sign = vec_normalize_search.sign_in_model(model.archive) or vec_normalize_search.sign_in_folder(path)
            if sign:
                raise _missing(sign, _ADVICE.format(stem=path.stem))
    if not found:
        return model
    note = f"The model's VecNormalize statistics are from {os.path.relpath(found, path.parent)}."
    return model._replace(vec_normalize=_read(found, FIELD), notes=[note])


def _missing(sign: str, advice: str) -> BadInput:
    return BadInput.at(FIELD, f"The model would act wrongly without its VecNormalize file. {sign}. {advice}")


def _read(path: Path, field: str) -> bytes:
    try:
        if not 0 < path.stat().st_size <= limits.MAX_UNPACKED_BYTES:
            raise BadInput.at(field, f"{path} must have from 1 to {limits.MAX_UNPACKED_BYTES:,} bytes.")
        return path.read_bytes()
    except OSError as error:
        raise BadInput.at(field, f"{path} cannot be read: {error.strerror}.") from None

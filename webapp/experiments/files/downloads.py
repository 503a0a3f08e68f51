"""Streams files to a browser or a worker."""

import os
import shutil
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import IO

from asgiref.sync import sync_to_async
from django.http import Http404, StreamingHttpResponse
from django.utils.http import content_disposition_header

from triga.core import checkpoints
from triga.core.errors import BadInput
from triga.interop import policy_export
from triga.interop.policy_export import ExportedPolicy, PolicyFormat
from triga.webapp.common import connections
from triga.webapp.experiments.models import Artifact, Code, Recording, StartingWeights

_BLOCK_BYTES = 2**20
_BINARY = "application/octet-stream"

FileRow = Artifact | Code | Recording | StartingWeights


def stored_file_response(row: FileRow, save_as: str = "", content_type: str = _BINARY) -> StreamingHttpResponse:
    return file_response(_open(row), save_as, content_type)


def file_response(file: IO[bytes], save_as: str, content_type: str = _BINARY) -> StreamingHttpResponse:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    headers = {"Content-Length": size, "Content-Disposition": content_disposition_header(True, save_as)}
    connections.release_connection()
    return StreamingHttpResponse(_read_blocks(file), content_type, headers=headers)


def export_policy(artifact: Artifact, file_format: PolicyFormat) -> ExportedPolicy:
    with _open(artifact) as file, tempfile.NamedTemporaryFile(suffix=artifact.name) as copy:
        shutil.copyfileobj(file, copy)
        copy.flush()
        policy = checkpoints.load_weights(Path(copy.name), "name")
    try:
        return policy_export.export(policy, file_format)
    except (LookupError, TypeError, ValueError, AttributeError):  # A user can upload any file.
        raise BadInput.at("name", f"{artifact.name} does not hold the policy that it describes.") from None


def _open(row: FileRow) -> IO[bytes]:
    if not row.file:  # A restore found the file missing.
        raise Http404
    connections.release_connection()
    try:
        file: IO[bytes] = row.file.open("rb")
    except FileNotFoundError:
        raise Http404 from None
    return file


async def _read_blocks(file: IO[bytes]) -> AsyncIterator[bytes]:
    """Under ASGI, Django would read an ordinary file whole before sending any of it."""
    with file:
        while block := await sync_to_async(file.read)(_BLOCK_BYTES):
            yield block

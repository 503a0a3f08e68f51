"""Checkpoints, their replay segments and policies, in Django's storage."""

import os
import secrets
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterable
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

from asgiref.sync import sync_to_async
from django.core.files import File
from django.core.files.storage import default_storage
from django.db import transaction
from django.db.models import Q, QuerySet, Sum
from django.http import Http404, StreamingHttpResponse
from django.utils.http import content_disposition_header

from triga.core import checkpoints
from triga.core.errors import BadInput
from triga.webapp.common import connections, stored_files
from triga.webapp.common.conflicts import Conflict
from triga.webapp.experiments.models import Artifact, Code, Recording, StartingWeights

_BLOCK_BYTES = 2**20
_DISCARDED_AT_ONCE = 500
_BYTES = "application/octet-stream"

Stored = Artifact | Code | Recording | StartingWeights


class _Stream(File):  # type: ignore[type-arg]
    """A request's body can only be read, and S3's storage asks it more than that."""

    closed = False

    def seekable(self) -> bool:
        return False


class _HeaderKeeper:
    """Passes an upload on to the storage, and keeps its first bytes, where a checkpoint lists its segments."""

    def __init__(self, content: IO[Any]) -> None:
        self.start = bytearray()
        self._content = content

    def read(self, size: int | None = None) -> bytes:
        data: bytes = self._content.read() if size is None or size < 0 else self._content.read(size)
        header_bytes = int.from_bytes((self.start[:8] + data[:8])[:8], "little")
        missing = 8 + min(header_bytes, checkpoints.MAX_HEADER_BYTES) - len(self.start)
        if missing > 0:
            self.start += data[:missing]
        return data


def save_file(name: str, content: IO[Any]) -> str:
    """Its name in the storage. A full disk leaves no part of it behind."""
    name = f"{secrets.token_hex(4)}-{name}"
    connections.release_connection()
    try:
        return default_storage.save(name, _Stream(content))
    except BaseException:
        stored_files.delete(name)
        raise


def store(
    run: int, name: str, step: int, content: IO[Any], permit: QuerySet[Any], requires_segments: bool = True
) -> bool:
    """False if `permit`, such as the current attempt, finds nothing by the time that the file has come.

    A checkpoint comes after its replay's segments, so that no run resumes from one that is still being uploaded.
    """
    if not (checkpoints.FILE_NAME.fullmatch(name) or checkpoints.SEGMENT_NAME.fullmatch(name)):
        raise BadInput.at("name", "That is not the name of a checkpoint, a replay segment or a policy.")
    is_checkpoint = name.startswith("checkpoint-")
    reader = _HeaderKeeper(content)
    stored, is_kept = save_file(f"run-{run}-{name}", cast(IO[bytes], reader)), False
    try:
        size = default_storage.size(stored)  # not while others wait to write
        segments = checkpoints.segment_names_in_header(reader.start) if is_checkpoint else []
        with transaction.atomic():
            if not permit.select_for_update().exists():
                return False
            if requires_segments and segments:
                _require_segments(run, name, segments)
            discard(Artifact.objects.filter(run=run, name=name))
            Artifact.objects.create(run_id=run, name=name, step=step, file=stored, size=size, segments=segments)
            if is_checkpoint:
                discard(checkpoints_of(run)[checkpoints.CHECKPOINTS_KEPT :])
                discard_unused_segments(run)
        is_kept = True
    finally:
        if not is_kept:
            stored_files.delete(stored)
    return True


def _require_segments(run: int, checkpoint: str, names: list[str]) -> None:
    missing = set(names) - set(segments_of(run).values_list("name", flat=True))
    if missing:
        raise Conflict(f"{checkpoint} lists replay segments that the server does not have, such as {min(missing)}.")


def share(artifact: Artifact, run: int) -> None:
    """Gives another run this file, and a checkpoint's segments, without copying them."""
    listed = set(artifact.segments)
    segments = [segment for segment in segments_of(artifact.run_id) if segment.name in listed]
    Artifact.objects.bulk_create(
        Artifact(run_id=run, name=it.name, step=it.step, file=it.file.name, size=it.size, segments=it.segments)
        for it in (*segments, artifact)
    )


def segments_of(run: int) -> QuerySet[Artifact]:
    return Artifact.objects.filter(run=run, name__startswith=checkpoints.SEGMENT_PREFIX)


def replay_size(run: int) -> int:
    """The bytes of its segments."""
    return int(segments_of(run).aggregate(total=Sum("size", default=0))["total"])


def policies_and_checkpoints(run: int) -> QuerySet[Artifact]:
    """Its policies and checkpoints. Segments are left out, since each is of use only with its checkpoint."""
    return Artifact.objects.filter(run=run).exclude(name__startswith=checkpoints.SEGMENT_PREFIX)


def files_for_resume(run: int) -> QuerySet[Artifact]:
    return checkpoints_of(run) | segments_of(run)


def checkpoints_of(run: int) -> QuerySet[Artifact]:
    """Newest first."""
    return Artifact.objects.filter(run=run, name__startswith="checkpoint-").order_by("-step")


def latest_weights(run: int) -> Artifact | None:
    """Its final policy, or else its newest checkpoint."""
    return (
        (Artifact.objects.filter(run=run, name=checkpoints.POLICY) | checkpoints_of(run))
        .order_by("-step", "-name")
        .first()
    )


def response(stored: Stored, save_as: str = "", kind: str = _BYTES) -> StreamingHttpResponse:
    return download(_opened(stored), save_as, kind)


def download(file: IO[bytes], save_as: str, kind: str = _BYTES) -> StreamingHttpResponse:
    size, _ = file.seek(0, os.SEEK_END), file.seek(0)
    headers = {"Content-Length": size, "Content-Disposition": content_disposition_header(True, save_as)}
    connections.release_connection()
    return StreamingHttpResponse(_blocks(file), kind, headers=headers)


def as_onnx(artifact: Artifact) -> bytes:
    from triga.interop.onnx_export import to_onnx  # only now, so that the server starts without it

    with _opened(artifact) as stored, tempfile.NamedTemporaryFile(suffix=artifact.name) as copy:
        shutil.copyfileobj(stored, copy)
        copy.flush()
        snapshot = checkpoints.load_weights(Path(copy.name), "name")
    try:
        return to_onnx(snapshot)
    except (KeyError, TypeError, ValueError):  # a user can upload any file
        raise BadInput.at("name", f"{artifact.name} does not hold the policy that it describes.") from None


def _opened(stored: Stored) -> IO[bytes]:
    if not stored.file:  # a restore found it missing
        raise Http404
    connections.release_connection()
    try:
        file: IO[bytes] = stored.file.open("rb")
    except FileNotFoundError:
        raise Http404 from None
    return file


def discard(artifacts: Iterable[Artifact]) -> None:
    """A few statements for each batch, since one replay can have hundreds of segments."""
    doomed = list(artifacts)
    for start in range(0, len(doomed), _DISCARDED_AT_ONCE):
        batch = doomed[start : start + _DISCARDED_AT_ONCE]
        videos = list(Recording.objects.filter(policy__in=batch).exclude(file="").values_list("file", flat=True))
        for video in videos:
            transaction.on_commit(partial(stored_files.delete, video))
        Artifact.objects.filter(pk__in=[artifact.pk for artifact in batch]).delete()
        discard_if_unused(*(artifact.file.name or "" for artifact in batch))


def discard_unused_segments(run: int) -> None:
    """Those that none of the run's checkpoints lists: their rows were overwritten, or their upload was cut short."""
    segments = list(segments_of(run))
    if segments:
        listed = {name for names in checkpoints_of(run).values_list("segments", flat=True) for name in names}
        discard(segment for segment in segments if segment.name not in listed)


def discard_if_unused(*files: str) -> None:
    """Several runs can share one stored file, and so can the experiments that start from its weights."""
    unused = set(files)
    unused -= set(Artifact.objects.filter(file__in=files).values_list("file", flat=True))
    unused -= set(StartingWeights.objects.filter(file__in=files).values_list("file", flat=True))
    for file in sorted(unused):
        transaction.on_commit(partial(stored_files.delete, file))


def discard_after(run: int, step: int) -> None:
    """For a run that starts again from `step`. A later checkpoint could not be read, or it would start from that."""
    of_a_step = Q(name__startswith="checkpoint-") | Q(name__startswith="policy-")
    later = list(Artifact.objects.filter(of_a_step, run=run, step__gt=step))
    if later:
        discard(later)
        discard_unused_segments(run)


async def _blocks(file: IO[bytes]) -> AsyncIterator[bytes]:
    """Under ASGI, Django would read an ordinary file whole before sending any of it."""
    with file:
        while block := await sync_to_async(file.read)(_BLOCK_BYTES):
            yield block

"""Checkpoints and policies, in Django's storage."""

import os
import secrets
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterable
from functools import partial
from pathlib import Path
from typing import IO, Any

from asgiref.sync import sync_to_async
from django.core.files import File
from django.core.files.storage import default_storage
from django.db import transaction
from django.db.models import Q, QuerySet
from django.http import Http404, StreamingHttpResponse
from django.utils.http import content_disposition_header

from triga.webapp import stored_files, waiting
from triga.webapp.experiments.models import Artifact, Code, Recording, StartingWeights
from triga.workers import checkpoints
from triga.workers.problems import BadInput

_BLOCK_BYTES = 2**20
_BYTES = "application/octet-stream"

Stored = Artifact | Code | Recording | StartingWeights


class _Stream(File):  # type: ignore[type-arg]
    """A request's body can only be read, and S3's storage asks it more than that."""

    closed = False

    def seekable(self) -> bool:
        return False


def save(name: str, content: IO[Any]) -> str:
    """Its name in the storage. A full disk leaves no part of it behind."""
    name = f"{secrets.token_hex(4)}-{name}"
    waiting.release_connection()
    try:
        return default_storage.save(name, _Stream(content))
    except BaseException:
        stored_files.delete(name)
        raise


def store(run: int, name: str, step: int, content: IO[Any], permit: QuerySet[Any]) -> bool:
    """False if `permit`, such as the current attempt, finds nothing by the time that the file has come."""
    if not checkpoints.FILE_NAME.fullmatch(name):
        raise BadInput.at("name", "That is not the name of a checkpoint or a policy.")
    stored, is_kept = save(f"run-{run}-{name}", content), False
    try:
        size = default_storage.size(stored)  # not while others wait to write
        with transaction.atomic():
            if not permit.select_for_update().exists():
                return False
            discard(Artifact.objects.filter(run=run, name=name))
            Artifact.objects.create(run_id=run, name=name, step=step, file=stored, size=size)
            discard(checkpoints_of(run)[checkpoints.KEPT :])
        is_kept = True
    finally:
        if not is_kept:
            stored_files.delete(stored)
    return True


def share(artifact: Artifact, run: int) -> None:
    Artifact.objects.create(
        run_id=run, name=artifact.name, step=artifact.step, file=artifact.file.name, size=artifact.size
    )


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
    waiting.release_connection()
    return StreamingHttpResponse(_blocks(file), kind, headers=headers)


def as_onnx(artifact: Artifact) -> bytes:
    from triga.workers.onnx_export import to_onnx  # only now, so that the server starts without it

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
    waiting.release_connection()
    try:
        file: IO[bytes] = stored.file.open("rb")
    except FileNotFoundError:
        raise Http404 from None
    return file


def discard(artifacts: Iterable[Artifact]) -> None:
    for artifact in list(artifacts):
        videos = Recording.objects.filter(policy=artifact).exclude(file="").values_list("file", flat=True)
        for video in videos:
            transaction.on_commit(partial(stored_files.delete, video))
        artifact.delete()
        discard_if_unused(artifact.file.name or "")


def discard_if_unused(file: str) -> None:
    """Several runs can share one stored file, and so can the experiments that start from its weights."""
    if not (Artifact.objects.filter(file=file).exists() or StartingWeights.objects.filter(file=file).exists()):
        transaction.on_commit(partial(stored_files.delete, file))


def discard_after(run: int, step: int) -> None:
    """For a run that starts again from `step`. A later checkpoint could not be read, or it would start from that."""
    of_a_step = Q(name__startswith="checkpoint-") | Q(name__startswith="policy-")
    discard(Artifact.objects.filter(of_a_step, run=run, step__gt=step))


async def _blocks(file: IO[bytes]) -> AsyncIterator[bytes]:
    """Under ASGI, Django would read an ordinary file whole before sending any of it."""
    with file:
        while block := await sync_to_async(file.read)(_BLOCK_BYTES):
            yield block

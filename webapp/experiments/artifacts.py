"""Checkpoints and policies, in Django's storage."""

from collections.abc import AsyncIterator, Iterable
from functools import partial
from typing import IO, Any

from asgiref.sync import sync_to_async
from django.core.files import File
from django.core.files.storage import default_storage
from django.db import transaction
from django.http import StreamingHttpResponse

from triga.webapp.experiments.models import Artifact, Attempt
from triga.workers import checkpoints

_BLOCK_BYTES = 2**20


def store(attempt: Attempt, name: str, step: int, content: IO[Any]) -> bool:
    """False if the attempt has ended meanwhile: only the current attempt's writes are accepted."""
    stored = default_storage.save(f"run-{attempt.run_id}-{name}", File(content))
    with transaction.atomic():
        if not Attempt.objects.select_for_update().filter(pk=attempt.pk, ended=None).exists():
            default_storage.delete(stored)
            return False
        existing = Artifact.objects.filter(run=attempt.run_id)
        discard(existing.filter(name=name))
        Artifact.objects.create(
            run_id=attempt.run_id, name=name, step=step, file=stored, size=default_storage.size(stored)
        )
        discard(existing.filter(name__startswith="checkpoint-").order_by("-step")[checkpoints.KEPT :])
    return True


def latest_weights(run: int) -> Artifact | None:
    """Its final policy, or else its newest checkpoint."""
    return Artifact.objects.filter(run=run).exclude(name=checkpoints.BEST).order_by("-step", "-name").first()


def response(artifact: Artifact, **headers: Any) -> StreamingHttpResponse:
    content = _blocks(artifact.file.open("rb"))
    return StreamingHttpResponse(
        content, "application/octet-stream", headers={"Content-Length": artifact.size, **headers}
    )


def discard(artifacts: Iterable[Artifact]) -> None:
    for artifact in list(artifacts):
        transaction.on_commit(partial(default_storage.delete, artifact.file.name or ""))
        artifact.delete()


async def _blocks(file: IO[bytes]) -> AsyncIterator[bytes]:
    """Under ASGI, Django would read an ordinary file whole before sending any of it."""
    with file:
        while block := await sync_to_async(file.read)(_BLOCK_BYTES):
            yield block

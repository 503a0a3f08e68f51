"""Stores, shares and deletes checkpoints, replay segments and policies, in Django's storage."""

import secrets
from collections.abc import Iterable
from functools import partial
from typing import IO, Any, cast

from django.core.files import File
from django.core.files.storage import default_storage
from django.db import transaction
from django.db.models import Q, QuerySet, Sum

from triga.core import checkpoints
from triga.core.errors import BadInput
from triga.webapp.common import connections, stored_files
from triga.webapp.common.conflicts import Conflict
from triga.webapp.experiments.models import Artifact, Recording, StartingWeights

_DISCARD_BATCH_SIZE = 500


class _UnseekableFile(File):  # type: ignore[type-arg]
    """A request's body has only `read`, and the S3 storage also asks whether a file is closed or seekable."""

    closed = False

    def seekable(self) -> bool:
        return False


class _HeaderRecorder:
    """Passes an upload on to the storage, and keeps its header, in which a checkpoint lists its segments."""

    def __init__(self, content: IO[Any]) -> None:
        self.header = bytearray()
        self._content = content

    def read(self, size: int | None = None) -> bytes:
        data: bytes = self._content.read() if size is None or size < 0 else self._content.read(size)
        # A safetensors file begins with eight bytes that give the length of its header.
        header_bytes = int.from_bytes((self.header[:8] + data[:8])[:8], "little")
        missing = 8 + min(header_bytes, checkpoints.MAX_HEADER_BYTES) - len(self.header)
        if missing > 0:
            self.header += data[:missing]
        return data


def save_file(name: str, content: IO[Any]) -> str:
    """Returns the file's name in the storage. A failure, such as a full disk, leaves no part of the file behind."""
    name = f"{secrets.token_hex(4)}-{name}"
    connections.release_connection()
    try:
        return default_storage.save(name, _UnseekableFile(content))
    except BaseException:
        stored_files.delete(name)
        raise


def store(
    run_id: int, name: str, step: int, content: IO[Any], permit: QuerySet[Any], requires_segments: bool = True
) -> bool:
    """Returns False, and keeps nothing, if `permit` (such as the live attempt) is empty once the file has arrived.

    A checkpoint must come after its replay's segments, so that no run resumes from one that is still being uploaded.
    """
    if not (checkpoints.FILE_NAME.fullmatch(name) or checkpoints.SEGMENT_NAME.fullmatch(name)):
        raise BadInput.at("name", "That is not the name of a checkpoint, a replay segment or a policy.")
    is_checkpoint = name.startswith("checkpoint-")
    reader = _HeaderRecorder(content)
    file = save_file(f"run-{run_id}-{name}", cast(IO[bytes], reader))
    is_kept = False
    try:
        size = default_storage.size(file)  # This may be slow, so it is outside the transaction.
        segments = checkpoints.segment_names_in_header(reader.header) if is_checkpoint else []
        with transaction.atomic():
            if not permit.select_for_update().exists():
                return False
            if requires_segments and segments:
                _require_segments(run_id, name, segments)
            discard(Artifact.objects.filter(run=run_id, name=name))
            Artifact.objects.create(run_id=run_id, name=name, step=step, file=file, size=size, segments=segments)
            if is_checkpoint:
                discard(checkpoints_of(run_id)[checkpoints.CHECKPOINTS_KEPT :])
                discard_unused_segments(run_id)
        is_kept = True
    finally:
        if not is_kept:
            stored_files.delete(file)
    return True


def _require_segments(run_id: int, checkpoint: str, names: list[str]) -> None:
    if missing := set(names) - set(segments_of(run_id).values_list("name", flat=True)):
        raise Conflict(f"{checkpoint} lists replay segments that the server does not have, such as {min(missing)}.")


def share(artifact: Artifact, run_id: int) -> None:
    """Gives another run this file, and a checkpoint's segments, without copying them."""
    listed = set(artifact.segments)
    segments = [segment for segment in segments_of(artifact.run_id) if segment.name in listed]
    Artifact.objects.bulk_create(
        Artifact(run_id=run_id, name=row.name, step=row.step, file=row.file.name, size=row.size, segments=row.segments)
        for row in (*segments, artifact)
    )


def checkpoints_of(run_id: int) -> QuerySet[Artifact]:
    """Returns the run's checkpoints, newest first."""
    return Artifact.objects.filter(run=run_id, name__startswith="checkpoint-").order_by("-step")


def segments_of(run_id: int) -> QuerySet[Artifact]:
    return Artifact.objects.filter(run=run_id, name__startswith=checkpoints.SEGMENT_PREFIX)


def replay_bytes(run_id: int) -> int:
    return int(segments_of(run_id).aggregate(total=Sum("size", default=0))["total"])


def policies_and_checkpoints(run_id: int) -> QuerySet[Artifact]:
    """Segments are left out, since each is of use only with its checkpoint."""
    return Artifact.objects.filter(run=run_id).exclude(name__startswith=checkpoints.SEGMENT_PREFIX)


def files_for_resume(run_id: int) -> QuerySet[Artifact]:
    return checkpoints_of(run_id) | segments_of(run_id)


def latest_weights(run_id: int) -> Artifact | None:
    """Returns the run's final policy, or its newest checkpoint if that has a later step."""
    candidates = Artifact.objects.filter(run=run_id, name=checkpoints.POLICY) | checkpoints_of(run_id)
    return candidates.order_by("-step", "-name").first()


def discard(artifacts: Iterable[Artifact]) -> None:
    """Deletes artifacts and their videos in batches, since one replay can have hundreds of segments."""
    rows = list(artifacts)
    for start in range(0, len(rows), _DISCARD_BATCH_SIZE):
        batch = rows[start : start + _DISCARD_BATCH_SIZE]
        for video in Recording.objects.filter(policy__in=batch).exclude(file="").values_list("file", flat=True):
            transaction.on_commit(partial(stored_files.delete, video))
        Artifact.objects.filter(pk__in=[artifact.pk for artifact in batch]).delete()
        discard_if_unused(*(artifact.file.name or "" for artifact in batch))


def discard_unused_segments(run_id: int) -> None:
    """Deletes the segments that no checkpoint lists: their transitions were overwritten, or an upload was cut short."""
    if segments := list(segments_of(run_id)):
        listed = {name for names in checkpoints_of(run_id).values_list("segments", flat=True) for name in names}
        discard(segment for segment in segments if segment.name not in listed)


def discard_if_unused(*files: str) -> None:
    """Deletes the stored files that no artifact and no experiment's starting weights refer to any more."""
    unused = set(files) - set(Artifact.objects.filter(file__in=files).values_list("file", flat=True))
    unused -= set(StartingWeights.objects.filter(file__in=files).values_list("file", flat=True))
    for file in sorted(unused):
        transaction.on_commit(partial(stored_files.delete, file))


def discard_after(run_id: int, step: int) -> None:
    """Deletes the later files of a run that restarts from `step`. It would have used a later, readable checkpoint."""
    has_step_in_name = Q(name__startswith="checkpoint-") | Q(name__startswith="policy-")
    if later := list(Artifact.objects.filter(has_step_in_name, run=run_id, step__gt=step)):
        discard(later)
        discard_unused_segments(run_id)

from typing import Any, Literal

from django.http import StreamingHttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse
from ninja import Field, Router, Schema

from triga.core.protocol import RecordAnswer
from triga.webapp.experiments.files import artifacts, recordings
from triga.webapp.experiments.models import Artifact
from triga.webapp.experiments.schemas import get_run

router = Router()


class VideoOut(Schema):
    policy: str = Field(description="The name of its artifact.")
    title: str
    step: int
    status: Literal["unasked", "queued", "recording", "ready", "failed"]
    problem: str = Field("", description="Why it failed.")
    place: int | None = Field(None, description="In line, while it is queued.")
    reason: str = Field("", description="What it waits for, while it is queued.")
    host: str | None = Field(None, description="The one that is recording it.")
    url: str | None = None
    score: float | None = Field(None, description="The whole episode's return.")
    length: int | None = Field(None, description="Its steps.")
    frames: int | None = Field(None, description="Fewer than those, where the video shows only its start.")


@router.get("runs/{int:pk}/videos", response=list[VideoOut])
def list_videos(request: Any, pk: int, record: bool = False) -> Any:
    """One for each policy that the run has kept, or none with `evaluation.videos: 0`.

    `record` queues those that are missing: ask again until each is ready or has failed.
    """
    run = get_run(request, pk)
    if run.experiment.source or not run.experiment.spec.evaluation.videos:
        return []
    obstacle = recordings.explain_unrecordable(run.experiment)
    if record and not obstacle:
        recordings.queue_missing(run)
    videos = [_video(policy, obstacle) for policy in recordings.policies_of(run)]
    if waiting := [video for video in videos if video["status"] == "queued"]:
        reason = recordings.explain_wait(run.experiment)
        for video in waiting:
            video["reason"] = reason
    return videos


@router.get("runs/{int:pk}/videos/{int:number}")
def download_video(request: Any, pk: int, number: int) -> StreamingHttpResponse:
    """WebM, with VP9."""
    run = get_run(request, pk)
    video = get_object_or_404(recordings.with_problems(), pk=number, policy__run=run, problem="", size__gt=0)
    return artifacts.response(video, f"{run.file_stem}-step-{video.policy.step}.webm", "video/webm")


def _video(policy: Artifact, obstacle: str) -> dict[str, Any]:
    about = {"policy": policy.name, "title": policy.title, "step": policy.step}
    recording = getattr(policy, "recording", None)
    if recording is None:
        return about | {"status": "failed" if obstacle else "unasked", "problem": obstacle}
    if not recording.outcome and recording.host:
        return about | {"status": "recording", "host": recording.host.name}
    if not recording.outcome:
        return about | {"status": "queued", "place": recordings.queue_position(recording)}
    if (outcome := RecordAnswer.model_validate(recording.outcome)).problem:
        return about | {"status": "failed", "problem": outcome.problem}
    url = reverse("api:download_video", args=[policy.run_id, recording.pk])
    return about | {"status": "ready", "url": url, **outcome.model_dump(include={"score", "length", "frames"})}

"""The routes that request, list and download videos of a run's policies."""

from typing import Any, Literal

from django.http import StreamingHttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse
from ninja import Field, Router, Schema

from triga.core.protocol import RecordAnswer
from triga.webapp.dashboard.api.runs import get_run
from triga.webapp.experiments.files import downloads, recordings
from triga.webapp.experiments.models import Artifact

router = Router()


class VideoOut(Schema):
    policy: str = Field(description="The name of the policy's artifact.")
    title: str
    step: int
    status: Literal["unasked", "queued", "recording", "ready", "failed"]
    problem: str = Field("", description="Why the recording failed.")
    place: int | None = Field(None, description="The video's position, while it is queued.")
    reason: str = Field("", description="What the video waits for, while it is queued.")
    host: str | None = Field(None, description="The host that is recording the video.")
    url: str | None = None
    score: float | None = Field(None, description="The whole episode's return.")
    length: int | None = Field(None, description="The episode's steps.")
    frames: int | None = Field(None, description="Fewer than the steps, if the video shows only the episode's start.")


@router.get("runs/{int:pk}/videos", response=list[VideoOut])
def list_videos(request: Any, pk: int, record: bool = False) -> Any:
    """Lists a video for each policy that the run has kept, or none with `evaluation.videos: 0`.

    `record` queues those that are missing: ask again until each is ready or has failed.
    """
    run = get_run(request, pk)
    if not (run.experiment.has_spec and run.experiment.spec.evaluation.videos):
        return []
    unrecordable_reason = recordings.explain_unrecordable(run.experiment)
    if record and not unrecordable_reason:
        recordings.queue_missing(run)
    videos = [_describe_video(policy, unrecordable_reason) for policy in recordings.policies_of(run)]
    if queued := [video for video in videos if video["status"] == "queued"]:
        reason = recordings.explain_wait(run.experiment)
        for video in queued:
            video["reason"] = reason
    return videos


@router.get("runs/{int:pk}/videos/{int:number}")
def download_video(request: Any, pk: int, number: int) -> StreamingHttpResponse:
    """The video is WebM, with VP9."""
    run = get_run(request, pk)
    video = get_object_or_404(recordings.with_problem_alias(), pk=number, policy__run=run, problem="", size__gt=0)
    return downloads.stored_file_response(video, f"{run.file_stem}-step-{video.policy.step}.webm", "video/webm")


def _describe_video(policy: Artifact, unrecordable_reason: str) -> dict[str, Any]:
    video = {"policy": policy.name, "title": policy.title, "step": policy.step}
    recording = getattr(policy, "recording", None)
    if recording is None:
        return video | {"status": "failed" if unrecordable_reason else "unasked", "problem": unrecordable_reason}
    if not recording.outcome and recording.host:
        return video | {"status": "recording", "host": recording.host.name}
    if not recording.outcome:
        return video | {"status": "queued", "place": recordings.queue_position(recording)}
    outcome = RecordAnswer.model_validate(recording.outcome)
    if outcome.problem:
        return video | {"status": "failed", "problem": outcome.problem}
    url = reverse("api:download_video", args=[policy.run_id, recording.pk])
    return video | {"status": "ready", "url": url, **outcome.model_dump(include={"score", "length", "frames"})}

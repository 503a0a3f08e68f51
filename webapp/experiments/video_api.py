from typing import Any, Literal

from django.http import StreamingHttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse
from ninja import Field, Router, Schema

from triga.webapp.conflicts import Conflict
from triga.webapp.experiments import artifacts, recordings
from triga.webapp.experiments.api import get_run
from triga.webapp.experiments.models import Artifact
from triga.workers.protocol import Recorded

router = Router()


class VideoOut(Schema):
    policy: str = Field(description="The name of its artifact.")
    title: str
    step: int
    status: Literal["unasked", "recording", "ready", "failed"]
    problem: str = ""
    url: str | None = None
    score: float | None = Field(None, description="The whole episode's return.")
    length: int | None = Field(None, description="Its steps.")
    frames: int | None = Field(None, description="Fewer than those, where the video shows only its start.")


@router.get("runs/{int:pk}/videos", response=list[VideoOut])
def list_videos(request: Any, pk: int, record: bool = False) -> Any:
    """One for each policy that the run has kept. `record` has a worker make those that are missing: ask again."""
    run, obstacle = get_run(request, pk), ""
    try:
        if record:
            recordings.ask_for_missing(run)
    except Conflict as conflict:
        obstacle = str(conflict)
    return [_video(policy, obstacle) for policy in recordings.policies_of(run)]


@router.get("runs/{int:pk}/videos/{int:number}")
def download_video(request: Any, pk: int, number: int) -> StreamingHttpResponse:
    """WebM, with VP9."""
    run = get_run(request, pk)
    video = get_object_or_404(recordings.with_problems(), pk=number, policy__run=run, problem="", size__gt=0)
    return artifacts.response(video, f"{run.file_stem}-step-{video.policy.step}.webm", "video/webm")


def _video(policy: Artifact, obstacle: str) -> dict[str, Any]:
    about = {"policy": policy.name, "title": policy.title, "step": policy.step}
    if not ((recording := getattr(policy, "recording", None)) and recording.outcome):
        return about | {"status": "recording" if recording and not obstacle else "unasked", "problem": obstacle}
    if (outcome := Recorded.model_validate(recording.outcome)).problem:
        return about | {"status": "failed", "problem": outcome.problem}
    url = reverse("api:download_video", args=[policy.run_id, recording.pk])
    return about | {"status": "ready", "url": url, **outcome.model_dump(include={"score", "length", "frames"})}

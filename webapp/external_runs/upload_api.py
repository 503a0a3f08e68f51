"""The routes behind `triga submit --code` and `triga sync`."""

from typing import Annotated, Any

from django.shortcuts import get_object_or_404
from ninja import Body, Field, Query, Router, Schema, Status

from triga.core import code_snapshots
from triga.core.protocol import Digest, Points
from triga.core.spec import MAX_SEEDS
from triga.webapp.accounts import access
from triga.webapp.experiments.files import code
from triga.webapp.experiments.schemas import RunOut
from triga.webapp.experiments.selectors import runs_for
from triga.webapp.external_runs import uploads

router = Router()


class CodeOut(Schema):
    id: int
    digest: str
    size: int


class UploadRequest(Schema):
    spec: dict[str, Any]
    seeds: list[uploads.UploadedSeed] = Field(min_length=1, max_length=MAX_SEEDS)
    module_digest: Digest | None = Field(None, description="The digest of the source of the runs' --env-module.")


class UploadedPoints(Schema):
    points: list[Points] = Field(min_length=1)


@router.post("code", response={201: CodeOut})
def send_code(request: Any, project: str = "") -> Any:
    """The body is a zip file. Its id goes in the `code` parameter of a launch, within an hour."""
    destination = access.project_to_work_in(request.auth, project)
    return Status(201, code.store(destination, request.read(code_snapshots.MAX_PACKED_BYTES)))


@router.post("uploads", response={201: list[RunOut]})
def begin_upload(request: Any, upload: UploadRequest, project: str = "") -> Any:
    destination = access.project_to_work_in(request.auth, project)
    return Status(201, uploads.begin(upload.spec, upload.seeds, request.auth, destination, upload.module_digest))


@router.post("uploads/{int:pk}/points", response={204: None})
def upload_points(request: Any, pk: int, body: UploadedPoints) -> None:
    uploads.add_points(get_object_or_404(runs_for(request.auth), pk=pk), body.points, request.auth)


@router.put("uploads/{int:pk}/artifacts/{name}", response={204: None})
def upload_file(request: Any, pk: int, name: str, step: Annotated[int, Query(ge=0, lt=2**63)]) -> None:
    uploads.add_file(get_object_or_404(runs_for(request.auth), pk=pk), name, step, request, request.auth)


@router.put("uploads/{int:pk}/result", response=RunOut)
def finish_upload(request: Any, pk: int, result: Body[uploads.UploadedResult]) -> Any:
    uploads.finish(get_object_or_404(runs_for(request.auth), pk=pk), result, request.auth)
    return runs_for(request.auth).get(pk=pk)

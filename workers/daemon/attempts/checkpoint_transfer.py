"""Moves an attempt's checkpoints, with their replay segments, between its folder and the server."""

import os
import shutil
import tempfile
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path

from triga.core import checkpoints
from triga.core.errors import BadInput
from triga.core.protocol import Log, Saved
from triga.workers.daemon.connection.server_client import KeepTrying, ServerClient, ServerRefused


class CheckpointTransfer:
    def __init__(self, server: ServerClient, attempt_id: int, folder: Path, emit: Callable[[Log], None]) -> None:
        self._server = server
        self._attempt_id = attempt_id
        self._folder = folder
        self._emit = emit
        self._segments_on_server: set[str] = set()

    def download(self, names: list[str], last_step: int, keep_trying: KeepTrying) -> None:
        """`names` are checkpoints, newest first. A run that has no training left gets no segments."""
        for name in names:
            self._download(name, keep_trying)
        paths = checkpoints.checkpoints_in(self._folder)
        self._segments_on_server = {name for path in paths for name in checkpoints.segment_names_in(path)}
        if self._segments_on_server and _may_need_replay(paths[0], last_step):
            for name in sorted(self._segments_on_server):
                self._download(name, keep_trying)

    def upload(self, saved: Saved, keep_trying: KeepTrying) -> None:
        """Raises FileNotFoundError if two newer checkpoints have replaced this one."""
        if not saved.name.startswith("checkpoint-"):
            self._server.upload(self._attempt_id, self._folder / saved.name, saved.step, keep_trying)
            return
        try:
            self._upload_checkpoint(saved, keep_trying)
        except ServerRefused as refusal:
            if refusal.status != HTTPStatus.CONFLICT or not self._segments_on_server:
                raise
            self._segments_on_server.clear()  # The server has lost a segment that it was sent.
            self._upload_checkpoint(saved, keep_trying)

    def _download(self, name: str, keep_trying: KeepTrying) -> None:
        try:
            self._server.download(f"attempts/{self._attempt_id}/artifacts/{name}", self._folder / name, keep_trying)
        except ServerRefused as refusal:
            self._emit(Log(line=f"{name} could not be fetched. {refusal}", warning=True))

    def _upload_checkpoint(self, saved: Saved, keep_trying: KeepTrying) -> None:
        """Uploads the segments first. Hard links keep the files while the runner prunes, so a slow upload completes."""
        with tempfile.TemporaryDirectory(dir=self._folder, prefix=".upload-") as links:
            checkpoint = self._link(saved.name, Path(links))
            listed = checkpoints.segment_names_in(checkpoint)
            new_segments = [self._link(name, Path(links)) for name in listed if name not in self._segments_on_server]
            for segment in new_segments:
                self._server.upload(self._attempt_id, segment, saved.step, keep_trying)
                self._segments_on_server.add(segment.name)
            self._server.upload(self._attempt_id, checkpoint, saved.step, keep_trying)
            self._segments_on_server = set(listed)

    def _link(self, name: str, links: Path) -> Path:
        try:
            os.link(self._folder / name, links / name)
        except OSError:  # Some file systems have no hard links.
            shutil.copyfile(self._folder / name, links / name)
        return links / name


def _may_need_replay(checkpoint: Path, last_step: int) -> bool:
    """If the checkpoint cannot be read, the runner reports that and tries the one before, which needs its replay."""
    try:
        return checkpoints.has_training_left(checkpoints.load(checkpoint).metadata, last_step)
    except (checkpoints.DamagedCheckpoint, BadInput, KeyError, TypeError):
        return True

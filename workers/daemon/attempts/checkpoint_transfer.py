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
from triga.workers.daemon.connection.server_client import ServerClient, ServerRefused


class CheckpointTransfer:
    def __init__(self, server: ServerClient, attempt: int, folder: Path, emit: Callable[[Log], None]) -> None:
        self._server = server
        self._attempt = attempt
        self._folder = folder
        self._emit = emit
        self._on_server: set[str] = set()  # the names of segments

    def download(self, names: list[str], last_step: int, wanted: Callable[[], bool]) -> None:
        """`names` are checkpoints, newest first. A run that has no training left gets no segments."""
        for name in names:
            self._download(name, wanted)
        paths = checkpoints.checkpoints_in(self._folder)
        self._on_server = {name for path in paths for name in checkpoints.segment_names_in(path)}
        if self._on_server and _may_train_on(paths[0], last_step):
            for name in sorted(self._on_server):
                self._download(name, wanted)

    def upload(self, saved: Saved, wanted: Callable[[], bool]) -> None:
        """Raises FileNotFoundError if two newer checkpoints have replaced it."""
        if not saved.name.startswith("checkpoint-"):
            self._server.upload(self._attempt, self._folder / saved.name, saved.step, wanted)
            return
        try:
            self._upload_checkpoint(saved, wanted)
        except ServerRefused as refusal:
            if refusal.status != HTTPStatus.CONFLICT or not self._on_server:
                raise
            self._on_server.clear()  # the server no longer has a segment that it was sent
            self._upload_checkpoint(saved, wanted)

    def _download(self, name: str, wanted: Callable[[], bool]) -> None:
        try:
            self._server.download(f"attempts/{self._attempt}/artifacts/{name}", self._folder / name, wanted)
        except ServerRefused as refusal:
            self._emit(Log(line=f"{name} could not be fetched. {refusal}", warning=True))

    def _upload_checkpoint(self, saved: Saved, wanted: Callable[[], bool]) -> None:
        """Segments go first. Links keep the files while the runner prunes, so even a slow upload completes."""
        with tempfile.TemporaryDirectory(dir=self._folder, prefix=".upload-") as links:
            checkpoint = self._link(saved.name, Path(links))
            listed = checkpoints.segment_names_in(checkpoint)
            for segment in [self._link(name, Path(links)) for name in listed if name not in self._on_server]:
                self._server.upload(self._attempt, segment, saved.step, wanted)
                self._on_server.add(segment.name)
            self._server.upload(self._attempt, checkpoint, saved.step, wanted)
            self._on_server = set(listed)

    def _link(self, name: str, links: Path) -> Path:
        try:
            os.link(self._folder / name, links / name)
        except OSError:  # some file systems have no hard links
            shutil.copyfile(self._folder / name, links / name)
        return links / name


def _may_train_on(checkpoint: Path, last_step: int) -> bool:
    """If the checkpoint cannot be read, the runner reports that and tries the one before, which needs its replay."""
    try:
        return checkpoints.has_training_left(checkpoints.load(checkpoint).metadata, last_step)
    except (checkpoints.DamagedCheckpoint, BadInput, KeyError, TypeError):
        return True

"""An environment's pictures, as a WebM file."""

import ctypes.util
import os
import sys
from pathlib import Path
from typing import Any

import av
import gymnasium
import numpy as np

from triga.core.error_text import describe_exception
from triga.core.errors import BadInput, shorten
from triga.workers.envs import global_rngs
from triga.workers.policies import rendering

MAX_FRAMES = 1500
_WIDEST, _NARROWEST = 640, 320  # a larger picture is shrunk, and a smaller one enlarged by whole pixels
_FASTEST = {"deadline": "realtime", "cpu-used": "8", "crf": "32", "b": "0"}


def prepare_headless(env_id: str) -> None:
    """Raises BadInput for an environment that says that it draws nothing."""
    variables = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy", "PYGAME_HIDE_SUPPORT_PROMPT": "1"}
    if sys.platform == "linux":
        has_mesa_alone = ctypes.util.find_library("OSMesa") and not ctypes.util.find_library("EGL_nvidia")
        variables |= (
            {"MUJOCO_GL": "osmesa"}
            if has_mesa_alone
            else {"MUJOCO_GL": "egl"}
            if ctypes.util.find_library("EGL")
            else {}
        )
    for name, value in variables.items():
        os.environ.setdefault(name, value)
    if obstacle := rendering.unrecordable_reason(env_id):
        raise BadInput.at("", obstacle)


class VideoRecorder:
    def __init__(self, env: gymnasium.Env[Any, Any], path: Path) -> None:
        self.frames = 0
        self._env = env
        self._file = av.open(str(path), "w", format="webm")
        self._stream: Any = None

    def record_frame(self) -> None:
        if self.frames >= MAX_FRAMES:
            return
        picture = self._picture()
        if (zoom := _NARROWEST // max(picture.shape[:2])) > 1:
            picture = picture.repeat(zoom, 0).repeat(zoom, 1)
        if not self._stream:
            rate = round(min(120, max(1, self._env.metadata.get("render_fps") or 30)))
            self._stream = self._file.add_stream("libvpx-vp9", rate, _FASTEST)
            shrink = min(1, _WIDEST / max(picture.shape[:2]))
            self._stream.height, self._stream.width = (
                max(2, round(size * shrink / 2) * 2) for size in picture.shape[:2]
            )
            self._stream.pix_fmt, self._stream.thread_count = "yuv420p", 1
        self._file.mux(self._stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")))
        self.frames += 1

    def close(self) -> None:
        if self._stream:
            self._file.mux(self._stream.encode())
        self._file.close()

    def _picture(self) -> Any:
        try:
            with global_rngs.preserve_state():  # the recorded episode must be the evaluated one
                picture: Any = self._env.render()
        except Exception as error:
            mend = " MuJoCo needs OSMesa or EGL: on Debian, libosmesa6." * ("mujoco" in sys.modules)
            raise BadInput.at("", f"render() raised {describe_exception(error)}{mend}") from error
        if not (
            isinstance(picture, np.ndarray)
            and picture.ndim == 3
            and picture.shape[2] in (3, 4)
            and picture.size
            and picture.dtype == np.uint8
        ):
            found = f"{picture.dtype} of shape {picture.shape}" if isinstance(picture, np.ndarray) else shorten(picture)
            shape = "Its shape is (height, width, 3), in uint8."
            raise BadInput.at("", f"render() returned {found}. {rendering.REQUIREMENT} {shape}")
        return picture[..., :3]

"""Records an environment's rendered frames as a WebM file."""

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
from triga.workers.policies import render_support

MAX_FRAMES = 1500
_MAX_SIDE = 640  # A larger frame is shrunk to this.
_MIN_SIDE = 320  # A smaller frame is enlarged towards this by repeating its pixels.
_FAST_ENCODING = {"deadline": "realtime", "cpu-used": "8", "crf": "32", "b": "0"}


def prepare_headless(env_id: str) -> None:
    """Set up rendering without a display. Raises BadInput for an environment that says that it cannot render."""
    variables = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy", "PYGAME_HIDE_SUPPORT_PROMPT": "1"}
    if sys.platform == "linux":
        if ctypes.util.find_library("OSMesa") and not ctypes.util.find_library("EGL_nvidia"):
            variables["MUJOCO_GL"] = "osmesa"
        elif ctypes.util.find_library("EGL"):
            variables["MUJOCO_GL"] = "egl"
    for name, value in variables.items():
        os.environ.setdefault(name, value)
    if reason := render_support.unrecordable_reason(env_id):
        raise BadInput.at("", reason)


class VideoRecorder:
    def __init__(self, env: gymnasium.Env[Any, Any], path: Path) -> None:
        self.frames = 0
        self._env = env
        self._file = av.open(str(path), "w", format="webm")
        self._stream: Any = None

    def record_frame(self) -> None:
        if self.frames >= MAX_FRAMES:
            return
        image = self._render()
        zoom = _MIN_SIDE // max(image.shape[:2])
        if zoom > 1:
            image = image.repeat(zoom, 0).repeat(zoom, 1)
        if not self._stream:
            self._stream = self._add_stream(*image.shape[:2])
        self._file.mux(self._stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")))
        self.frames += 1

    def close(self) -> None:
        if self._stream:
            self._file.mux(self._stream.encode())
        self._file.close()

    def _add_stream(self, height: int, width: int) -> Any:
        frame_rate = round(min(120, max(1, self._env.metadata.get("render_fps") or 30)))
        stream: Any = self._file.add_stream("libvpx-vp9", frame_rate, _FAST_ENCODING)
        scale = min(1, _MAX_SIDE / max(height, width))
        stream.height, stream.width = _nearest_even(height * scale), _nearest_even(width * scale)
        stream.pix_fmt = "yuv420p"
        stream.thread_count = 1
        return stream

    def _render(self) -> Any:
        try:
            with global_rngs.preserve_state():  # The recorded episode must be the one that was evaluated.
                image: Any = self._env.render()
        except Exception as error:
            message = f"render() raised {describe_exception(error)}"
            if "mujoco" in sys.modules:
                message += " MuJoCo needs OSMesa or EGL: on Debian, libosmesa6."
            raise BadInput.at("", message) from error
        if not _is_rgb_image(image):
            found = f"{image.dtype} of shape {image.shape}" if isinstance(image, np.ndarray) else shorten(image)
            shape = "Its shape is (height, width, 3), in uint8."
            raise BadInput.at("", f"render() returned {found}. {render_support.REQUIREMENT} {shape}")
        return image[..., :3]


def _is_rgb_image(image: Any) -> bool:
    """An alpha channel is allowed."""
    if not (isinstance(image, np.ndarray) and image.dtype == np.uint8):
        return False
    return image.ndim == 3 and image.shape[2] in (3, 4) and image.size > 0


def _nearest_even(size: float) -> int:
    return max(2, round(size / 2) * 2)

"""Stores and sends transitions that hold images, with each frame only once.

An image is planes of bytes, which lie in the first float32 words of an observation. A frame is one plane. Stacked
frames recur in the following observations, so an Atari transition has eight, and only one of them is new.

A packed row has a frame's number, as the bits of an int32, in place of each plane.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from triga.kernels.interfaces import Floats

Frames = NDArray[np.uint8]  # [frames, bytes]
_RECENT_FRAMES = 4096  # A new frame is compared with at least this many recent ones.
_OBJECT_OVERHEAD_BYTES = 48  # Python and the allocator add this to each frame.


class PackedRows(NamedTuple):
    rows: Floats
    frames: Frames


class FrameLayout(NamedTuple):
    """Where the two images are in a row."""

    planes: int
    plane_bytes: int
    observation_size: int
    row_size: int

    @property
    def image_words(self) -> int:
        return math.ceil(self.planes * self.plane_bytes / 4)

    @property
    def other_columns(self) -> int:
        return self.row_size - 2 * self.image_words

    def stored_bytes(self, new_frames: int) -> int:
        """Returns the memory that a row with this many new frames takes in a FrameStore."""
        return new_frames * (self.plane_bytes + _OBJECT_OVERHEAD_BYTES) + 16 * self.planes + 4 * self.other_columns

    def split(self, rows: Floats) -> tuple[list[bytes], Floats]:
        """Returns every plane, row by row, and the other columns."""
        size, words = self.plane_bytes, self.image_words
        next_start = self._next_observation_start(rows, words)
        starts = [4 * word + size * plane for word in (0, next_start) for plane in range(self.planes)]
        views = (row.data for row in np.ascontiguousarray(rows).view(np.uint8))
        others = np.hstack((rows[:, words:next_start], rows[:, next_start + words :]))
        return [view[start : start + size].tobytes() for view in views for start in starts], others

    def join(self, planes: Sequence[Any], others: Floats) -> Floats:
        words, size = self.image_words, self.planes * self.plane_bytes
        images = np.frombuffer(b"".join(planes), np.uint8).reshape(len(others), 2, size)
        rows = self._allocate_rows(others, words)
        for index, start in enumerate((0, self._next_observation_start(rows, words))):
            rows[:, start + words - 1] = 0  # The last bytes of this word may be padding.
            rows.view(np.uint8)[:, 4 * start : 4 * start + size] = images[:, index]
        return rows

    def join_packed(self, frame_numbers: Any, others: Floats) -> Floats:
        rows = self._allocate_rows(others, self.planes)
        rows.view(np.int32)[:, self._number_columns(rows)] = np.reshape(frame_numbers, (len(rows), 2 * self.planes))
        return rows

    def split_packed(self, rows: Floats) -> tuple[NDArray[np.int32], Floats]:
        """Returns the frame numbers, row by row, and the other columns."""
        number_columns = self._number_columns(rows)
        return rows[:, number_columns].view(np.int32).ravel(), np.delete(rows, number_columns, 1)

    def merge(self, parts: Sequence[PackedRows]) -> PackedRows:
        offset, rows = 0, []
        for part in parts:
            numbers, others = self.split_packed(part.rows)
            rows.append(self.join_packed(numbers + offset, others))
            offset += len(part.frames)
        frames = parts[0].frames if len(parts) == 1 else np.concatenate([part.frames for part in parts])
        return PackedRows(np.concatenate(rows), frames)

    def drop_unused_frames(self, packed: PackedRows) -> PackedRows:
        numbers, others = self.split_packed(packed.rows)
        used, new_numbers = np.unique(numbers, return_inverse=True)
        return PackedRows(self.join_packed(new_numbers, others), packed.frames[used])

    def stack_frames(self, planes: Sequence[bytes]) -> Frames:
        return np.frombuffer(b"".join(planes), np.uint8).reshape(-1, self.plane_bytes)

    def _next_observation_start(self, rows: Floats, image_width: int) -> int:
        return int(rows.shape[1] - 3 - (self.observation_size - self.image_words + image_width))

    def _number_columns(self, rows: Floats) -> NDArray[np.intp]:
        next_start = self._next_observation_start(rows, self.planes)
        return np.array([*range(self.planes), *range(next_start, next_start + self.planes)])

    def _allocate_rows(self, others: Floats, image_width: int) -> Floats:
        """Returns rows that have the other columns filled in, and gaps of this width for the images."""
        rows = np.empty((len(others), self.other_columns + 2 * image_width), np.float32)
        next_start = self._next_observation_start(rows, image_width)
        between, after = np.hsplit(others, [next_start - image_width])
        rows[:, image_width:next_start], rows[:, next_start + image_width :] = between, after
        return rows


class FrameStore:
    """Takes and returns whole rows, but holds each frame once. A frame is freed with the last row that uses it."""

    def __init__(self, layout: FrameLayout, capacity: int) -> None:
        self._layout = layout
        self._planes: NDArray[Any] = np.empty((capacity, 2 * layout.planes), object)
        self.other_columns = np.zeros((capacity, layout.other_columns), np.float32)
        # These two generations of frames map each one's content to the object that is stored.
        self._recent: dict[bytes, bytes] = {}
        self._earlier: dict[bytes, bytes] = {}
        self._generation_size = min(_RECENT_FRAMES, self._planes.size)

    def __setitem__(self, slots: slice, rows: Floats, /) -> None:
        planes, self.other_columns[slots] = self._layout.split(rows)
        recent, earlier = self._recent, self._earlier
        known = [earlier.get(plane, plane) for plane in planes]
        shared = [recent.setdefault(plane, plane) for plane in known]
        self._planes[slots] = _object_array(shared).reshape(-1, self._planes.shape[1])
        if len(recent) > max(self._generation_size, len(planes)):
            self._recent, self._earlier = {}, recent

    def __getitem__(self, slots: Any, /) -> Floats:
        return self._layout.join(self._planes[slots].ravel().tolist(), self.other_columns[slots])

    def read_packed(self, slots: Any) -> PackedRows:
        planes = self._planes[slots].ravel()
        identities = np.fromiter(map(id, planes), np.uintp, len(planes))
        _, first_uses, numbers = np.unique(identities, return_index=True, return_inverse=True)
        in_order = np.sort(first_uses)  # Frames are numbered by first use, so the result does not depend on addresses.
        rows = self._layout.join_packed(in_order.searchsorted(first_uses)[numbers], self.other_columns[slots])
        return PackedRows(rows, self._layout.stack_frames(planes[in_order].tolist()))

    def load(self, slots: NDArray[Any], packed: PackedRows) -> None:
        numbers, self.other_columns[slots] = self._layout.split_packed(packed.rows)
        planes = _object_array([frame.tobytes() for frame in packed.frames])
        self._planes[slots] = planes[numbers].reshape(len(slots), self._planes.shape[1])


class FramePacker:
    """Packs rows at the sending end of a link. A frame that the previous message used is not sent again."""

    def __init__(self, layout: FrameLayout) -> None:
        self._layout = layout
        self._known: dict[bytes, int] = {}

    def pack(self, rows: Floats) -> PackedRows:
        planes, others = self._layout.split(rows)
        used = dict.fromkeys(planes)
        new = [plane for plane in used if plane not in self._known]
        numbers = self._known | {plane: len(self._known) + index for index, plane in enumerate(new)}
        self._known = {plane: number for number, plane in enumerate(used)}
        packed = self._layout.join_packed([numbers[plane] for plane in planes], others)
        return PackedRows(packed, self._layout.stack_frames(new))


class FrameUnpacker:
    """Unpacks, in the same order, the rows that one FramePacker packed."""

    def __init__(self, layout: FrameLayout) -> None:
        self._layout = layout
        self._known: list[bytes] = []

    def unpack(self, packed: PackedRows) -> Floats:
        number_array, others = self._layout.split_packed(packed.rows)
        numbers = number_array.tolist()
        frames = self._known + [frame.tobytes() for frame in packed.frames]
        self._known = [frames[number] for number in dict.fromkeys(numbers)]
        return self._layout.join([frames[number] for number in numbers], others)


def _object_array(planes: list[bytes]) -> NDArray[Any]:
    return np.fromiter(planes, object, len(planes))

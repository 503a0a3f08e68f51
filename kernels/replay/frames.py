"""Rows that hold pictures, with each frame kept once.

A picture is planes of bytes, which lie in the first float32 words of an observation. A frame is one plane. Stacked
frames come back in the following observations, so a row of Atari has eight, and only one of them is new.

A slim row has a frame's number, as the bits of an int32, in the place of each plane.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from triga.kernels.interfaces import Floats

Frames = NDArray[np.uint8]  # [frames, bytes]
_RECENT = 4096  # frames, among which a new one is looked for
_OBJECT_BYTES = 48  # that Python and the allocator add to one


class PackedRows(NamedTuple):
    rows: Floats  # slim
    frames: Frames


class FrameLayout(NamedTuple):
    """Where the pictures are in a row."""

    planes: int
    plane_bytes: int
    observation_size: int
    row_size: int

    @property
    def words(self) -> int:
        return -(-self.planes * self.plane_bytes // 4)

    @property
    def other_columns(self) -> int:
        """The columns that are no picture."""
        return self.row_size - 2 * self.words

    def stored_bytes(self, fresh: int) -> int:
        """Of a row in a FrameStore, if so many of its frames are new."""
        return fresh * (self.plane_bytes + _OBJECT_BYTES) + 16 * self.planes + 4 * self.other_columns

    def split(self, rows: Floats) -> tuple[list[bytes], Floats]:
        """Every plane, row by row, and the other columns."""
        size, following = self.plane_bytes, self._following(rows, self.words)
        starts = [4 * word + size * plane for word in (0, following) for plane in range(self.planes)]
        views = (row.data for row in np.ascontiguousarray(rows).view(np.uint8))
        others = np.hstack((rows[:, self.words : following], rows[:, following + self.words :]))
        return [view[start : start + size].tobytes() for view in views for start in starts], others

    def join(self, planes: Sequence[Any], others: Floats) -> Floats:
        words, size = self.words, self.planes * self.plane_bytes
        pictures = np.frombuffer(b"".join(planes), np.uint8).reshape(len(others), 2, size)
        rows = self._around(others, words)
        for side, first in enumerate((0, self._following(rows, words))):
            rows[:, first + words - 1] = 0  # its last bytes may be padding
            rows.view(np.uint8)[:, 4 * first : 4 * first + size] = pictures[:, side]
        return rows

    def slim(self, numbers: Any, others: Floats) -> Floats:
        rows = self._around(others, self.planes)
        rows.view(np.int32)[:, self._numbered(rows)] = np.reshape(numbers, (len(rows), 2 * self.planes))
        return rows

    def unslim(self, rows: Floats) -> tuple[NDArray[np.int32], Floats]:
        """The frames' numbers, row by row, and the other columns."""
        places = self._numbered(rows)
        return rows[:, places].view(np.int32).ravel(), np.delete(rows, places, 1)

    def merge(self, parts: Sequence[PackedRows]) -> PackedRows:
        first, rows = 0, []
        for part in parts:
            numbers, others = self.unslim(part.rows)
            rows.append(self.slim(numbers + first, others))
            first += len(part.frames)
        frames = parts[0].frames if len(parts) == 1 else np.concatenate([part.frames for part in parts])
        return PackedRows(np.concatenate(rows), frames)

    def drop_unused_frames(self, packed: PackedRows) -> PackedRows:
        """Without the frames that no row uses."""
        numbers, others = self.unslim(packed.rows)
        used, places = np.unique(numbers, return_inverse=True)
        return PackedRows(self.slim(places, others), packed.frames[used])

    def frames_of(self, planes: Sequence[bytes]) -> Frames:
        return np.frombuffer(b"".join(planes), np.uint8).reshape(-1, self.plane_bytes)

    def _following(self, rows: Floats, width: int) -> int:
        """The column where the next observation starts, in rows whose pictures are so wide."""
        return int(rows.shape[1] - 3 - (self.observation_size - self.words + width))

    def _numbered(self, rows: Floats) -> NDArray[np.intp]:
        following = self._following(rows, self.planes)
        return np.array([*range(self.planes), *range(following, following + self.planes)])

    def _around(self, others: Floats, width: int) -> Floats:
        """Rows with these other columns, and room for pictures so wide."""
        rows = np.empty((len(others), self.other_columns + 2 * width), np.float32)
        following = self._following(rows, width)
        rows[:, width:following], rows[:, following + width :] = np.hsplit(others, [following - width])
        return rows


class FrameStore:
    """Rows go in and come out whole. A frame is freed with the last row that has it."""

    def __init__(self, framing: FrameLayout, capacity: int) -> None:
        self._framing = framing
        self._planes: NDArray[Any] = np.empty((capacity, 2 * framing.planes), object)
        self.others = np.zeros((capacity, framing.other_columns), np.float32)
        self._recent: dict[bytes, bytes] = {}
        self._earlier: dict[bytes, bytes] = {}
        self._window = min(_RECENT, self._planes.size)

    def __setitem__(self, slots: slice, rows: Floats, /) -> None:
        planes, self.others[slots] = self._framing.split(rows)
        recent, earlier = self._recent, self._earlier
        kept = [recent.setdefault(known := earlier.get(plane, plane), known) for plane in planes]
        self._planes[slots] = _objects(kept).reshape(-1, self._planes.shape[1])
        if len(recent) > max(self._window, len(planes)):
            self._recent, self._earlier = {}, recent

    def __getitem__(self, slots: Any, /) -> Floats:
        return self._framing.join(self._planes[slots].ravel().tolist(), self.others[slots])

    def read_packed(self, slots: Any) -> PackedRows:
        planes = self._planes[slots].ravel()
        identities = np.fromiter(map(id, planes), np.uintp, len(planes))
        _, firsts, numbers = np.unique(identities, return_index=True, return_inverse=True)
        in_turn = np.sort(firsts)  # so that the result does not depend on addresses
        rows = self._framing.slim(in_turn.searchsorted(firsts)[numbers], self.others[slots])
        return PackedRows(rows, self._framing.frames_of(planes[in_turn].tolist()))

    def load(self, slots: NDArray[Any], packed: PackedRows) -> None:
        numbers, self.others[slots] = self._framing.unslim(packed.rows)
        planes = _objects([frame.tobytes() for frame in packed.frames])
        self._planes[slots] = planes[numbers].reshape(len(slots), self._planes.shape[1])


class FramePacker:
    """One direction of a link, at its sender. A frame that the last message used is not sent again."""

    def __init__(self, framing: FrameLayout) -> None:
        self._framing = framing
        self._known: dict[bytes, int] = {}

    def pack(self, rows: Floats) -> PackedRows:
        planes, others = self._framing.split(rows)
        used = dict.fromkeys(planes)
        fresh = [plane for plane in used if plane not in self._known]
        numbers = self._known | {plane: len(self._known) + number for number, plane in enumerate(fresh)}
        self._known = {plane: number for number, plane in enumerate(used)}
        return PackedRows(
            self._framing.slim([numbers[plane] for plane in planes], others), self._framing.frames_of(fresh)
        )


class FrameUnpacker:
    """The same direction, at its receiver."""

    def __init__(self, framing: FrameLayout) -> None:
        self._framing = framing
        self._known: list[bytes] = []

    def unpack(self, packed: PackedRows) -> Floats:
        numbers, others = self._framing.unslim(packed.rows)
        frames, in_turn = self._known + [frame.tobytes() for frame in packed.frames], numbers.tolist()
        self._known = [frames[number] for number in dict.fromkeys(in_turn)]
        return self._framing.join([frames[number] for number in in_turn], others)


def _objects(planes: list[bytes]) -> NDArray[Any]:
    return np.fromiter(planes, object, len(planes))

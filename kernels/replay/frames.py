"""Stores and sends transitions that hold images, with each frame only once.

An image is a field of bytes, [planes, height, width], and a frame is one plane. Stacked frames recur in the following
observations, so an Atari transition has eight, and only one of them is new.

In a packed transition, the field of an image holds the number of each plane's frame. Frames of one size are the rows of
an array. Where images differ in size, the array has one axis, and each frame follows its length in four bytes.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from triga.kernels.networks import ImageShape
from triga.kernels.transitions import Field, TransitionDtype, Transitions, concatenate, fields_of, struct_of

Frames = NDArray[np.uint8]
_RECENT_FRAMES = 4096  # A new frame is compared with at least this many recent ones.
_OBJECT_OVERHEAD_BYTES = 48  # Python and the allocator add this to each frame.
_POINTER_BYTES = 8
_LENGTH_BYTES = 4


class PackedTransitions(NamedTuple):
    transitions: Transitions
    frames: Frames


class FrameLayout:
    """Takes the images of transitions apart into planes, and puts them together again.

    A list of planes, or of their frames' numbers, goes transition by transition, and within one, field by field.
    """

    def __init__(self, dtype: TransitionDtype) -> None:
        fields = fields_of(dtype)
        images = [field for field in fields if _is_image(field)]
        self.dtype = dtype
        self.packed_dtype = struct_of(
            Field(field.name, np.int32, field.shape[:1]) if _is_image(field) else field for field in fields
        )
        self.other_dtype = struct_of(field for field in fields if not _is_image(field))
        sizes = {math.prod(image.shape[1:]) for image in images}
        self._plane_bytes = sizes.pop() if len(sizes) == 1 else None
        # These are counted over all the images in a transition.
        self.planes, self._image_planes = _spans({image.name: image.shape[0] for image in images})
        self._image_bytes, self._image_spans = _spans({image.name: math.prod(image.shape) for image in images})

    def stored_bytes(self, images: Sequence[ImageShape]) -> int:
        """Returns the memory that a transition takes in a FrameStore, if an observation has these images."""
        new_bytes = sum(image.new_planes * (image.height * image.width + _OBJECT_OVERHEAD_BYTES) for image in images)
        return new_bytes + _POINTER_BYTES * self.planes + self.other_dtype.itemsize

    def copy_other_fields(self, source: Transitions, target: Transitions, slots: Any = ...) -> None:
        """Copies the fields that are not images."""
        for name in self.other_dtype.names or ():
            target[name][slots] = source[name]

    def planes_of(self, transitions: Transitions) -> list[bytes]:
        by_transition = zip(*(transitions[name] for name in self._image_planes), strict=True)
        return [plane.tobytes() for images in by_transition for image in images for plane in image]

    def with_planes(self, others: Transitions, planes: Sequence[bytes]) -> Transitions:
        """Returns whole transitions, whose other fields are those of `others`."""
        transitions = np.zeros(len(others), self.dtype)
        self.copy_other_fields(others, transitions)
        pixels = np.frombuffer(b"".join(planes), np.uint8).reshape(len(others), self._image_bytes)
        for name, own_bytes in self._image_spans.items():
            images = transitions[name]
            images[:] = pixels[:, own_bytes].reshape(images.shape)
        return transitions

    def frame_numbers_of(self, packed: Transitions) -> NDArray[np.int32]:
        return np.concatenate([packed[name] for name in self._image_planes], 1).ravel()

    def with_frame_numbers(self, others: Transitions, frame_numbers: Any) -> Transitions:
        """Returns packed transitions, whose other fields are those of `others`."""
        packed = np.empty(len(others), self.packed_dtype)
        self.copy_other_fields(others, packed)
        numbers = np.reshape(frame_numbers, (len(others), self.planes))
        for name, own_planes in self._image_planes.items():
            packed[name] = numbers[:, own_planes]
        return packed

    def merge(self, parts: Sequence[PackedTransitions]) -> PackedTransitions:
        offset, renumbered = 0, []
        for transitions, frames in parts:
            renumbered.append(self.with_frame_numbers(transitions, self.frame_numbers_of(transitions) + offset))
            offset += len(frames if self._plane_bytes else self.split_frames(frames))
        all_frames = parts[0].frames if len(parts) == 1 else np.concatenate([part.frames for part in parts])
        return PackedTransitions(concatenate(renumbered), all_frames)

    def drop_unused_frames(self, packed: PackedTransitions) -> PackedTransitions:
        used, new_numbers = np.unique(self.frame_numbers_of(packed.transitions), return_inverse=True)
        if self._plane_bytes:
            frames = packed.frames[used]
        else:
            frames = self.stack_frames(_object_array(self.split_frames(packed.frames))[used].tolist())
        return PackedTransitions(self.with_frame_numbers(packed.transitions, new_numbers), frames)

    def stack_frames(self, planes: Sequence[bytes]) -> Frames:
        if self._plane_bytes:
            return np.frombuffer(b"".join(planes), np.uint8).reshape(-1, self._plane_bytes)
        pieces = (piece for plane in planes for piece in (len(plane).to_bytes(_LENGTH_BYTES, "little"), plane))
        return np.frombuffer(b"".join(pieces), np.uint8)

    def split_frames(self, frames: Frames) -> list[bytes]:
        """Returns the planes that `stack_frames` was given."""
        if self._plane_bytes:
            return [frame.tobytes() for frame in frames]
        planes, end = [], 0
        while end < len(frames):
            start = end + _LENGTH_BYTES
            end = start + int.from_bytes(frames[end:start].tobytes(), "little")
            planes.append(frames[start:end].tobytes())
        return planes


@functools.cache
def frame_layout_of(dtype: TransitionDtype) -> FrameLayout | None:
    """Returns None unless one of the fields is an image."""
    return FrameLayout(dtype) if any(map(_is_image, fields_of(dtype))) else None


class FrameStore:
    """Takes and returns whole transitions, but holds each frame once, until no transition uses it."""

    def __init__(self, layout: FrameLayout, capacity: int) -> None:
        self._layout = layout
        self._planes: NDArray[Any] = np.empty((capacity, layout.planes), object)
        self.other_fields = np.zeros(capacity, layout.other_dtype)
        # These two generations of frames map each one's content to the object that is stored.
        self._recent: dict[bytes, bytes] = {}
        self._earlier: dict[bytes, bytes] = {}
        self._generation_size = min(_RECENT_FRAMES, self._planes.size)

    def __setitem__(self, slots: slice, transitions: Transitions, /) -> None:
        self._layout.copy_other_fields(transitions, self.other_fields, slots)
        planes = self._layout.planes_of(transitions)
        recent, earlier = self._recent, self._earlier
        known = [earlier.get(plane, plane) for plane in planes]
        shared = [recent.setdefault(plane, plane) for plane in known]
        self._planes[slots] = _object_array(shared).reshape(-1, self._layout.planes)
        if len(recent) > max(self._generation_size, len(planes)):
            self._recent, self._earlier = {}, recent

    def __getitem__(self, slots: NDArray[Any], /) -> Transitions:
        return self._layout.with_planes(self.other_fields.take(slots), self._planes[slots].ravel().tolist())

    def read_packed(self, slots: NDArray[Any]) -> PackedTransitions:
        planes = self._planes[slots].ravel()
        identities = np.fromiter(map(id, planes), np.uintp, len(planes))
        _, first_uses, numbers = np.unique(identities, return_index=True, return_inverse=True)
        in_order = np.sort(first_uses)  # Frames are numbered by first use, so the result does not depend on addresses.
        frame_numbers = in_order.searchsorted(first_uses)[numbers]
        packed = self._layout.with_frame_numbers(self.other_fields.take(slots), frame_numbers)
        return PackedTransitions(packed, self._layout.stack_frames(planes[in_order].tolist()))

    def load(self, slots: NDArray[Any], packed: PackedTransitions) -> None:
        layout = self._layout
        layout.copy_other_fields(packed.transitions, self.other_fields, slots)
        frames = _object_array(layout.split_frames(packed.frames))
        self._planes[slots] = frames[layout.frame_numbers_of(packed.transitions)].reshape(len(slots), layout.planes)


class FramePacker:
    """Packs transitions at the sending end of a link. A frame that the previous message used is not sent again."""

    def __init__(self, layout: FrameLayout) -> None:
        self._layout = layout
        self._known: dict[bytes, int] = {}

    def pack(self, transitions: Transitions) -> PackedTransitions:
        planes = self._layout.planes_of(transitions)
        used = dict.fromkeys(planes)
        new = [plane for plane in used if plane not in self._known]
        numbers = self._known | {plane: len(self._known) + index for index, plane in enumerate(new)}
        self._known = {plane: number for number, plane in enumerate(used)}
        packed = self._layout.with_frame_numbers(transitions, [numbers[plane] for plane in planes])
        return PackedTransitions(packed, self._layout.stack_frames(new))


class FrameUnpacker:
    """Unpacks, in the same order, the transitions that one FramePacker packed."""

    def __init__(self, layout: FrameLayout) -> None:
        self._layout = layout
        self._known: list[bytes] = []

    def unpack(self, packed: PackedTransitions) -> Transitions:
        numbers = self._layout.frame_numbers_of(packed.transitions).tolist()
        frames = self._known + self._layout.split_frames(packed.frames)
        self._known = [frames[number] for number in dict.fromkeys(numbers)]
        return self._layout.with_planes(packed.transitions, [frames[number] for number in numbers])


def _is_image(field: Field) -> bool:
    return field.dtype == np.uint8 and len(field.shape) == 3


def _spans(sizes: dict[str, int]) -> tuple[int, dict[str, slice]]:
    """Puts spans of these sizes one after another. Returns their total size, and each span."""
    bounds = [0, *itertools.accumulate(sizes.values())]
    return bounds[-1], dict(zip(sizes, itertools.starmap(slice, itertools.pairwise(bounds)), strict=True))


def _object_array(planes: list[bytes]) -> NDArray[Any]:
    return np.fromiter(planes, object, len(planes))

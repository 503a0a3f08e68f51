"""Rewrites an asymmetric actor-critic's policy as one whose observations are only what its actor takes."""

from collections.abc import Collection
from typing import Any

import numpy as np

from triga.core.checkpoints import CRITIC_ONLY, Checkpoint
from triga.core.spaces import DictPart, KeyPath, SpaceDescription, Spaces
from triga.core.spec import Spec
from triga.kernels import encoders, networks, normaliser
from triga.kernels.config import FEATURES
from triga.kernels.interfaces import StateDict

_MOMENTS = f"{normaliser.PREFIX}.observations"
_ENCODER = f"{networks.ONLINE}.{FEATURES}"


def critic_only_names(policy: Checkpoint) -> list[str]:
    return [".".join(path) for path in policy.metadata.get(CRITIC_ONLY, ())]


def without_critic_only_parts(policy: Checkpoint) -> Checkpoint:
    """The result gives the same actions, and has no critics. Any other policy is returned as it is."""
    metadata = policy.metadata
    paths = set(map(tuple, metadata.get(CRITIC_ONLY, ())))
    if not paths:
        return policy
    spec, spaces = Spec.model_validate(metadata["spec"]), Spaces(**metadata["spaces"])
    hidden = [part for part in spaces.dict_parts if part.path in paths]
    cnn = None if spec.has_plugin_network else spec.settings.cnn_for(spaces)
    hidden_ranges = [encoders.output_ranges(cnn, part.start, part.size)[0] for part in hidden]
    seen_images = [branch for branch in encoders.branches(cnn) if not _is_within(hidden, branch.start)]

    arrays = {name: array for name, array in policy.arrays.items() if not name.partition(".")[2].startswith("critic")}
    settings = {name: value for name, value in spec.hyperparameters.items() if name != "critic_only_keys"}
    if cnn:
        arrays = _with_images(arrays, cnn, seen_images)
    if cnn and not seen_images:
        settings |= {"cnn": "none", "cnn_output_dim": "auto"}
    if _MOMENTS in arrays:
        arrays[_MOMENTS] = np.delete(arrays[_MOMENTS], np.r_[tuple(slice(*span) for span in hidden_ranges)], 1)
        if not arrays[_MOMENTS].size:  # The actor takes only images, which are not normalised.
            del arrays[_MOMENTS]
            settings["normalize"] = settings["normalize"] | {"norm_obs": False, "clip_obs": 10.0}
    changes = {
        CRITIC_ONLY: [],
        "spec": metadata["spec"] | {"hyperparameters": settings},
        "spaces": _narrow_spaces(spaces, hidden, hidden_ranges).model_dump(),
        "observation_space": _narrow_dict(metadata["observation_space"], paths),
    }
    return Checkpoint(arrays, metadata | changes)


def _is_within(parts: list[DictPart], column: int) -> bool:
    return any(part.start <= column < part.start + part.size for part in parts)


def _with_images(arrays: StateDict, cnn: encoders.EncoderShape, kept: list[encoders.ImageBranch]) -> StateDict:
    """Keeps the networks of these images, and numbers them from zero."""
    weights = networks.under_prefix(_ENCODER, arrays)
    result = {name: array for name, array in arrays.items() if not name.startswith(f"{_ENCODER}.")}
    for branch, renumbered in zip(kept, encoders.branches(cnn), strict=False):
        result |= networks.with_prefix(_ENCODER, renumbered.with_prefix(branch.under_prefix(weights)))
    return result


def _narrow_spaces(spaces: Spaces, hidden: list[DictPart], hidden_ranges: list[tuple[int, int]]) -> Spaces:
    """`hidden_ranges` are the hidden parts' columns among the vector parts, which the offsets index."""
    changes: dict[str, Any] = {"features": (spaces.features or 0) - sum(part.size for part in hidden), "dict_parts": ()}
    changes["image_parts"] = tuple(
        image.model_copy(update={"start": image.start - sum(part.size for part in hidden if part.start < image.start)})
        for image in spaces.image_parts
        if not _is_within(hidden, image.start)
    )
    if spaces.preprocessing:
        offsets = {
            column - sum(end - first for first, end in hidden_ranges if end <= column): offset
            for column, offset in spaces.offsets.items()
            if not any(first <= column < end for first, end in hidden_ranges)
        }
        changes["preprocessing"] = spaces.preprocessing.model_copy(update={"offsets": offsets})
    return spaces.model_copy(update=changes)


def _narrow_dict(space: SpaceDescription, paths: Collection[KeyPath]) -> SpaceDescription:
    """A nested Dict that loses all of its parts is left out too."""
    parts = []
    for key, part in space["parts"]:
        inner = {path[1:] for path in paths if path[0] == str(key)}
        if not inner:
            parts.append([key, part])
        elif () not in inner and (narrowed := _narrow_dict(part, inner))["parts"]:
            parts.append([key, narrowed])
    return space | {"parts": parts}

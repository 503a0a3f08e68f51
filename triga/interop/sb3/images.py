"""Converts between Stable-Baselines3's NatureCNN and CombinedExtractor, and Triga's encoders.

Stable-Baselines3 joins the features of a Dict in the order of its keys. Triga puts the vector parts first.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from triga.core.errors import shorten
from triga.interop.sb3 import spaces
from triga.interop.sb3.algorithms import CROSSQ, DQN, ON_POLICY, Sb3Algorithm, name_of, no_equivalent
from triga.interop.sb3.records import Name
from triga.interop.sb3.spaces import Leaf, SpaceDocument
from triga.kernels.config import CRITIC_FEATURES, FEATURES
from triga.kernels.encoders import EncoderShape, ImageBranch, branches, image_starts
from triga.kernels.networks import ONLINE, TARGET, CnnShape
from triga.kernels.transitions import image_field

_TORCH_LAYERS = "stable_baselines3.common.torch_layers"
_EXTRACTORS = ("FlattenExtractor", "NatureCNN", "CombinedExtractor")  # in the order of Sb3Algorithm.policies
_CNN_LAYERS = ("cnn.0", "cnn.2", "cnn.4", "linear.0")
_FEATURES_DIM, _CNN_OUTPUT_DIM = 512, 256  # the default widths of NatureCNN and of CombinedExtractor


def find_images(policy: Name, arguments: dict[str, Any], algorithm: Sb3Algorithm, space: SpaceDocument) -> list[Leaf]:
    """Returns the parts to which a model gives a NatureCNN. Refuses any extractor but Stable-Baselines3's own."""
    default = _EXTRACTORS[algorithm.policies.index(policy.qualname)]
    extractor = arguments.get("features_extractor_class", Name(_TORCH_LAYERS, default))
    if name_of(extractor) not in (f"{_TORCH_LAYERS}.{name}" for name in _EXTRACTORS):
        raise no_equivalent("policy_kwargs.features_extractor_class", name_of(extractor))
    images = []
    if extractor.qualname == "NatureCNN":
        images = [Leaf(None, space, slice(0, spaces.flat_size(space)))]
    elif extractor.qualname == "CombinedExtractor":
        images = [leaf for leaf in spaces.leaves(space) if spaces.is_image(leaf.space)]
    for _, image, _ in images:
        if not spaces.is_image(image) or spaces.image_shape(image) != tuple(image["shape"]):
            raise no_equivalent("observation_space", f"a CNN for {spaces.text_of(image)}, which is not planes of bytes")
    is_shared = algorithm in (*ON_POLICY, DQN)
    if images and bool(arguments.get("share_features_extractor", is_shared)) != is_shared:
        what = "a CNN each for the actor and the critic" if is_shared else "a CNN that the actor and the critics share"
        raise no_equivalent("policy_kwargs.share_features_extractor", what)
    return images


def require_same_images(space: SpaceDocument, images: list[Leaf], encoder: EncoderShape | None) -> None:
    """The two libraries have different rules for what is an image."""
    for leaf in spaces.leaves(space):
        if (leaf in images) != (leaf.columns.start in image_starts(encoder) and bool(spaces.flat_size(leaf.space))):
            treatment = "a CNN for" if leaf in images else "a CNN for other images, and none for"
            raise no_equivalent("observation_space", f"{treatment} {shorten(leaf.key)}, {spaces.text_of(leaf.space)}")


def images_of(space: SpaceDocument, encoder: EncoderShape | None) -> dict[str | None, ImageBranch]:
    """Returns each part that has a network, by its key."""
    by_start = {branch.start: branch for branch in branches(encoder)}
    leaves = (leaf for leaf in spaces.leaves(space) if spaces.flat_size(leaf.space))
    return {leaf.key: by_start[leaf.columns.start] for leaf in leaves if leaf.columns.start in by_start}


def vector_parts(space: SpaceDocument, image_keys: Any) -> SpaceDocument:
    """Returns the space without these images. Its columns are those of Triga's normaliser and first layers."""
    if not image_keys:
        return space
    return {"kind": "Dict", "parts": [part for part in space.get("parts", ()) if part[0] not in image_keys]}


def feature_order(space: SpaceDocument, encoder: EncoderShape | None) -> Any:
    """For each of Stable-Baselines3's features, returns its column among Triga's."""
    images = images_of(space, encoder)
    columns = {leaf.key: leaf.columns for leaf in spaces.leaves(vector_parts(space, images))}
    columns |= {key: branch.features for key, branch in images.items()}
    return np.r_[tuple(columns[leaf.key] for leaf in spaces.leaves(space))]


def extractors(algorithm: Sb3Algorithm) -> dict[str, tuple[str, str]]:
    """Maps each extractor in a state dict to Triga's copy and part. Of those that are one module, the first counts."""
    if algorithm in ON_POLICY:
        names = ("features_extractor", "pi_features_extractor", "vf_features_extractor")
        return dict.fromkeys(names, (ONLINE, FEATURES))
    owners = {"q_net": (ONLINE, FEATURES), "q_net_target": (TARGET, FEATURES)}
    if algorithm is not DQN:
        owners = {"actor": (ONLINE, FEATURES), "critic": (ONLINE, CRITIC_FEATURES)}
    if algorithm not in (DQN, CROSSQ):
        owners["critic_target"] = (TARGET, CRITIC_FEATURES)
    if algorithm.has_actor_target:
        owners["actor_target"] = (TARGET, FEATURES)
    return {f"{owner}.features_extractor": place for owner, place in owners.items()}


def array_names(image_keys: Any) -> Iterator[tuple[str, str]]:
    """Yields each array's name in an extractor, and in an encoder. An observation that is one image has no key."""
    for number, key in enumerate(image_keys):
        theirs, ours = ("", "") if key is None else (f"extractors.{key}.", f"{image_field(number)}.")
        for index, layer in enumerate(_CNN_LAYERS):
            for parameter in ("weight", "bias"):
                yield f"{theirs}{layer}.{parameter}", f"{ours}{index}.{parameter}"


def width_setting(width: int, space: SpaceDocument) -> dict[str, int]:
    """Returns the hyperparameter that gives each image this many features, unless that is the default."""
    default = _CNN_OUTPUT_DIM if space["kind"] == "Dict" else _FEATURES_DIM
    return {} if width == default else {"cnn_output_dim": width}


def extractor_class(space: SpaceDocument, encoder: EncoderShape | None) -> Name:
    """Returns the extractor that the usual policy for these observations has."""
    return Name(_TORCH_LAYERS, _EXTRACTORS[policy_index(space, encoder)])


def policy_index(space: SpaceDocument, encoder: EncoderShape | None) -> int:
    """Returns the place in Sb3Algorithm.policies of the policy for these observations."""
    return 2 if space["kind"] == "Dict" else 1 if encoder else 0


def extractor_arguments(encoder: EncoderShape) -> dict[str, int]:
    name = "features_dim" if isinstance(encoder, CnnShape) else "cnn_output_dim"
    return {name: branches(encoder)[0].cnn.width}

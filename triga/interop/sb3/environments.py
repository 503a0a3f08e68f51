"""Fits a converted model to an environment.

A model knows its observations only as they were after Stable-Baselines3's wrappers of vector environments.
"""

import math

import numpy as np

from triga.core.checkpoints import Checkpoint
from triga.core.documents import write_yaml
from triga.core.errors import BadInput
from triga.core.spaces import Spaces
from triga.interop.policy_files import ORIGIN
from triga.interop.sb3 import algorithms, images, inputs, recurrent, spaces
from triga.interop.sb3.inputs import OBSERVATION_MOMENTS
from triga.interop.sb3.spaces import Leaf, SpaceDocument
from triga.kernels.interfaces import StateDict
from triga.kernels.networks import smallest_side

_WRAPPERS_HINT = "If it was trained with wrappers, such as a stack of frames, give those too."


def fit_observations(policy: Checkpoint, space: SpaceDocument, field: str) -> Checkpoint:
    """Returns the policy for an environment with this observation space. One that Triga trained stays as it is.

    Bounds are not compared, since they change between versions of an environment and no policy reads them.
    """
    if ORIGIN not in policy.metadata:
        return policy
    arrays, metadata = dict(policy.arrays), policy.metadata
    own = metadata["observation_space"]
    has_cnn = metadata["spec"]["hyperparameters"].get("cnn") == "nature"
    if spaces.is_nested(space) or _keys(space) != _keys(own):
        fits = False
    else:
        image_keys = [leaf.key for leaf in spaces.leaves(own) if has_cnn and spaces.is_image(leaf.space)]
        given = {leaf.key: leaf.space for leaf in spaces.leaves(space)}
        vector_leaves = spaces.leaves(images.vector_parts(own, image_keys))
        fits = not has_cnn or _nature_shapes(space) == _nature_shapes(own)
        fits = fits and all(_fit_leaf(arrays, leaf, given[leaf.key]) for leaf in vector_leaves)
    if not fits:
        message = f"The model takes {spaces.text_of(own)}, and the environment gives {spaces.text_of(space)}."
        raise BadInput.at(field, f"{message} {_WRAPPERS_HINT}")
    about_images = {"image_shape": spaces.image_shape(space), "image_parts": spaces.image_parts(space)}
    described = Spaces(**metadata["spaces"]).model_copy(update=about_images)
    return Checkpoint(arrays, metadata | {"observation_space": space, "spaces": described.model_dump()})


def _keys(space: SpaceDocument) -> list[str | None]:
    return [leaf.key for leaf in spaces.leaves(space)]


def _nature_shapes(space: SpaceDocument) -> dict[str | None, tuple[int, int, int]]:
    """Returns the planes, height and width of each part that `cnn: nature` gives a network."""
    shapes = {leaf.key: spaces.image_shape(leaf.space) for leaf in spaces.leaves(space)}
    return {key: shape for key, shape in shapes.items() if shape and min(shape[1:]) >= smallest_side("nature")}


def _fit_leaf(arrays: StateDict, leaf: Leaf, given: SpaceDocument) -> bool:
    own = leaf.space
    if "Box" not in (own["kind"], given["kind"]):
        return all(own.get(key) == given.get(key) for key in ("kind", "shape", "n", "start"))
    if own["kind"] != given["kind"]:
        return False
    if own["shape"] != given["shape"]:
        if spaces.is_channels_last(given) and spaces.channels_first(given)["shape"] == own["shape"]:
            inputs.reorder(arrays, leaf.columns, np.argsort(inputs.channels_first_order(given)))
        elif own["shape"] != [math.prod(given["shape"])] or len(given["shape"]) > 2:  # VecFrameStack joins vectors.
            return False
    if spaces.is_image(own):
        return spaces.is_image(given)
    if spaces.is_image(given):  # VecNormalize declares an image as floats, and Triga divides it by 255 first.
        if OBSERVATION_MOMENTS not in arrays:
            return False
        moments = arrays[OBSERVATION_MOMENTS] = arrays[OBSERVATION_MOMENTS].copy()
        moments[:, leaf.columns] = inputs.scaled_moments(moments[:, leaf.columns], 1 / 255)
    return True


def fit_actions(policy: Checkpoint, space: SpaceDocument, field: str) -> SpaceDocument:
    """Returns the space in which a converted model acts in an environment that declares `space`."""
    own = policy.metadata["action_space"]
    fits = all(own.get(key) == space.get(key) for key in ("kind", "shape", "n"))
    if not fits or (own["kind"] == "Box" and not np.allclose(spaces.bounds(own), spaces.bounds(space))):
        message = f"The model's actions are {spaces.text_of(own)}, and the environment's are {spaces.text_of(space)}."
        raise BadInput.at(field, message)
    # A model that was trained on this very start sent its actions without it. Any other had a wrapper that added it.
    was_trained_on_start = spaces.has_start(space) and policy.metadata[ORIGIN].get("action_start") == space["start"]
    return own if was_trained_on_start else space


def describe_networks(policy: Checkpoint) -> str:
    """Says which hyperparameters a spec needs to start from a converted model, since the user never wrote a spec."""
    settings = policy.metadata["spec"]["hyperparameters"]
    names = ("net_arch", "activation_fn", "cnn", "use_sde", "use_expln", "n_critics", "normalize")
    needed = {name: settings[name] for name in names if settings.get(name)}
    if algorithms.BY_TRIGA_NAME[policy.metadata["algorithm"]] in algorithms.SOFT_ACTOR_CRITICS:
        needed["ent_coef"] = settings["ent_coef"]
    needed |= {name: settings[name] for name in ("n_quantiles", "batch_norm", "batch_norm_eps") if name in settings}
    needed |= {name: settings[name] for name in recurrent.NETWORK_SETTINGS if name in settings}
    if isinstance(settings.get("cnn_output_dim"), int):
        needed["cnn_output_dim"] = settings["cnn_output_dim"]
    needed = {"net_arch": settings["net_arch"]} | needed
    return f"The model needs hyperparameters: {write_yaml(needed, one_line=True).strip()}"

"""Finds a model's VecNormalize file, and the signs that a model needs one."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from triga.interop.sb3 import algorithms, spaces
from triga.interop.sb3.archive import Archive

MARKER = "needs_vec_normalize"  # Triga sets this attribute, which stays when Stable-Baselines3 saves the model again.
_SHARED_NAMES = ("vecnormalize.pkl", "vec_normalize.pkl")
_ZOO_NORMALIZES = re.compile(rb"^\s*- - normalize\s+- (?!false|.*norm_obs'?: False)", re.MULTILINE)


def find_own(model: Path) -> Path | None:
    """Returns the file that is named after this model, as CheckpointCallback and `triga export` name it."""
    return next((path for path in _own_paths(model) if _is_vec_normalize(path)), None)


def find_shared(model: Path) -> Path | None:
    """Returns the file of the model's folder, or of RL Zoo's folder of settings inside that."""
    paths = (folder / name for folder in (*_zoo_folders(model), model.parent) for name in _SHARED_NAMES)
    return next((path for path in paths if path.is_file()), None)


def _own_paths(model: Path) -> list[Path]:
    stems = [model.stem]
    for word in ("vecnormalize", "vec_normalize"):
        checkpoint = re.sub(r"_(\d+_steps)$", rf"_{word}_\1", model.stem)
        stems += [f"{model.stem}_{word}", f"{model.stem}.{word}", f"{word}_{model.stem}", checkpoint]
    return [model.with_name(f"{stem}.pkl") for stem in stems]


def _zoo_folders(model: Path) -> list[Path]:
    """The Zoo keeps models in ENV_1/, and their settings and statistics in ENV_1/ENV/."""
    folder = model.absolute().parent
    names = (model.stem, folder.name.rpartition("_")[0])
    return [model.parent / name for name in names if name and (folder / name).is_dir()]


def _is_vec_normalize(path: Path) -> bool:
    """A replay buffer is a .pkl file too. A pickle begins with the name of its object's class."""
    try:
        with path.open("rb") as file:
            return b"VecNormalize" in file.read(200)
    except OSError:
        return False


def sign_in_folder(model: Path) -> str | None:
    """Returns why the files around a model suggest that it was normalised."""
    for config in (folder / "config.yml" for folder in _zoo_folders(model)):
        if config.is_file() and _ZOO_NORMALIZES.search(config.read_bytes()):
            return f"{config} says that it was trained with normalize"
    claimed = {path for other in model.parent.glob("*.zip") for path in _own_paths(other)}
    for path in sorted(model.parent.glob("*.pkl")):
        if path not in claimed and _is_vec_normalize(path):
            return f"{path} is a VecNormalize file, which may be this model's"
    return None


def was_trained_without(archive: Archive) -> bool:
    """Whether it is certain that the model had no VecNormalize."""
    data = archive.data
    if data.get("_last_obs") is None:  # Stable-Baselines3 has not trained it since Triga wrote it, if Triga did.
        return data.get(MARKER) is False
    # An on-policy algorithm keeps an original observation only if there is a VecNormalize.
    has_no_original = data.get("_last_original_obs", False) is None
    return has_no_original and data.get(MARKER) is not True and algorithms.identify(data) in algorithms.ON_POLICY


def sign_in_model(archive: Archive) -> str | None:
    """Returns why the model must have had a VecNormalize."""
    data = archive.data
    if data.get(MARKER) is True:
        return "It says that it was trained on normalised observations"
    last, original = data.get("_last_obs"), data.get("_last_original_obs")
    if original is None:
        return None
    if algorithms.identify(data) in algorithms.ON_POLICY:
        return "It was trained inside a VecNormalize"
    # An off-policy algorithm keeps both in any case. Without a VecNormalize, they are of two consecutive steps.
    space = spaces.read_space(data.get("observation_space"), "observation_space", may_be_dict=True)
    for leaf in spaces.leaves(space):
        if leaf.space["kind"] == "Box" and _looks_normalised(_part(last, leaf.key), _part(original, leaf.key), leaf):
            return "Its last observation in training was a normalised one"
    return None


def _part(observations: Any, key: str | None) -> Any:
    return observations.get(key) if isinstance(observations, dict) else observations


def _looks_normalised(last: Any, original: Any, leaf: spaces.Leaf) -> bool:
    for array in (last, original):
        is_batch = isinstance(array, np.ndarray) and array.ndim > 0 and list(array.shape[1:]) == leaf.space["shape"]
        if not (is_batch and array.dtype.kind in "biuf"):
            return False
    if last.dtype == np.float32 and original.dtype != np.float32:  # VecNormalize gives float32.
        return True
    low, high = spaces.bounds(leaf.space)
    # An episode's last observation may lie just outside the space, but the model never keeps that one.
    is_last_inside, is_original_inside = (((low <= array) & (array <= high)).all() for array in (last, original))
    return bool(is_original_inside and not is_last_inside)

"""Converts the wrappers of an RL Zoo entry, and the one that a NoVel id implies, to those of a spec."""

from typing import Any

from triga.core.errors import Problem, shorten
from triga.core.spaces import id_with_velocities

# The Zoo names a wrapper by its import path. These are the last parts of those that Triga has, and their packages.
_WRAPPERS = {
    "gymnasium.wrappers.": (
        *("ClipAction", "ClipReward", "DiscretizeAction", "FilterObservation", "FlattenObservation"),
        *("FrameStackObservation", "GrayscaleObservation", "RescaleAction", "ResizeObservation"),
        *("TimeAwareObservation", "TimeLimit"),
    ),
    "minigrid.wrappers.": ("FlatObsWrapper",),
    "rl_zoo3.wrappers.": (
        *("FrameSkip", "HistoryWrapper", "MaskVelocityWrapper", "TimeFeatureWrapper", "YAMLCompatResizeObservation"),
    ),
    "sb3_contrib.common.wrappers.": ("TimeFeatureWrapper",),
    "stable_baselines3.common.atari_wrappers.": ("AtariWrapper",),
}
_RENAMED = {"YAMLCompatResizeObservation": "ResizeObservation"}
_ATARI_ARGUMENTS = {"noop_max", "frame_skip", "screen_size", "terminal_on_life_loss", "clip_reward"}


def take_wrappers(env: str, settings: dict[str, Any], problems: list[Problem]) -> list[Any]:
    """Removes env_wrapper and frame_stack from the settings, and returns the wrappers from the innermost."""
    wrappers: list[Any] = ["MaskVelocityWrapper"] if id_with_velocities(env) else []
    for item in as_list(settings.pop("env_wrapper", None)):
        path, arguments = path_and_arguments(item)
        name = path.rpartition(".")[2]
        if any(path.startswith(package) and name in names for package, names in _WRAPPERS.items()):
            name = _RENAMED.get(name, name)
            wrappers.append({name: arguments} if arguments else name)
        else:
            problems.append(Problem("env_wrapper", f"Triga has no {shorten(path, 100)}. A plug-in can add it."))
    frames = settings.pop("frame_stack", 1)
    for index, wrapper in enumerate(wrappers):
        name, arguments = path_and_arguments(wrapper)
        if name != "AtariWrapper" or not isinstance(arguments, dict | None):
            continue
        arguments = arguments or {}
        for key in arguments.keys() - _ATARI_ARGUMENTS:
            problems.append(Problem(str(key), "Triga's AtariWrapper lacks this."))
        if index == len(wrappers) - 1:  # Only as the last wrapper can it stack the frames itself.
            wrappers[index] = {"AtariWrapper": arguments | {"frame_stack": frames}}
            frames = 1
        else:
            wrappers[index] = {"AtariWrapper": arguments | {"frame_stack": 1}}
    if frames != 1:  # Stable-Baselines3 pads with zeros.
        wrappers.append({"FrameStackObservation": {"stack_size": frames, "padding_type": "zero"}})
    return wrappers


def as_list(given: Any) -> list[Any]:
    """The Zoo takes one wrapper or callback, or a list of them."""
    if not given:
        return []
    return given if isinstance(given, list) else [given]


def path_and_arguments(listed: Any) -> tuple[str, Any]:
    return next(iter(listed.items())) if isinstance(listed, dict) and len(listed) == 1 else (str(listed), None)

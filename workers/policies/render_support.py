"""Finds out whether an environment can be recorded, as far as that shows without making one."""

import inspect
from collections.abc import Callable
from typing import Any

import gymnasium

REQUIREMENT = "To be recorded, an environment takes render_mode='rgb_array', and its render() returns an RGB image."


def unrecordable_reason(env_id: str) -> str:
    """It is empty if nothing is known to prevent recording."""
    creator = getattr(gymnasium.registry.get(env_id), "entry_point", None)
    if isinstance(creator, str):
        creator = gymnasium.envs.registration.load_env_creator(creator)
    metadata = getattr(creator, "metadata", None)
    if isinstance(creator, type) and isinstance(metadata, dict) and "rgb_array" not in metadata.get("render_modes", ()):
        return f"{env_id} does not list rgb_array in its metadata's render_modes. {REQUIREMENT}"
    if callable(creator) and not _takes_render_mode(creator):
        return no_render_mode_message(env_id)
    return ""


def no_render_mode_message(env_id: str) -> str:
    return f"{env_id} takes no render_mode argument. {REQUIREMENT}"


def is_render_mode_error(error: BaseException | None) -> bool:
    """Whether this error, or one that caused it, comes from a constructor that takes no render_mode."""
    while error is not None:
        if isinstance(error, TypeError) and "unexpected keyword argument 'render_mode'" in str(error):
            return True
        error = error.__cause__
    return False


def _takes_render_mode(creator: Callable[..., Any]) -> bool:
    try:
        inspect.signature(creator).bind_partial(render_mode="rgb_array")
    except TypeError:
        return False
    except ValueError:  # A class that is written in C may have no signature.
        return True
    return True

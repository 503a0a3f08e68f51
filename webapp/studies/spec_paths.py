"""Reads and changes a spec's settings by dotted path, such as `hyperparameters.gamma`."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from triga.core.documents import with_value, write_yaml
from triga.core.errors import BadInput, Problem
from triga.core.merging import overridden
from triga.core.spec import Spec

# A mapping that is set under one of these paths keeps the keys that it does not name.
_MERGED_PATHS = ("env_kwargs", "evaluation.env_kwargs", "hyperparameters.")
_FIXED_BY_CHECKPOINT = (
    *("net_arch", "activation_fn", "n_envs", "n_steps", "n_critics", "normalize", "use_sde", "cnn", "action_masks"),
    *("features_extractor", "features_extractor_kwargs", "use_rms_prop", "optimizer_class", "optimizer", "layer_norm"),
    *("critic_only_keys", "replay_buffer_class", "cnn_output_dim"),
    *("rnn_type", "lstm_hidden_size", "n_lstm_layers", "enable_critic_lstm", "shared_lstm"),
    *("n_quantiles", "batch_norm"),
)


def full_path(name: str) -> str:
    return name if name.partition(".")[0] in Spec.model_fields else f"hyperparameters.{name}"


def short_name(path: str) -> str:
    return path.removeprefix("hyperparameters.")


def is_fixed_by_checkpoint(path: str) -> bool:
    """Whether a run that resumes from a checkpoint must keep this setting."""
    if path.endswith(("replay_buffer_kwargs.copy_info_dict", "replay_buffer_kwargs.max_info_bytes")):
        return True
    return path.startswith("hyperparameters.") and path.split(".")[1] in _FIXED_BY_CHECKPOINT


def flatten_sections(settings: dict[str, Any], sections: Collection[str]) -> dict[str, Any]:
    """Turns {hyperparameters: {gamma: 0.9}} into {hyperparameters.gamma: 0.9}. An empty section stays whole."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        if name in sections and isinstance(value, dict) and value:
            flat |= {f"{name}.{key}": nested for key, nested in value.items()}
        else:
            flat[name] = value
    return flat


def value_at(document: Any, path: str) -> Any:
    for key in path.split("."):
        document = document.get(key) if isinstance(document, dict) else None
    return document


def with_settings(document: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    for path, value in settings.items():
        is_whole_schedule = (
            path.startswith("hyperparameters.") and isinstance(value, dict) and {"schedule", "points"} & value.keys()
        )
        if path.startswith(_MERGED_PATHS) and not is_whole_schedule:
            value = overridden(value_at(document, path), value)
        document = with_value(document, path, value)
    return document


def format_value(value: Any) -> str:
    return write_yaml(value, one_line=True)


@contextmanager
def prefix_errors(path: str) -> Iterator[None]:
    """Prefixes the fields of a BadInput with `path`, so that they are named from the top of the study's file."""
    try:
        yield
    except BadInput as refusal:
        errors = [Problem(f"{path}.{error.field}".strip("."), error.message) for error in refusal.problems]
        raise BadInput(*errors) from None

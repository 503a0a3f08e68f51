"""The settings of hindsight experience replay (HER), under Stable-Baselines3's names."""

import ast
import math
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, SerializerFunctionWrapHandler, WithJsonSchema, model_serializer

from triga.core.fields import AnyCase, Section, Whole
from triga.kernels.algorithms.common.fields import match_name
from triga.kernels.config import GoalSelectionStrategy, HindsightConfig

HER_REPLAY_BUFFER = "HerReplayBuffer"
_PLAIN_BUFFERS = ("ReplayBuffer", "DictReplayBuffer", "NStepReplayBuffer")  # Triga's one replay does what these do.
DEFAULT_INFO_BYTES = 512
_MAX_CALL_LENGTH = 300


class HindsightSettings(Section):
    n_sampled_goal: Whole = Field(4, ge=0, le=65_536)
    goal_selection_strategy: Annotated[GoalSelectionStrategy, AnyCase] = "future"
    copy_info_dict: bool = False
    max_info_bytes: Whole = Field(DEFAULT_INFO_BYTES, ge=16, le=2**20)  # Stable-Baselines3 has no such limit.

    @model_serializer(mode="wrap")
    def _leave_out_unused_limit(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {
            name: value for name, value in serialize(self).items() if self.copy_info_dict or name != "max_info_bytes"
        }

    @property
    def info_words(self) -> int:
        return math.ceil(self.max_info_bytes / 4) if self.copy_info_dict else 0

    def config(self) -> HindsightConfig:
        return HindsightConfig(self.n_sampled_goal, self.goal_selection_strategy, self.info_words)


def _validate_class(given: Any) -> Any:
    name = match_name(given, [name.lower() for name in (HER_REPLAY_BUFFER, *_PLAIN_BUFFERS)])
    if name == HER_REPLAY_BUFFER.lower():
        return HER_REPLAY_BUFFER
    return "ReplayBuffer" if name in [plain.lower() for plain in _PLAIN_BUFFERS] else given


def _parse_dict_call(text: str) -> dict[str, Any]:
    """Reads RL Zoo's `dict(name=value, ...)`, whose values must be literals. Nothing is evaluated."""
    forms = "Must be a mapping, such as {n_sampled_goal: 4, goal_selection_strategy: future}"
    if len(text) > _MAX_CALL_LENGTH:
        raise ValueError(f"{forms}. As text, it may have {_MAX_CALL_LENGTH} characters")
    try:
        match ast.parse(text.strip(), mode="eval").body:
            case ast.Call(func=ast.Name("dict"), args=[], keywords=keywords):
                arguments = {keyword.arg: ast.literal_eval(keyword.value) for keyword in keywords if keyword.arg}
                if len(arguments) == len(keywords):
                    return arguments
    except (SyntaxError, ValueError, TypeError):
        pass
    raise ValueError(forms)


def _validate_kwargs(given: Any) -> Any:
    arguments = _parse_dict_call(given) if isinstance(given, str) else given
    if not isinstance(arguments, dict):
        return arguments
    if arguments.get("handle_timeout_termination", True) is not True:
        raise ValueError("handle_timeout_termination must be true, because Triga always bootstraps at a time limit")
    return {name: value for name, value in arguments.items() if name != "handle_timeout_termination"}


ReplayBufferClass = Annotated[
    Literal["ReplayBuffer", "HerReplayBuffer"],
    BeforeValidator(_validate_class),
    Field(description="HerReplayBuffer also learns from the goals that were reached. It needs a goal environment."),
]
ReplayBufferKwargs = Annotated[
    HindsightSettings | None,
    BeforeValidator(_validate_kwargs),
    WithJsonSchema({"type": "object"}),
    Field(
        description="For HER. Unset is {n_sampled_goal: 4, goal_selection_strategy: future, copy_info_dict: false}. "
        "The other strategies are final and episode."
    ),
]

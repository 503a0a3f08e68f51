"""The setting of an asymmetric actor-critic, whose critics see parts of the observation that its actor does not."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from triga.core.errors import did_you_mean, shorten
from triga.core.spaces import MAX_DICT_PARTS, DictPart, Spaces
from triga.kernels import encoders
from triga.kernels.algorithms.common.settings import AlgorithmSettings
from triga.kernels.config import AgentConfig, FeatureExtractor

_SETTING = "critic_only_keys"
_Key = Annotated[str, Field(max_length=500)]


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class AsymmetricSettings(AlgorithmSettings):
    critic_only_keys: Annotated[list[_Key], Field(max_length=MAX_DICT_PARTS), BeforeValidator(_as_list)] = Field(
        [], description="The keys of a Dict observation that only the critics see, such as [state]."
    )

    def config(self, spaces: Spaces, steps: int, seed: int, extractor: FeatureExtractor | None = None) -> AgentConfig:
        config = super().config(spaces, steps, seed, extractor)
        if not self.critic_only_keys:
            return config
        parts = self._find_parts(spaces)
        if extractor:  # It takes the actor's parts, and the others follow its outputs.
            hidden = [(extractor.width - sum(part.size for part in parts), extractor.width)]
        else:
            hidden = [span for part in parts for span in encoders.output_ranges(config.cnn, part.start, part.size)]
        critic_only = tuple(part.path for part in parts)
        return replace(config, critic_only=critic_only, actor_columns=_remaining(hidden, config.inputs))

    def _find_parts(self, spaces: Spaces) -> list[DictPart]:
        """Returns the parts that the keys name, in the space's order."""
        if not spaces.dict_parts:
            needs = f"This needs observations that are a Dict of up to {MAX_DICT_PARTS:,} parts"
            raise self.refuse(_SETTING, f"{needs}, and these are {spaces.observations}.")
        names = dict.fromkeys(name for part in spaces.dict_parts for name in part.names)
        for key in self.critic_only_keys:
            if key not in names:
                hint = did_you_mean(key, names) or f" Its keys are {shorten(list(names))}."
                raise self.refuse(_SETTING, f"The observation has no key {shorten(key)}.{hint}")
        keys = set(self.critic_only_keys)
        parts = [part for part in spaces.dict_parts if keys.intersection(part.names)]
        if sum(part.size for part in parts) == spaces.features:
            raise self.refuse(
                _SETTING, "These are the whole observation, so the actor would see nothing. Leave one out."
            )
        return parts


def _remaining(hidden: list[tuple[int, int]], width: int) -> tuple[tuple[int, int], ...]:
    """Returns the ranges of columns that lie between the hidden ranges."""
    ranges, start = [], 0
    for first, end in sorted([*hidden, (width, width)]):
        if first > start:
            ranges.append((start, first))
        start = max(start, end)
    return tuple(ranges)

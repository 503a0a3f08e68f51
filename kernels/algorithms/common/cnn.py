"""The settings that select the convolutional networks for images, which all built-in algorithms share."""

import math
from collections.abc import Collection, Iterator
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    WithJsonSchema,
    model_serializer,
    model_validator,
)

from triga.core.fields import AnyCase, Whole, validate_as
from triga.core.spaces import Spaces
from triga.kernels.algorithms.common.settings import AlgorithmSettings, IneffectiveSetting
from triga.kernels.encoders import CombinedShape, EncoderShape
from triga.kernels.networks import CnnName, CnnShape, ImageShape, smallest_side

MAX_IMAGES = 16
MAX_OUTPUT_DIM = 4096
COMBINED_OUTPUT_DIM = 256  # for each image of a Dict or Tuple, as in Stable-Baselines3
_MAX_PLANES = 64
_SB3_WIDTH_ARGUMENTS = ("cnn_output_dim", "features_dim")  # of CombinedExtractor and of NatureCNN
# Every resolved spec has these settings, and a spec that a person writes has no reason to give them all.
_RESOLVED_SETTINGS = frozenset(
    {"learning_rate", "gamma", "n_envs", "action_masks", "features_extractor_kwargs", "precision", "stats_window_size"}
)

_OutputDim = Annotated[Literal["auto"], AnyCase] | Annotated[Whole, Field(ge=1, le=MAX_OUTPUT_DIM)]


def _validate_output_dim(value: Any) -> Any:
    return validate_as(_OutputDim, value, f"Must be auto, or a whole number from 1 to {MAX_OUTPUT_DIM:,}")


def is_from_first_release(setting_names: Collection[str]) -> bool:
    """A spec that release 0.1.0 resolved has every setting of that release, and no cnn_output_dim."""
    return _RESOLVED_SETTINGS.issubset(setting_names) and "cnn_output_dim" not in setting_names


def continue_first_release(settings: dict[str, Any], source: dict[str, Any]) -> dict[str, Any]:
    """Returns resolved settings under which auto means what it did for `source`, the settings of starting weights."""
    if is_from_first_release(source) and settings.get("cnn_output_dim") == "auto":
        return {name: value for name, value in settings.items() if name != "cnn_output_dim"}
    return settings


class CnnSettings(AlgorithmSettings):
    auto_cnns: ClassVar[tuple[CnnName, ...]] = ("nature", "small")  # auto takes the first that an image fits
    named_cnn_net_arch: ClassVar[list[int] | None] = []  # the default of net_arch where cnn is named, if it differs
    had_cnn_in_first_release: ClassVar[bool] = True

    cnn: Annotated[Literal["auto", "nature", "small", "none"], AnyCase] = Field(
        "auto", description="The convolutional network in front of net_arch. auto gives each image one."
    )
    cnn_output_dim: Annotated[int | str, BeforeValidator(_validate_output_dim), WithJsonSchema({})] = Field(
        "auto", description="The features of each image. auto is 256 in a Dict or Tuple, and else the network's own."
    )

    @model_validator(mode="before")
    @classmethod
    def _apply_cnn_policy_defaults(cls, data: Any) -> Any:
        """A network that is asked for by name has the net_arch of a CnnPolicy, unless net_arch is given too."""
        if not isinstance(data, dict):
            return data
        data = dict(data)
        if data.get("policy") == "CnnPolicy":
            del data["policy"]
            data.setdefault("cnn", "nature")
        data = _with_sb3_width(cls._accept_sb3_arguments(data))  # type: ignore[operator]
        if str(data.get("cnn")).lower() in ("nature", "small") and cls.named_cnn_net_arch is not None:
            data.setdefault("net_arch", cls.named_cnn_net_arch)
        return data

    @model_serializer(mode="wrap")
    def _stay_from_first_release(self, serialise: SerializerFunctionWrapHandler) -> Any:
        """Resolving a spec of release 0.1.0 again, as a repeat or a trial does, must not change its networks."""
        document = serialise(self)
        if is_from_first_release(self.model_fields_set):
            document.pop("cnn_output_dim", None)
        return document

    def check(self) -> None:
        super().check()
        if self.cnn in ("nature", "small") and self.features_extractor:
            raise self.refuse("cnn", "features_extractor takes its place. Keep one.")

    def ineffective_settings(self) -> Iterator[IneffectiveSetting]:
        yield from super().ineffective_settings()
        if not self.may_have_cnn:
            cause = "cnn: none" if self.cnn == "none" else "a features_extractor"
            yield from self.without_effect(("cnn_output_dim",), f"This has no effect with {cause}. Leave it out.")

    @property
    def may_have_cnn(self) -> bool:
        return self.cnn != "none" and not self.features_extractor

    def cnn_for(self, spaces: Spaces) -> EncoderShape | None:
        if not self.may_have_cnn or self._flattens_as_first_release(spaces):
            return None
        encoder = self._combined_shape(spaces) if spaces.image_parts else self._cnn_shape(spaces.image_shape, spaces)
        if not encoder and (self.cnn != "auto" or self.cnn_output_dim != "auto"):
            raise self.refuse("cnn_output_dim" if self.cnn == "auto" else "cnn", self._explain_no_fit(spaces))
        if encoder and not encoder.vector_size and self.normalize and self.normalize.norm_obs:
            raise self.refuse("normalize", "Images stay bytes, and are divided by 255. Give {norm_obs: false}.")
        return encoder

    def _flattens_as_first_release(self, spaces: Spaces) -> bool:
        """Under auto, the specs and weights of release 0.1.0 get a network only where that release gave one."""
        is_earlier = is_from_first_release(self.model_fields_set) or spaces.preprocessing is None
        had_network = self.had_cnn_in_first_release and spaces.image_shape
        return is_earlier and self.cnn == self.cnn_output_dim == "auto" and not had_network

    @property
    def _candidates(self) -> tuple[CnnName, ...]:
        return (self.cnn,) if self.cnn == "nature" or self.cnn == "small" else self.auto_cnns

    def _cnn_shape(self, shape: tuple[int, int, int] | None, spaces: Spaces) -> CnnShape | None:
        """Returns the first network that an image fits."""
        if not shape:
            return None
        planes, height, width = shape
        fitting = [name for name in self._candidates if min(height, width) >= smallest_side(name)]
        if not fitting or planes > _MAX_PLANES:
            return None
        image = ImageShape(planes, height, width, new_planes=math.ceil(planes / spaces.stack))
        output_dim = COMBINED_OUTPUT_DIM if spaces.image_parts else None
        if isinstance(self.cnn_output_dim, int):
            output_dim = self.cnn_output_dim
        return CnnShape(fitting[0], image, getattr(self, "ortho_init", False), output_dim)

    def _combined_shape(self, spaces: Spaces) -> CombinedShape | None:
        """An image that fits no network is one of the vector parts."""
        candidates = {part.start: self._cnn_shape(part.shape, spaces) for part in spaces.image_parts}
        cnns = {start: cnn for start, cnn in candidates.items() if cnn}
        if not cnns:
            return None
        if len(cnns) > MAX_IMAGES:
            limit = f"Up to {MAX_IMAGES} images can have a network, and an observation has {len(cnns):,}"
            raise self.refuse("cnn", f"{limit}. Stack them as channels, or give cnn: none.")
        vector_size = (spaces.features or 0) - sum(cnn.image.size for cnn in cnns.values())
        return CombinedShape(vector_size, tuple(cnns.values()), tuple(cnns), getattr(self, "ortho_init", False))

    def _explain_no_fit(self, spaces: Spaces) -> str:
        shapes = [spaces.image_shape] if spaces.image_shape else [part.shape for part in spaces.image_parts]
        if not shapes:
            return f"This needs images: a Box of uint8 from 0 to 255. The observations are {spaces.observations}."
        name = self._candidates[-1]
        planes, height, width = max(shapes, key=lambda shape: min(shape[1:]))
        needs = f"at least {smallest_side(name)} pixels a side, and up to {_MAX_PLANES} channels"
        return f"{name} needs {needs}. These have {height} by {width}, and {planes}."


def _with_sb3_width(data: dict[str, Any]) -> dict[str, Any]:
    """Stable-Baselines3 takes the width of its own networks in features_extractor_kwargs."""
    arguments = data.get("features_extractor_kwargs")
    if data.get("features_extractor") or not isinstance(arguments, dict) or len(arguments) != 1:
        return data
    ((name, width),) = arguments.items()
    if name not in _SB3_WIDTH_ARGUMENTS or data.get("cnn_output_dim", "auto") not in ("auto", width):
        return data
    return data | {"features_extractor_kwargs": {}, "cnn_output_dim": width}

"""The setting that selects a convolutional network for images, which DQN, PPO, A2C and A3C share."""

import math
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from triga.core.fields import AnyCase
from triga.core.spaces import Spaces
from triga.kernels.algorithms.common.settings import AlgorithmSettings
from triga.kernels.networks import CnnName, CnnShape, ImageShape, smallest_side

_MAX_PLANES = 64


class CnnSettings(AlgorithmSettings):
    auto_cnns: ClassVar[tuple[CnnName, ...]] = ("nature", "small")  # auto takes the first that the image fits

    cnn: Annotated[Literal["auto", "nature", "small", "none"], AnyCase] = Field(
        "auto", description="The convolutional network in front of net_arch. auto takes one for images."
    )

    @model_validator(mode="before")
    @classmethod
    def _apply_cnn_policy_defaults(cls, data: Any) -> Any:
        """A network that is asked for by name has no further hidden layers, unless net_arch is given too."""
        if not isinstance(data, dict):
            return data
        data = dict(data)
        if data.get("policy") == "CnnPolicy":
            del data["policy"]
            data.setdefault("cnn", "nature")
        policy_kwargs = data.get("policy_kwargs")
        has_nested_net_arch = isinstance(policy_kwargs, dict) and "net_arch" in policy_kwargs
        if str(data.get("cnn")).lower() in ("nature", "small") and not has_nested_net_arch:
            data.setdefault("net_arch", [])
        return data

    def check(self) -> None:
        super().check()
        if self.cnn in ("nature", "small") and self.features_extractor:
            raise self.refuse("cnn", "features_extractor takes its place. Keep one.")

    @property
    def may_have_cnn(self) -> bool:
        return self.cnn != "none" and not self.features_extractor

    def cnn_for(self, spaces: Spaces) -> CnnShape | None:
        if self.cnn == "none" or self.features_extractor or (self.cnn == "auto" and not spaces.image_shape):
            return None
        if not spaces.image_shape:
            message = f"This needs images: a Box of uint8 from 0 to 255. The observations are {spaces.observations}."
            raise self.refuse("cnn", message)
        planes, height, width = spaces.image_shape
        candidates = self.auto_cnns if self.cnn == "auto" else (self.cnn,)
        fitting = [name for name in candidates if min(height, width) >= smallest_side(name) and planes <= _MAX_PLANES]
        if not fitting:
            if self.cnn == "auto":
                return None
            needs = f"at least {smallest_side(self.cnn)} pixels a side, and up to {_MAX_PLANES} channels"
            raise self.refuse("cnn", f"{self.cnn} needs {needs}. These have {height} by {width}, and {planes}.")
        if self.normalize and self.normalize.norm_obs:
            raise self.refuse("normalize", "Images stay bytes, and are divided by 255. Give {norm_obs: false}.")
        image = ImageShape(planes, height, width, new_planes=math.ceil(planes / spaces.stack))
        return CnnShape(fitting[0], image, orthogonal=getattr(self, "ortho_init", False))

"""The setting of the network that takes pictures, which DQN, PPO, A2C and A3C share."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from triga.core.fields import AnyCase
from triga.core.spaces import Spaces
from triga.kernels.algorithms.common.settings import AlgorithmSettings
from triga.kernels.networks import CnnName, CnnShape, ImageShape, smallest_side

_MOST_PLANES = 64


class CnnSettings(AlgorithmSettings):
    usual_cnns: ClassVar[tuple[CnnName, ...]] = ("nature", "small")  # auto takes the first that the picture suits

    cnn: Annotated[Literal["auto", "nature", "small", "none"], AnyCase] = Field(
        "auto", description="The convolutional network in front of net_arch. auto takes one for pictures."
    )

    @model_validator(mode="before")
    @classmethod
    def _as_cnn_policy_implies(cls, data: Any) -> Any:
        """A network that is asked for by name has no further hidden layers, unless those are asked for too."""
        if not isinstance(data, dict):
            return data
        data = dict(data)
        if data.get("policy") == "CnnPolicy":
            data = {"cnn": "nature"} | {key: value for key, value in data.items() if key != "policy"}
        nested = data.get("policy_kwargs")
        if str(data.get("cnn")).lower() in ("nature", "small") and not (
            isinstance(nested, dict) and "net_arch" in nested
        ):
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
            raise self.refuse(
                "cnn", f"This needs pictures: a Box of uint8 from 0 to 255. These are {spaces.observations}."
            )
        planes, height, width = spaces.image_shape
        names = self.usual_cnns if self.cnn == "auto" else (self.cnn,)
        name = next((it for it in names if min(height, width) >= smallest_side(it) and planes <= _MOST_PLANES), None)
        if not name and self.cnn != "auto":
            needs = f"at least {smallest_side(self.cnn)} pixels a side, and up to {_MOST_PLANES} channels"
            raise self.refuse("cnn", f"{self.cnn} needs {needs}. These have {height} by {width}, and {planes}.")
        if name and self.normalize and self.normalize.norm_obs:
            raise self.refuse("normalize", "Pictures stay bytes, and are divided by 255. Give {norm_obs: false}.")
        picture = ImageShape(planes, height, width, new_planes=-(-planes // spaces.stack))
        return name and CnnShape(name, picture, orthogonal=getattr(self, "ortho_init", False))

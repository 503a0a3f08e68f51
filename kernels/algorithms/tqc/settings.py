"""TQC's config and settings."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from pydantic import Field

from triga.core.fields import Whole
from triga.kernels.algorithms.common.settings import IneffectiveSetting
from triga.kernels.algorithms.sac.settings import SacConfig, SacSettings
from triga.kernels.networks import MlpShape

_MAX_QUANTILES = 512  # of all critics together. The loss pairs each with every other.


@dataclass(frozen=True, kw_only=True)
class TqcConfig(SacConfig):
    quantiles: int = 25  # of each critic
    dropped_quantiles: int = 2  # for each critic

    @property
    def critic(self) -> MlpShape:
        scalar_critic = super().critic
        return replace(scalar_critic, widths=(*scalar_critic.widths[:-1], self.quantiles))

    @property
    def target_quantiles(self) -> int:
        """The number of quantiles that a target keeps, which are the lowest of all critics'."""
        return self.critics * (self.quantiles - self.dropped_quantiles)

    @property
    def working_bytes(self) -> int:
        """torch holds about five arrays with a number for each pair of a quantile and a target."""
        pairs = self.batch_size * self.critics * self.quantiles * self.target_quantiles
        return super().working_bytes + 5 * 4 * pairs


class TqcSettings(SacSettings):
    title: ClassVar[str] = "TQC"
    config_class = TqcConfig

    n_critics: Whole = Field(2, ge=1, le=16, description="Quantile networks. Their quantiles together give the target.")
    n_quantiles: Whole = Field(25, ge=1, le=_MAX_QUANTILES, description="Quantiles of the return in each critic.")
    top_quantiles_to_drop_per_net: Whole = Field(
        2, ge=0, le=_MAX_QUANTILES, description="The target leaves out this many of the highest quantiles per critic."
    )

    def check(self) -> None:
        super().check()
        if self.top_quantiles_to_drop_per_net >= self.n_quantiles:
            message = f"This must be below n_quantiles, which is {self.n_quantiles}, or no quantile is left."
            raise self.refuse("top_quantiles_to_drop_per_net", message)
        if (total := self.n_critics * self.n_quantiles) > _MAX_QUANTILES:
            message = f"All critics together may have {_MAX_QUANTILES} quantiles, and these have {total:,}."
            raise self.refuse("n_quantiles", f"{message} Lower this or n_critics.")

    def ineffective_settings(self) -> Iterator[IneffectiveSetting]:
        yield from super().ineffective_settings()
        yield from self.ineffective_at_zero("gamma", "top_quantiles_to_drop_per_net")

    def replay_fields(self, common: dict[str, Any], steps: int) -> dict[str, Any]:
        quantiles = {"quantiles": self.n_quantiles, "dropped_quantiles": self.top_quantiles_to_drop_per_net}
        return super().replay_fields(common, steps) | quantiles

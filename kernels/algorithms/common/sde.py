"""The settings of state-dependent exploration, which the on-policy algorithms, SAC and its variants share."""

from collections.abc import Iterator

from pydantic import Field

from triga.core.fields import Whole
from triga.kernels.algorithms.common.settings import AlgorithmSettings, IneffectiveSetting
from triga.kernels.config import SdeConfig

_MAX_INTERVAL = 2**24  # the kernel holds its settings in float32


class SdeSettings(AlgorithmSettings):
    use_sde: bool = Field(False, description="Explore Box actions with smooth noise that depends on the state.")
    sde_sample_freq: Whole = Field(
        -1, ge=-1, le=_MAX_INTERVAL, description="Steps between samples of the use_sde noise. -1 is once a round."
    )

    def check(self) -> None:
        super().check()
        if not self.use_sde:
            self.require_unchanged(("sde_sample_freq",), "use_sde: true")
        elif self.episodes_per_round and self.sde_sample_freq < 1:
            raise self.refuse("sde_sample_freq", "Where train_freq counts episodes, this must be a number of steps.")

    def ineffective_settings(self) -> Iterator[IneffectiveSetting]:
        yield from super().ineffective_settings()
        round_length = self.steps_per_round // self.n_envs
        if not self.episodes_per_round and (self.sde_sample_freq == 0 or self.sde_sample_freq > round_length):
            message = (
                f"This has no effect, as the noise is drawn again at each round. Give from 1 to {round_length:,}, "
                "which is the steps of each copy in a round, or leave this out."
            )
            yield from self.without_effect(("sde_sample_freq",), message)

    def sde(self, dimensions: int, actor_layers: tuple[int, ...]) -> SdeConfig | None:
        if not self.use_sde:
            return None
        if not (dimensions and actor_layers):
            raise self.refuse("use_sde", "This needs Box actions, and a hidden layer in the actor.")
        if self.episodes_per_round:
            round_length = self.sde_sample_freq
        else:
            round_length = min(_MAX_INTERVAL, self.steps_per_round // self.n_envs)
        return SdeConfig(round_length, self.sde_sample_freq if self.sde_sample_freq > 0 else round_length)

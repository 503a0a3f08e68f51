"""CrossQ's config and settings."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from pydantic import Field

from triga.core.fields import Fraction, Number, Whole
from triga.kernels.algorithms.common.fields import LearningRate, split_net_arch
from triga.kernels.algorithms.common.off_policy import CriticsNetArch, PolicyDelay
from triga.kernels.algorithms.common.settings import RunWarning
from triga.kernels.algorithms.sac.settings import SacConfig, SacSettings
from triga.kernels.networks import BatchRenormShape, MlpShape
from triga.kernels.optimisers import OptimiserConfig, OptimiserName

_MAX_WARMUP = 2**24  # the kernel holds its settings in float32
_NO_TARGET_HINT = "CrossQ has no target networks. Leave it out."


@dataclass(frozen=True, kw_only=True)
class CrossQConfig(SacConfig):
    run_time_integers = (*SacConfig.run_time_integers, "renorm_warmup_steps")

    policy_delay: int = 3
    batch_renorm: BatchRenormShape | None = BatchRenormShape()  # noqa: RUF009
    renorm_momentum: float = 0.01
    renorm_warmup_steps: int = 100_000

    @property
    def critic(self) -> MlpShape:
        return replace(super().critic, batch_renorm=self.batch_renorm)

    def _actor(self, outputs: int, gain: float | None = None) -> MlpShape:
        """As in sb3-contrib, an actor without hidden layers is not normalised."""
        return replace(super()._actor(outputs, gain), batch_renorm=self.batch_renorm if self.actor_layers else None)

    @property
    def targets(self) -> list[str]:
        return []

    def moves_target_after(self, phase: int, updates: int) -> bool:
        return False

    @property
    def update_flops(self) -> int:
        """The statistics of the batch pass a gradient to the next pairs, so those have a backward pass too."""
        next_pairs = self.critics * (self.critic.training_multiply_adds - self.critic.multiply_adds)
        return super().update_flops + 2 * self.batch_size * next_pairs

    @property
    def working_bytes(self) -> int:
        """The critics take twice the batch, and renormalisation keeps two more arrays for each layer."""
        return super().working_bytes + 4 * 7 * self.batch_size * self.critics * sum(self.critic.widths)


class CrossQSettings(SacSettings):
    title: ClassVar[str] = "CrossQ"
    config_class = CrossQConfig
    hints = SacSettings.hints | dict.fromkeys(("tau", "target_update_interval"), _NO_TARGET_HINT)

    # These two are no settings of CrossQ, and its agent reads neither.
    tau: ClassVar[float] = 1.0  # type: ignore[misc]
    target_update_interval: ClassVar[int] = 1  # type: ignore[misc]

    learning_rate: LearningRate = 1e-3
    net_arch: CriticsNetArch = {"pi": [256, 256], "qf": [1024, 1024]}
    policy_delay: PolicyDelay = 3
    batch_norm: bool = Field(True, description="Batch renormalisation before each layer of the actor and the critics.")
    batch_norm_momentum: Fraction = Field(0.01, description="How far each batch moves the running mean and variance.")
    batch_norm_eps: Number = Field(0.001, ge=1e-12, le=1e6, description="A constant that is added to each variance.")
    renorm_warmup_steps: Whole = Field(
        100_000,
        ge=0,
        le=_MAX_WARMUP,
        description="Updates of a network with plain batch normalisation, before its running statistics correct it.",
    )

    def check(self) -> None:
        super().check()
        if not self.batch_norm:
            self.require_unchanged(("batch_norm_momentum", "batch_norm_eps", "renorm_warmup_steps"), "batch_norm: true")
        elif self.batch_size < 2 and split_net_arch(self.net_arch, "qf")["actor_layers"]:
            raise self.refuse("batch_size", "One sample has no variance for batch_norm. Give at least 2.")

    @property
    def reason_for_one_learner(self) -> str | None:
        return "Its batch_norm needs the mean and variance of the whole batch." if self.batch_norm else None

    def named_optimiser(self, name: OptimiserName) -> OptimiserConfig:
        """As in sb3-contrib, Adam's first beta is 0.5 only while `optimizer_kwargs` is empty."""
        optimiser = super().named_optimiser(name)
        has_own_betas = name in ("adam", "adamw") and not self.optimizer_kwargs
        return optimiser._replace(betas=(0.5, 0.999)) if has_own_betas else optimiser

    def warnings(self, steps: int) -> Iterator[RunWarning]:
        yield from super().warnings(steps)
        if self.batch_norm_momentum > 0.5:
            yield RunWarning(
                ["batch_norm_momentum"],
                "The running statistics will follow the last batch: batch_norm_momentum is the weight of each new "
                f"batch, and is {self.batch_norm_momentum:g}. SBX gives the weight of the old statistics, so for its "
                f"meaning write {1 - self.batch_norm_momentum:g}.",
            )

    def replay_fields(self, common: dict[str, Any], steps: int) -> dict[str, Any]:
        return super().replay_fields(common, steps) | {
            "batch_renorm": BatchRenormShape(self.batch_norm_eps) if self.batch_norm else None,
            "renorm_momentum": self.batch_norm_momentum,
            "renorm_warmup_steps": self.renorm_warmup_steps,
        }

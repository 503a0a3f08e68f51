"""The settings that regularise a built-in algorithm's value networks: its critics, or DQN's Q network."""

from collections.abc import Iterator
from typing import Any

from pydantic import Field

from triga.kernels.algorithms.common.fields import Below1, NetArch
from triga.kernels.algorithms.common.settings import AlgorithmSettings, IneffectiveSetting
from triga.kernels.config import AgentConfig


class ValueNetworkSettings(AlgorithmSettings):
    """The settings must also have a `net_arch`, and the config must be an MlpConfig."""

    layer_norm: bool = Field(False, description="LayerNorm in each hidden layer of the critics or the Q network.")
    dropout_rate: Below1 = Field(
        0.0, description="Dropout in each hidden layer of the critics or the Q network, while a loss is computed."
    )

    @property
    def _value_layers(self) -> list[int]:
        net_arch: NetArch = getattr(self, "net_arch")  # noqa: B009
        return net_arch if isinstance(net_arch, list) else net_arch.get("qf", net_arch.get("vf", []))

    def check(self) -> None:
        super().check()
        if self.layer_norm and 1 in self._value_layers:
            raise self.refuse("layer_norm", "A layer of width 1 would become a constant. Widen it in net_arch.")

    def ineffective_settings(self) -> Iterator[IneffectiveSetting]:
        yield from super().ineffective_settings()
        if not self._value_layers:
            message = "This has no effect while the value networks have no hidden layer. Give net_arch one for them."
            yield from self.without_effect(("layer_norm", "dropout_rate"), message)

    def build(self, common: dict[str, Any], steps: int) -> AgentConfig:
        regularisation = {"layer_norm": self.layer_norm, "dropout": self.dropout_rate or None}
        return super().build(common | regularisation, steps)  # type: ignore[safe-super]

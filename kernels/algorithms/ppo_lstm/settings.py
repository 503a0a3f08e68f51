"""Recurrent PPO's config and settings."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from triga.core.fields import AnyCase, Number, Section, Whole
from triga.kernels.algorithms.common.fields import BatchSize
from triga.kernels.algorithms.common.on_policy import RolloutSteps
from triga.kernels.algorithms.common.settings import IneffectiveSetting
from triga.kernels.algorithms.ppo.settings import PpoConfig, PpoSettings
from triga.kernels.config import ACTOR_RNN, CRITIC_RNN, PartSpec, Phases
from triga.kernels.interfaces import StateDict
from triga.kernels.networks import CellName, MlpShape, RnnShape

CRITIC_PROJECTION = "critic_projection"
_POLICIES = {"MlpLstmPolicy": "MlpPolicy", "CnnLstmPolicy": "CnnPolicy", "MultiInputLstmPolicy": "MultiInputPolicy"}


@dataclass(frozen=True, kw_only=True)
class RecurrentPpoConfig(PpoConfig):
    cell: CellName
    hidden_size: int
    recurrent_layers: int
    # The critic has a recurrent network of its own, reads the actor's, or has one linear layer in its place.
    critic_memory: Literal["own", "shared", "none"]
    recurrent_dropout: float | None = None  # its rate between recurrent layers, within losses only

    @property
    def phases(self) -> Phases:
        (parts,) = super().phases
        encoders: dict[str, PartSpec] = {}
        for head, rnn in (("actor", ACTOR_RNN), ("critic", CRITIC_RNN)):
            shape = parts[head]
            assert isinstance(shape, MlpShape)
            inputs, *widths = shape.widths
            parts[head] = replace(shape, widths=(self.hidden_size, *widths))
            if head == "actor" or self.critic_memory == "own":
                encoders[rnn] = RnnShape(self.cell, inputs, self.hidden_size, self.recurrent_layers)
            elif self.critic_memory == "none":
                encoders[CRITIC_PROJECTION] = MlpShape((inputs, self.hidden_size))
        return [parts | encoders]

    @property
    def acting_parts(self) -> list[str]:
        return [*super().acting_parts, *self.rnns.keys() & {CRITIC_RNN}]

    def acting_weights(self, weights: StateDict) -> StateDict:
        """An actor also advances the critic's state, which it stores with each transition."""
        critic_rnn = {name: array for name, array in weights.items() if name.startswith(CRITIC_RNN)}
        return super().acting_weights(weights) | critic_rnn

    @property
    def has_dropout(self) -> bool:
        return super().has_dropout or self.recurrent_dropout is not None


class LstmKwargs(Section):
    """Of torch.nn.LSTM's options, Triga has only this one."""

    dropout: Number = Field(0.0, ge=0, lt=1)


class RecurrentPpoSettings(PpoSettings):
    title: ClassVar[str] = "Recurrent PPO"
    config_class = RecurrentPpoConfig

    n_steps: RolloutSteps = 128
    batch_size: BatchSize = 128
    rnn_type: Annotated[CellName, AnyCase] = Field("lstm", description="The recurrent cell: an LSTM or a GRU.")
    lstm_hidden_size: Whole = Field(256, ge=1, le=4096, description="The units in each recurrent layer.")
    n_lstm_layers: Whole = Field(1, ge=1, le=8, description="The recurrent layers in each network.")
    enable_critic_lstm: bool = Field(True, description="Give the critic a recurrent network of its own.")
    shared_lstm: bool = Field(
        False, description="Let the critic read the actor's recurrent network, without training it."
    )
    lstm_kwargs: LstmKwargs = Field(LstmKwargs(), description="{dropout: RATE} applies between recurrent layers.")

    @model_validator(mode="before")
    @classmethod
    def _accept_sb3_contrib_arguments(cls, data: Any) -> Any:
        """This runs before the validators of the base classes, which know the policies' names without Lstm."""
        if not isinstance(data, dict):
            return data
        if isinstance(policy := data.get("policy"), str) and policy in _POLICIES:
            return data | {"policy": _POLICIES[policy]}
        return data

    def check(self) -> None:
        super().check()
        if self.shared_lstm and self.enable_critic_lstm:
            message = "The critic has either the actor's network or its own. Also give enable_critic_lstm: false."
            raise self.refuse("shared_lstm", message)
        if self.shared_lstm and self.critic_only_keys:
            message = "With shared_lstm the critic reads only the actor's network, so it could not see these. Keep one."
            raise self.refuse("critic_only_keys", message)

    def ineffective_settings(self) -> Iterator[IneffectiveSetting]:
        yield from super().ineffective_settings()
        if self.n_lstm_layers == 1:
            message = "Dropout applies between recurrent layers. Raise n_lstm_layers, or leave this out."
            yield from self.without_effect(("lstm_kwargs",), message)

    @property
    def reason_for_one_learner(self) -> str:
        return "Sharing a batch would cut its sequences, and with them the gradient through time."

    def rollout_fields(self, common: dict[str, Any]) -> dict[str, Any]:
        return super().rollout_fields(common) | {
            "cell": self.rnn_type,
            "hidden_size": self.lstm_hidden_size,
            "recurrent_layers": self.n_lstm_layers,
            "critic_memory": "own" if self.enable_critic_lstm else "shared" if self.shared_lstm else "none",
            "recurrent_dropout": self.lstm_kwargs.dropout or None,
        }

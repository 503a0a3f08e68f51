"""The settings of every algorithm. Names, defaults and meanings are Stable-Baselines3's, or else RL Zoo's.

docs/algorithms.md lists the differences.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from triga.core.errors import BadInput
from triga.core.fields import AnyCase, Fraction, Positive, Schedule, Section, Switch, Whole, to_schedule, validate_as
from triga.core.spaces import ActionKind, AlgorithmShapes, Preprocessing, Spaces
from triga.kernels.config import AgentConfig, FeatureExtractor, Normalisation, OnPolicyConfig, Precision
from triga.kernels.fpga.design import BitstreamRequirement
from triga.kernels.interfaces import StepPlan
from triga.kernels.networks import CnnShape, MlpShape

Layers = Annotated[list[Annotated[Whole, Field(ge=1, le=4096)]], Field(max_length=8)]
Activation = Annotated[Literal["relu", "tanh"], AnyCase, Field(description="After each hidden layer.")]
LearningRate = Annotated[Schedule, Field(description="The optimiser's step size. lin_1e-3 falls to zero over the run.")]
MaxGradNorm = Annotated[Positive, Field(description="A longer gradient is scaled down to this.")]
BatchSize = Annotated[Whole, Field(ge=1, le=65_536, description="Transitions in each update.")]
Steps = NDArray[np.int64]

ZERO_RATE = (
    "The run will learn nothing: its only round of updates comes at its end, where a linear learning_rate has fallen "
    "to zero. Raise steps, or give a constant rate."
)
_PLAIN_SDE = "Triga has state-dependent exploration only with this at its default. Leave it out."
_SUGGESTED = {"Discrete": "dqn, ppo or a2c", "Box": "sac, td3, ddpg, ppo or a2c"}


def architecture(critic: str) -> Any:
    """Validates one list of widths for both networks, or {pi: ..., `critic`: ...}."""

    def read(value: Any) -> Any:
        forms = f"Must be up to 8 widths from 1 to 4096, such as [64, 64] or {{pi: [64], {critic}: [256, 256]}}"
        if isinstance(value, dict) and set(value) != {"pi", critic}:
            raise ValueError(forms)
        return validate_as(Layers | dict[str, Layers], value, forms)

    return BeforeValidator(read)


def layers_of(net_arch: list[int] | dict[str, list[int]], critic: str) -> dict[str, Any]:
    both = net_arch if isinstance(net_arch, dict) else {"pi": net_arch, critic: net_arch}
    return {"actor_layers": tuple(both["pi"]), "critic_layers": tuple(both[critic])}


def has_hidden_layers(net_arch: list[int] | dict[str, list[int]]) -> bool:
    return any(net_arch.values()) if isinstance(net_arch, dict) else bool(net_arch)


class SettingWithoutEffect(BadInput):
    """A setting is given that another setting switches off."""


class IneffectiveSetting(NamedTuple):
    """A setting that acts as its default whatever its value is, given the others."""

    name: str
    message: str  # the cause, and the way to get the effect


class NormalizeSettings(Section):
    norm_obs: bool = True
    norm_reward: bool = True
    clip_obs: Positive = 10.0
    clip_reward: Positive = 10.0


def _normalize(value: Any) -> Any:
    if isinstance(value, dict | NormalizeSettings):
        return value
    return {} if validate_as(bool, value, "Must be true, false, or a mapping such as {norm_reward: false}") else None


class AlgorithmSettings(Section):
    title: ClassVar[str] = "This algorithm"
    action_kinds: ClassVar[tuple[ActionKind, ...]]
    hints: ClassVar[dict[str, str]] = {
        "lr": "Did you mean 'learning_rate'?",
        "policy": "Leave it out. For pictures, dqn, ppo, a2c and a3c have the setting cnn.",
        "policy_kwargs": "Write it as a mapping, or give net_arch and the like directly under hyperparameters.",
        "features_extractor_class": "Register it as a plug-in, and name it in features_extractor.",
        "action_noise": "Give noise_type and noise_std.",
        "replay_buffer_class": "Triga has no HER. n_steps and prioritized_replay are settings.",
        "n_timesteps": "Give it as steps, at the top of the spec.",
        "env_wrapper": "Give wrappers, at the top of the spec.",
        "frame_stack": "Give wrappers, at the top of the spec. An Atari game has a stack of four without any.",
        **dict.fromkeys(("full_std", "use_expln", "squash_output", "clip_mean"), _PLAIN_SDE),
    }

    learning_rate: LearningRate = 3e-4
    gamma: Fraction = Field(0.99, description="The discount for each step.")
    n_envs: Whole = Field(1, ge=1, le=4096, description="Copies of the environment that step together.")
    normalize: Annotated[NormalizeSettings | None, BeforeValidator(_normalize), WithJsonSchema({})] = Field(
        None, description="true scales observations and rewards by running statistics; {norm_reward: false} only one."
    )
    action_masks: Switch = Field(
        "auto", description="Choose only among the actions that the environment allows. auto: if it says which."
    )
    features_extractor: str | None = Field(
        None, max_length=120, description="A torch module from a plug-in, in front of each network."
    )
    features_extractor_kwargs: dict[str, Any] = Field({}, description="Passed to that module.")
    precision: Annotated[Precision, AnyCase] = Field(
        "float32", description="Of the networks' products, on torch: float32, tf32 on a CUDA card, or bfloat16."
    )
    stats_window_size: Whole = Field(100, ge=1, le=10_000, description="Episodes in the rollout/ means.")

    @model_validator(mode="before")
    @classmethod
    def _as_stable_baselines3_writes_them(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        data = dict(data)
        if isinstance(nested := data.get("policy_kwargs") or {}, dict):
            data.pop("policy_kwargs", None)
            if twice := nested.keys() & data.keys():
                raise BadInput.at(f"hyperparameters.{min(twice)}", "This is also given in policy_kwargs. Keep one.")
            data |= nested
        implied = {"policy": ("MlpPolicy", "MultiInputPolicy"), "use_sde": (False,), "sde_sample_freq": (-1,)}
        return {
            key: value for key, value in data.items() if key in cls.model_fields or value not in implied.get(key, ())
        }

    def refuse(self, name: str, message: str) -> BadInput:
        return BadInput.at(f"hyperparameters.{name}", message)

    def check(self) -> None:
        """Raises BadInput where settings contradict each other. Stored specs must pass it too."""
        if self.features_extractor_kwargs and not self.features_extractor:
            raise self.refuse("features_extractor_kwargs", "There is no features_extractor to pass these to.")
        if self.precision == "bfloat16" and (self.features_extractor or hasattr(self, "agent")):
            raise self.refuse("precision", "bfloat16 is for Triga's own networks. A plug-in can use torch.autocast.")
        for switch, limit in (("norm_obs", "clip_obs"), ("norm_reward", "clip_reward")):
            if self.normalize and not getattr(self.normalize, switch) and getattr(self.normalize, limit) != 10:
                raise self.refuse(f"normalize.{limit}", f"This has no effect without {switch}: true.")

    def require_unchanged(self, names: tuple[str, ...], unless: str) -> None:
        for name in names:
            if getattr(self, name) != type(self).model_fields[name].default:
                raise SettingWithoutEffect.at(f"hyperparameters.{name}", f"This has no effect without {unless}.")

    def ineffective_settings(self) -> Iterator[IneffectiveSetting]:
        """The settings that do nothing beside the others, however long the run is.

        Only a new experiment is refused for these, because a stored one may hold them.
        """
        return iter(())

    def without_effect(self, names: tuple[str, ...], message: str) -> Iterator[IneffectiveSetting]:
        return (IneffectiveSetting(name, message) for name in names if name in type(self).model_fields)

    def without_hidden_layers(self, may_have_cnn: bool = False) -> Iterator[IneffectiveSetting]:
        mend = "Give net_arch a hidden layer, or leave this out."
        yield from self.without_effect(("activation_fn",), f"This has no effect with an empty net_arch. {mend}")
        if self.precision == "bfloat16" and not may_have_cnn:
            message = f"bfloat16 has no effect with an empty net_arch, as a last layer is always float32. {mend}"
            yield from self.without_effect(("precision",), message)

    def warnings(self, steps: int) -> Iterator[str]:
        """Says what a run of so many steps is too short for, and which sizes it cannot use as they are given."""
        return iter(())

    def planned_values(self, steps: int) -> dict[str, Any]:
        """The settings that shape the plan of such a run. Values that give the same plan are made equal."""
        return {}

    def total_steps(self, steps: int) -> int:
        """What a run of `steps` really takes."""
        return -(-steps // self.n_envs) * self.n_envs

    @property
    def episodes_per_round(self) -> int | None:
        """Where rounds of updates follow episodes, and so are not in the plan."""
        return None

    @abstractmethod
    def updates_after(self, steps: int) -> int:
        """The size of a round that follows this many steps."""

    @property
    @abstractmethod
    def steps_per_round(self) -> int: ...

    @property
    def updates_per_step(self) -> float:
        """Once learning has started. Where rounds follow episodes, it is that of `gradient_steps: -1`."""
        return 1 if self.episodes_per_round else self.updates_after(self.steps_per_round) / self.steps_per_round

    @abstractmethod
    def fill_plan(self, plan: StepPlan, steps: Steps, total: int) -> None:
        """`steps` are those taken before each entry. Its progress is filled in already."""

    def schedules(self, progress: float) -> dict[str, float]:
        """As metrics."""
        return {"train/learning_rate": to_schedule(self.learning_rate).at(progress)}

    @abstractmethod
    def build(self, common: dict[str, Any], steps: int) -> AgentConfig: ...

    def cnn_for(self, spaces: Spaces) -> CnnShape | None:
        return None

    def config(self, spaces: Spaces, steps: int, seed: int, extractor: FeatureExtractor | None = None) -> AgentConfig:
        """Raises BadInput where the algorithm does not fit the spaces."""
        self._require_fit(spaces)
        scaling = self.normalize or NormalizeSettings(norm_obs=False, norm_reward=False)
        clips = scaling.clip_obs if scaling.norm_obs else None, scaling.clip_reward if scaling.norm_reward else None
        cnn = self.cnn_for(spaces)
        common = {
            "seed": seed,
            "features": -(-math.prod(cnn.image[:3]) // 4) if cnn else spaces.features,
            "cnn": cnn,
            "precision": self.precision,
            "choices": spaces.choices,
            "dimensions": spaces.dimensions,
            "masked": bool(spaces.masks and self.action_masks),
            "envs": self.n_envs,
            "gamma": self.gamma,
            "learning_rate": to_schedule(self.learning_rate),
            "normalisation": Normalisation(*(spaces.preprocessing or Preprocessing()).clips(*clips)),
            "extractor": extractor,
            "plugin": getattr(self, "agent", None),
        }
        return self.build(common, self.total_steps(steps))

    def shapes(self, config: AgentConfig) -> AlgorithmShapes:
        def floats(part: Any) -> int:
            return (
                part.parameters
                if isinstance(part, CnnShape)
                else part.multiply_adds
                if isinstance(part, MlpShape)
                else np.size(part)
            )

        sizes = {name: 4 * floats(part) for name, part in config.parts.items()}
        is_on_policy = isinstance(config, OnPolicyConfig)
        return AlgorithmShapes(
            is_on_policy=is_on_policy,
            takes_turns=is_on_policy or bool(self.episodes_per_round),
            envs=config.envs,
            steps_per_round=self.steps_per_round,
            updates_per_step=self.updates_per_step,
            batch=config.batch_size,
            transition_bytes=config.stored_transition_bytes,
            sample_bytes=4 * config.transition_size if config.cnn else 0,
            cnn_flops=2 * config.cnn.multiply_adds if config.cnn else 0,
            policy_bytes=sum(sizes[name] for name in config.acting_parts),
            parameter_bytes=sum(sizes.values()),
            phases=max(1, len(config.phases)),
            update_flops=config.update_flops,
            is_prioritized=bool(getattr(config, "priorities", None)),
            fpga_requirements=BitstreamRequirement.for_config(config),
        )

    def _require_fit(self, spaces: Spaces) -> None:
        if spaces.features is None:
            raise BadInput.at(
                "env",
                f"Observations must be Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of those, and "
                f"these are {spaces.observations}. Register the environment inside a gymnasium.ObservationWrapper.",
            )
        if spaces.action_kind not in self.action_kinds:
            mend = "Register the environment inside a gymnasium.ActionWrapper."
            if spaces.action_kind:
                mend = f"Try {_SUGGESTED.get(spaces.action_kind, 'ppo or a2c')}."
            needs = f"{self.title} needs {' or '.join(self.action_kinds)} actions"
            raise BadInput.at("algorithm", f"{needs}, and this environment's are {spaces.actions}. {mend}")
        if self.action_masks is True and not spaces.masks:
            raise self.refuse(
                "action_masks",
                "The environment gives none. With discrete actions, it can have an action_masks() method, or put "
                "action_mask in its info or its observation.",
            )

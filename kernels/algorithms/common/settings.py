"""The base class of every algorithm's settings, which validate a spec's hyperparameters and build the agent's config.

Names, defaults and meanings are Stable-Baselines3's, or else RL Zoo's. docs/algorithms.md lists the differences.
"""

import inspect
import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from triga.core.errors import BadInput
from triga.core.fields import AnyCase, Fraction, Positive, Section, Switch, Whole, validate_as
from triga.core.spaces import ActionKind, Preprocessing, Spaces
from triga.kernels.algorithms.common import optimiser_fields
from triga.kernels.algorithms.common.fields import LearningRate
from triga.kernels.algorithms.common.schedule_fields import to_schedule
from triga.kernels.config import AgentConfig, FeatureExtractor, Normalisation, Precision
from triga.kernels.encoders import EncoderShape, observation_words
from triga.kernels.interfaces import StepPlan
from triga.kernels.optimisers import OptimiserConfig, OptimiserName
from triga.kernels.schedules import Schedule

Steps = NDArray[np.int64]

_SDE_OPTION_HINT = "Triga has state-dependent exploration only with this at its default. Leave it out."
_SUGGESTED_ALGORITHMS = {"Discrete": "dqn, ppo or a2c", "Box": "sac, td3, ddpg, ppo or a2c"}
# These values of Stable-Baselines3's arguments are what Triga does anyway, so they need no setting.
_IMPLIED_VALUES = {"policy": ("MlpPolicy", "MultiInputPolicy"), "use_sde": (False,), "sde_sample_freq": (-1,)}
ALIASES = {"dropout": "dropout_rate", "optimizer": "optimizer_class"}  # A resolved spec has the second of each.


class SettingWithoutEffect(BadInput):
    """A setting is given for a feature that is switched off."""


class IneffectiveSetting(NamedTuple):
    """A setting whose value makes no difference, given the other settings."""

    name: str
    message: str  # the cause, and how to get the effect


class RunWarning(NamedTuple):
    """A way in which a run will differ from what its settings suggest."""

    settings: list[str]  # the names of the hyperparameters that it is about
    message: str


class NormalizeSettings(Section):
    norm_obs: bool = True
    norm_reward: bool = True
    clip_obs: Positive = 10.0
    clip_reward: Positive = 10.0


def _validate_normalize(value: Any) -> Any:
    if isinstance(value, dict | NormalizeSettings):
        return value
    is_on = validate_as(bool, value, "Must be true, false, or a mapping such as {norm_reward: false}")
    return {} if is_on else None


class AlgorithmSettings(Section):
    title: ClassVar[str] = "This algorithm"
    config_class: ClassVar[type[AgentConfig]]  # the registry finds a config's algorithm by this class
    action_kinds: ClassVar[tuple[ActionKind, ...]]
    sde_only_settings: ClassVar[tuple[str, ...]] = ()  # its own settings that do nothing without use_sde
    # The advice for each key that Stable-Baselines3 or RL Zoo has, and these settings lack.
    hints: ClassVar[dict[str, str]] = {
        "lr": "Did you mean 'learning_rate'?",
        "policy": "Leave it out. For images, the built-in algorithms have the setting cnn. For memory, use ppo_lstm.",
        "policy_kwargs": "Write it as a mapping, or give net_arch and the like directly under hyperparameters.",
        "features_extractor_class": "Register it as a plug-in, and name it in features_extractor.",
        "qf_learning_rate": "The critics and the actor share learning_rate.",
        "action_noise": "Give noise_type and noise_std.",
        "critic_only_keys": "This needs a built-in algorithm with an actor and a critic, such as ppo or sac.",
        "n_timesteps": "Give it as steps, at the top of the spec.",
        "env_wrapper": "Give wrappers, at the top of the spec.",
        "frame_stack": "Give wrappers, at the top of the spec. An Atari game has a stack of four without any.",
        **dict.fromkeys(("full_std", "use_expln", "squash_output", "clip_mean"), _SDE_OPTION_HINT),
    }

    learning_rate: LearningRate = 3e-4
    optimizer_class: optimiser_fields.OptimizerClass = "auto"
    optimizer_kwargs: optimiser_fields.OptimizerKwargs = {}
    gamma: Fraction = Field(0.99, description="The discount factor.")
    n_envs: Whole = Field(1, ge=1, le=4096, description="Copies of the environment that step together.")
    normalize: Annotated[NormalizeSettings | None, BeforeValidator(_validate_normalize), WithJsonSchema({})] = Field(
        None, description="true normalises observations and rewards. {norm_reward: false} normalises observations."
    )
    action_masks: Switch = Field(
        "auto", description="Choose only among the actions that the environment allows. auto does if it gives masks."
    )
    features_extractor: str | None = Field(
        None, max_length=120, description="A torch module from a plug-in, in front of each network."
    )
    features_extractor_kwargs: dict[str, Any] = Field({}, description="The arguments of features_extractor.")
    precision: Annotated[Precision, AnyCase] = Field(
        "float32", description="The precision of matmuls on torch: float32, tf32 on a CUDA card, or bfloat16."
    )
    stats_window_size: Whole = Field(100, ge=1, le=10_000, description="Episodes in the rollout/ means.")

    @model_validator(mode="before")
    @classmethod
    def _accept_sb3_arguments(cls, data: Any) -> Any:
        """Lifts the keys of policy_kwargs to the top, and drops the arguments whose value is implied."""
        if not isinstance(data, dict):
            return data
        data = dict(data)
        policy_kwargs = data.get("policy_kwargs") or {}
        if isinstance(policy_kwargs, dict):
            data.pop("policy_kwargs", None)
            if repeated := policy_kwargs.keys() & data.keys():
                raise BadInput.at(f"hyperparameters.{min(repeated)}", "This is also given in policy_kwargs. Keep one.")
            data |= policy_kwargs
        for key, implied in _IMPLIED_VALUES.items():
            if key not in cls.model_fields and data.get(key) in implied:
                del data[key]
        return cls.without_aliases(data)

    @classmethod
    def without_aliases(cls, data: dict[str, Any]) -> dict[str, Any]:
        """An alias replaces its setting's default, because a sweep or a pipeline adds it to a resolved spec."""
        data = dict(data)
        for alias, name in ALIASES.items():
            if alias in data and alias not in cls.model_fields and name in cls.model_fields:
                if data.get(name) not in (None, cls.model_fields[name].default, data[alias]):
                    message = f"This is another name for {name}, which is set too. Give only {name}."
                    raise BadInput.at(f"hyperparameters.{alias}", message)
                data[name] = data.pop(alias)
        return data if cls._has_own_optimiser_settings() else optimiser_fields.with_optax_defaults(data)

    @classmethod
    def _has_own_optimiser_settings(cls) -> bool:
        """A plug-in may declare a setting under one of these names, and then gives it a meaning of its own."""
        subclasses = (base for base in cls.__mro__ if base is not AlgorithmSettings)
        return any(
            {"optimizer_class", "optimizer_kwargs"} & inspect.get_annotations(base).keys() for base in subclasses
        )

    def refuse(self, name: str, message: str) -> BadInput:
        return BadInput.at(f"hyperparameters.{name}", message)

    def check(self) -> None:
        """Raises BadInput where settings contradict each other. Stored specs must pass this check too."""
        if self.features_extractor_kwargs and not self.features_extractor:
            raise self.refuse("features_extractor_kwargs", "There is no features_extractor to pass these to.")
        if self.precision == "bfloat16" and (self.features_extractor or hasattr(self, "agent")):
            raise self.refuse("precision", "bfloat16 is for Triga's own networks. A plug-in can use torch.autocast.")
        for switch, limit in (("norm_obs", "clip_obs"), ("norm_reward", "clip_reward")):
            if self.normalize and not getattr(self.normalize, switch) and getattr(self.normalize, limit) != 10:
                raise self.refuse(f"normalize.{limit}", f"This has no effect without {switch}: true.")
        self.optimiser_config()

    def optimiser_config(self) -> OptimiserConfig:
        """Raises BadInput if optimizer_kwargs do not fit the optimiser."""
        if self._has_own_optimiser_settings():
            return self.default_optimiser()
        name = self.optimizer_class
        optimiser = self.default_optimiser() if name == "auto" else self.named_optimiser(name)
        return optimiser_fields.with_arguments(optimiser, self.optimizer_kwargs)

    def default_optimiser(self) -> OptimiserConfig:
        """Returns the optimiser of `optimizer_class: auto`."""
        return self.named_optimiser("adam")

    def named_optimiser(self, name: OptimiserName) -> OptimiserConfig:
        """Returns this optimiser with its default arguments, which are torch's."""
        return OptimiserConfig(name, weight_decay=0.01 if name == "adamw" else 0.0)

    def require_unchanged(self, names: tuple[str, ...], unless: str) -> None:
        """Refuses each of these settings that is not at its default. `unless` says what would give it an effect."""
        for name in names:
            if getattr(self, name) != type(self).model_fields[name].default:
                raise SettingWithoutEffect.at(f"hyperparameters.{name}", f"This has no effect without {unless}.")

    def ineffective_settings(self) -> Iterator[IneffectiveSetting]:
        """Yields the settings that do nothing beside the others, however long the run is.

        Only a new experiment is refused for these, because a stored one may hold them.
        """
        return iter(())

    def without_effect(self, names: tuple[str, ...], message: str) -> Iterator[IneffectiveSetting]:
        """Reports as ineffective those of the named settings that this algorithm has."""
        return (IneffectiveSetting(name, message) for name in names if name in type(self).model_fields)

    def ineffective_at_zero(self, cause: str, *names: str) -> Iterator[IneffectiveSetting]:
        """Reports the named settings as ineffective if the setting `cause` is zero."""
        if getattr(self, cause) == 0:
            yield from self.without_effect(names, f"This has no effect with {cause}: 0. Raise that, or leave this out.")

    def ineffective_without_hidden_layers(self, may_have_cnn: bool = False) -> Iterator[IneffectiveSetting]:
        advice = "Give net_arch a hidden layer, or leave this out."
        yield from self.without_effect(("activation_fn",), f"This has no effect with an empty net_arch. {advice}")
        if self.precision == "bfloat16" and not may_have_cnn:
            message = f"bfloat16 has no effect with an empty net_arch, as a last layer is always float32. {advice}"
            yield from self.without_effect(("precision",), message)

    def initialisation_settings(self) -> list[str]:
        """Returns the names of the settings that only decide the initial weights, which init_from replaces."""
        return []

    def warnings(self, steps: int) -> Iterator[RunWarning]:
        """Says what a run of this many steps is too short for, and which sizes it cannot use as they are given."""
        return self.unfinished_schedules(steps)

    def unfinished_schedules(self, steps: int) -> Iterator[RunWarning]:
        for name, schedule in self.schedules(steps).items():
            if (end := schedule.points[-1].progress) > 1:
                cause = f"that lasts until step {round(end * steps):,}, and the run has {steps:,} steps"
                advice = "Raise steps, or give its positions as fractions of the run."
                yield RunWarning([name], f"{name} will not finish its schedule: {cause}. {advice}")

    def zero_rate(self, first_round: int, steps: int) -> Iterator[RunWarning]:
        """Warns if the learning rate is zero from the step of the first round of updates to the end of the run."""
        schedule, progress = to_schedule(self.learning_rate, steps), min(1, first_round / steps)
        corners = [point.progress for point in schedule.points if progress < point.progress < 1]
        if not any(map(schedule.at, [progress, *corners, 1])):
            state = "has fallen to zero by" if schedule.first else "is zero at"
            yield RunWarning(
                ["learning_rate"],
                f"The run will learn nothing: learning_rate {state} its first round of updates, at step "
                f"{first_round:,}, and stays zero. Raise steps, or give a constant rate.",
            )

    def planned_values(self, steps: int) -> dict[str, Any]:
        """Returns the settings that decide a run's step plan. Values that give the same plan are made equal."""
        return {}

    def total_steps(self, steps: int) -> int:
        """Returns the steps that a run really takes when its spec asks for `steps`."""
        return math.ceil(steps / self.n_envs) * self.n_envs

    @property
    def reason_for_one_learner(self) -> str | None:
        """Why several learners cannot each take a share of a batch, if they cannot."""
        return None

    @property
    def episodes_per_round(self) -> int | None:
        """The episodes between rounds of updates, or None where rounds follow steps and so are in the step plan."""
        return None

    @abstractmethod
    def updates_after(self, steps: int) -> int:
        """Returns the number of updates in a round that follows this many steps."""

    @property
    @abstractmethod
    def steps_per_round(self) -> int: ...

    @property
    def updates_per_step(self) -> float:
        """The ratio once learning has started. Where rounds follow episodes, it is 1, as with `gradient_steps: -1`."""
        return 1 if self.episodes_per_round else self.updates_after(self.steps_per_round) / self.steps_per_round

    @abstractmethod
    def fill_plan(self, plan: StepPlan, steps: Steps, total: int) -> None:
        """Fills in each entry of the plan, except for its progress. `steps` counts the steps before each entry."""

    def schedules(self, steps: int) -> dict[str, Schedule]:
        """Returns the fields of the config that hold a schedule, for a run of this many steps. Each is logged."""
        return {"learning_rate": to_schedule(self.learning_rate, steps)}

    def scheduled_metrics(self, progress: float, steps: int) -> dict[str, float]:
        """Returns the current value of each scheduled setting, by the name of its metric."""
        return {f"train/{name}": schedule.at(progress) for name, schedule in self.schedules(steps).items()}

    @abstractmethod
    def build(self, common: dict[str, Any], steps: int) -> AgentConfig:
        """Makes a `config_class` from the fields that every config has and the algorithm's own."""

    def cnn_for(self, spaces: Spaces) -> EncoderShape | None:
        return None

    def config(self, spaces: Spaces, steps: int, seed: int, extractor: FeatureExtractor | None = None) -> AgentConfig:
        """Returns the config of an agent for these spaces. Raises BadInput where the algorithm does not fit them."""
        self._check_spaces(spaces)
        cnn = self.cnn_for(spaces)
        common = {
            "seed": seed,
            "features": observation_words(cnn) if cnn else spaces.features,
            "cnn": cnn,
            "precision": self.precision,
            "choices": spaces.choices,
            "dimensions": spaces.dimensions,
            "masked": bool(spaces.masks and self.action_masks),
            "envs": self.n_envs,
            "gamma": self.gamma,
            **self.schedules(steps),
            "optimiser": self.optimiser_config(),
            "normalisation": self._normalisation(spaces.preprocessing or Preprocessing()),
            "extractor": extractor,
            "plugin": getattr(self, "agent", None),
        }
        return self.build(common, self.total_steps(steps))

    def _normalisation(self, preprocessing: Preprocessing) -> Normalisation:
        """Combines `normalize` with the wrappers that the normaliser replaces. The tighter limit applies."""
        normalize = self.normalize or NormalizeSettings(norm_obs=False, norm_reward=False)
        clip_obs = normalize.clip_obs if normalize.norm_obs else None
        clip_reward = normalize.clip_reward if normalize.norm_reward else None
        observations = _tighter_limit(clip_obs, preprocessing.observation_clip)
        return Normalisation(observations, _tighter_limit(clip_reward, preprocessing.reward_clip))

    def _check_spaces(self, spaces: Spaces) -> None:
        if spaces.features is None:
            raise BadInput.at(
                "env",
                f"Observations must be Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of those, and "
                f"these are {spaces.observations}. Register the environment inside a gymnasium.ObservationWrapper.",
            )
        if spaces.action_kind not in self.action_kinds:
            advice = "Register the environment inside a gymnasium.ActionWrapper."
            if "Dict" in self.action_kinds:
                advice = f"A Dict or Tuple may hold only those kinds, and no empty array. {advice}"
            if spaces.action_kind:
                advice = f"Try {_SUGGESTED_ALGORITHMS.get(spaces.action_kind, 'ppo or a2c')}."
            needs = f"{self.title} needs {' or '.join(self.action_kinds)} actions"
            raise BadInput.at("algorithm", f"{needs}, and this environment's are {spaces.actions}. {advice}")
        if self.action_masks is True and not spaces.masks:
            raise self.refuse(
                "action_masks",
                "The environment gives none. With discrete actions, it can have an action_masks() method, or put "
                "action_mask in its info or its observation.",
            )


def _tighter_limit(*limits: float | None) -> float | None:
    return min((limit for limit in limits if limit), default=None)

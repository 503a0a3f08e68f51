"""What all of the classes share: choosing between the kernel and torch, and keeping the kernel up to date."""

import inspect
import logging
from abc import abstractmethod
from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, Literal, Self, TypeVar, cast

import torch
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.preprocessing import get_action_dim

from triga.kernels.compiler.errors import CompileError
from triga.kernels.config import AgentConfig
from triga.kernels.schedules import Schedule
from triga.sb3.agents import PolicyAgent, agent_factory
from triga.sb3.changes import NoticedAttribute, find_replaced_method, has_users_methods
from triga.sb3.dashboard import DashboardReporting
from triga.sb3.networks import arrange_networks
from triga.sb3.observations import ObservationLayout
from triga.sb3.policy_kernel import PolicyKernel
from triga.sb3.saving import SafeSaving
from triga.sb3.shortcuts import PlainParts

_MAX_COMPILATIONS = 8
_MAX_CONVOLVED_SIZE = 16_384  # of an observation. On larger images, torch's convolutions are about as fast.
_MAX_SIZE_FOR_CPU = 2048  # of an observation. With larger ones, the device `auto` takes a GPU if there is one.
_CHECKED_LEARNING_RATE = 1e-3  # for comparing a new kernel with torch. Training uses the optimisers' own rates.
_USES_BETWEEN_CHECKS = 100  # of a kernel, until the user's code has read one of the attributes below
_NETWORK_ATTRIBUTES = (
    *("policy", "q_net", "q_net_target", "actor", "actor_target", "critic", "critic_target"),
    *("log_ent_coef", "ent_coef_optimizer"),
)
_KERNEL_ATTRIBUTES = ("_kernel", "_kernel_shape", "_compilations", "_uses_between_checks", "_unchecked_uses", "_plain")

Constructor = TypeVar("Constructor", bound=Callable[..., None])

logger = logging.getLogger("triga")


class KernelAlgorithm(DashboardReporting, SafeSaving):
    agent_class: type[PolicyAgent]

    _kernel: PolicyKernel | None = None
    _kernel_shape: Hashable = None
    _compilations = 0
    _uses_between_checks = _unchecked_uses = 0
    _plain = PlainParts()
    _has_shared_networks = False
    _torch_reason: str | None = None
    _may_choose_device = False

    @property
    def backend(self) -> Literal["opencl", "torch"] | None:
        """What trains this model. It is None until the model first acts or learns."""
        if self._torch_reason:
            return "torch"
        return "opencl" if self._kernel else None

    @property
    def backend_reason(self) -> str | None:
        """Why the model trains on torch, if it does."""
        return self._torch_reason

    def learn(self, total_timesteps: int, *args: Any, **kwargs: Any) -> Self:
        """Trains as Stable-Baselines3's `learn` does, with the same arguments."""
        is_watched = self._has_shared_networks or has_users_methods(self)
        self._uses_between_checks = 0 if is_watched else _USES_BETWEEN_CHECKS
        try:
            return super().learn(total_timesteps, *args, **kwargs)
        finally:
            self._uses_between_checks = self._unchecked_uses = 0

    def set_parameters(self, *args: Any, **kwargs: Any) -> None:
        """Loads state dicts from a dictionary like that of `get_parameters`, or from a model's zip file."""
        super().set_parameters(*args, **kwargs)
        self._unchecked_uses = 0

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        if self._kernel and seed is not None:
            self._kernel.reseed()

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle of the model compiles a kernel of its own."""
        return {name: value for name, value in vars(self).items() if name not in _KERNEL_ATTRIBUTES}

    @abstractmethod
    def _train_kernel(self, kernel: PolicyKernel, *arguments: Any, **keywords: Any) -> None:
        """Makes a round of updates, and logs what Stable-Baselines3's `train` does."""

    @abstractmethod
    def _optimisers(self) -> list[torch.optim.Optimizer]:
        """Returns the optimiser of each of the agent's phases."""

    @abstractmethod
    def _network_parts(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns the agent's online and target networks, by name."""

    @abstractmethod
    def _agent_config(self, common: dict[str, Any]) -> AgentConfig:
        """Returns a config with the settings for checking the kernel. Training then sets the model's own."""

    @abstractmethod
    def _shape(self) -> Hashable:
        """Returns those of the model's attributes that the kernel is compiled for."""

    def _trained_parameters(self, optimiser: torch.optim.Optimizer) -> list[torch.nn.Parameter]:
        """Returns those of the optimiser's parameters that its loss gives a gradient."""
        held = [parameter for group in optimiser.param_groups for parameter in group["params"]]
        return [parameter for parameter in held if parameter.requires_grad]

    def _setup_model(self) -> None:
        if self._may_choose_device and ObservationLayout(self.observation_space).size <= _MAX_SIZE_FOR_CPU:
            self.device = torch.device("cpu")
        super()._setup_model()  # type: ignore[safe-super]

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        if not self._torch_reason and (method := find_replaced_method(self)):
            self._use_torch(f"{method} is not Stable-Baselines3's own, and the kernel would skip it.")
        if self._kernel and (kernel := self._current_kernel(checks_deeply=True)):
            kernel.reseed()
        self._plain, self._unchecked_uses = PlainParts(), 0  # Callbacks may replace parts as training starts.
        return super()._setup_learn(*args, **kwargs)

    def _note_shared_networks(self) -> None:
        """The user's code has got one of the networks or optimisers, and may change it at any time from now on."""
        self._has_shared_networks = True
        self._uses_between_checks = self._unchecked_uses = 0

    def _excluded_save_params(self) -> list[str]:
        others = ("_torch_reason", "_may_choose_device", "_has_shared_networks")
        return [*super()._excluded_save_params(), *_KERNEL_ATTRIBUTES, *others]

    def _current_kernel(self, checks_deeply: bool = False) -> PolicyKernel | None:
        """Returns a kernel for the model as it is now, or None if the model trains on torch."""
        if self._unchecked_uses:
            self._unchecked_uses -= 1
            return self._kernel
        if self._torch_reason:
            return None
        self._unchecked_uses = self._uses_between_checks
        if self.policy.training:
            self.policy.set_training_mode(False)
        kernel = self._kernel
        try:
            is_same_model = kernel and kernel.policy is self.policy and self._kernel_shape == self._shape()
            if not (kernel and is_same_model and kernel.is_up_to_date(checks_deeply)):
                with self._outside_training_time():
                    self._kernel, self._kernel_shape = self._compile_kernel(), self._shape()
            self._plain = PlainParts.of(self)
        except CompileError as error:
            self._use_torch(error.reason)
        return self._kernel

    def _use_torch(self, reason: str) -> None:
        self._kernel, self._torch_reason, self._plain = None, reason, PlainParts()
        logger.warning("Triga trains this %s model on torch. %s", type(self).__name__, reason)

    def _trains_on_kernel(self, *arguments: int) -> bool:
        """Makes a round of updates, with the arguments of `train`. Returns False if torch must make it instead."""
        kernel = self._current_kernel()
        if not kernel:
            return False
        try:
            self._train_kernel(kernel, *arguments)
        except CompileError as error:  # A buffer of the user's own gave a batch that the kernel cannot take.
            self._use_torch(error.reason)
            return False
        if not self._uses_between_checks and not type(self).__module__.startswith("triga."):
            self.policy.set_training_mode(True)  # A subclass's `train` may go on from here, with a loss of its own.
        return True

    @torch.enable_grad()
    def _compile_kernel(self) -> PolicyKernel:
        """Raises CompileError."""
        self.policy.set_training_mode(False)
        features = ObservationLayout(self.observation_space).size
        if self.policy.device.type != "cpu":
            raise CompileError(f'The model is on {self.policy.device}. The kernel needs device="cpu".')
        has_convolution = any(isinstance(module, torch.nn.modules.conv._ConvNd) for module in self.policy.modules())
        if has_convolution and features > _MAX_CONVOLVED_SIZE:
            raise CompileError(f"The kernel gains little on images of over {_MAX_CONVOLVED_SIZE:,} numbers.")
        if self._compilations == _MAX_COMPILATIONS:
            raise CompileError(f"The policy or its batch size has changed {_MAX_COMPILATIONS} times since it was made.")
        self._compilations += 1
        if self.verbose:
            print("Compiling the policy into a kernel")
        trained = {optimiser: self._trained_parameters(optimiser) for optimiser in self._optimisers()}
        networks = arrange_networks(self, *self._network_parts(), trained)
        common = {
            "seed": 0,
            "features": features,
            **_action_fields(self.action_space),
            "envs": self.n_envs,
            "learning_rate": Schedule.constant(_CHECKED_LEARNING_RATE),
            "plugin": agent_factory(self.agent_class, networks),
            "external_loop": True,
            "actor_layers": (),
        }
        kernel = PolicyKernel(self._agent_config(common), networks, self._optimisers())
        kernel.agent.set_setting("learning_rate", 1)  # Each optimiser's own rate then multiplies this.
        return kernel


for _name in _NETWORK_ATTRIBUTES:
    setattr(KernelAlgorithm, _name, NoticedAttribute(_name, KernelAlgorithm._note_shared_networks))


def noting_device(constructor: Constructor) -> Constructor:
    """Wraps a constructor of Stable-Baselines3's, which forgets whether it was asked for the device `auto`."""

    @wraps(constructor)
    def construct(model: KernelAlgorithm, /, *args: Any, **kwargs: Any) -> None:
        arguments = inspect.signature(constructor).bind_partial(model, *args, **kwargs).arguments
        model._may_choose_device = arguments.get("device", "auto") == "auto"
        constructor(model, *args, **kwargs)

    return cast(Constructor, construct)


def _action_fields(space: spaces.Space[Any]) -> dict[str, Any]:
    if isinstance(space, spaces.Discrete):
        return {"choices": (int(space.n),)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"choices": tuple(space.nvec.tolist())}
    if isinstance(space, spaces.MultiBinary):
        return {"choices": (2,) * get_action_dim(space)}
    return {"dimensions": get_action_dim(space)}

"""Converts between the state dict of a Stable-Baselines3 policy and Triga's arrays, which docs/formats.md lists."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from triga.core.errors import BadInput, shorten
from triga.interop.sb3 import algorithms, batch_renorm, images, recurrent
from triga.interop.sb3.algorithms import CROSSQ, DQN, ON_POLICY, SOFT_ACTOR_CRITICS, Sb3Algorithm
from triga.kernels.algorithms.ppo_lstm.settings import CRITIC_PROJECTION
from triga.kernels.config import FEATURES, AgentConfig
from triga.kernels.encoders import CombinedShape, branches
from triga.kernels.interfaces import StateDict
from triga.kernels.networks import ONLINE, TARGET, CnnShape, MlpShape, RnnShape, under_prefix, with_prefix

_PARAMETERS = ("weight", "bias")


class _Mlp(NamedTuple):
    """Where Stable-Baselines3 keeps the layers of one of Triga's networks."""

    sequential: str  # An activation follows each of its hidden linear layers.
    head: str | None = None  # the last layer, if that is not in the sequential
    target: str | None = None  # the sequential of the target network
    has_renorm: bool = False  # Batch renormalisation then comes before each linear layer, and before the head.

    def linear(self, index: int) -> str:
        return f"{self.sequential}.{3 * index + 1 if self.has_renorm else 2 * index}"

    def renorms(self, count: int) -> list[str]:
        """An actor without hidden layers has none."""
        has_any = self.has_renorm and (count > 1 or not self.head)
        return [f"{self.sequential}.{3 * index}" for index in range(count if has_any else 0)]

    def layers(self, count: int) -> list[str]:
        names = [self.linear(index) for index in range(count)]
        return [*names[:-1], self.head] if self.head else names


def _locate(algorithm: Sb3Algorithm, network: str, uses_sde: bool, has_renorm: bool) -> _Mlp:
    if algorithm in ON_POLICY:
        if network == "actor":
            return _Mlp("mlp_extractor.policy_net", "action_net")
        return _Mlp("mlp_extractor.value_net", "value_net")
    if network != "actor":
        module = network.replace("critic", "qf")
        target = None if algorithm is CROSSQ else f"critic_target.{module}"
        return _Mlp(f"critic.{module}", target=target, has_renorm=has_renorm)
    if algorithm in SOFT_ACTOR_CRITICS:
        return _Mlp("actor.latent_pi", "actor.mu.0" if uses_sde else "actor.mu", has_renorm=has_renorm)
    if algorithm is DQN:
        return _Mlp("q_net.q_net", target="q_net_target.q_net")
    return _Mlp("actor.mu", target="actor_target.mu")


def _has_bernoulli_head(algorithm: Sb3Algorithm, action_kind: str) -> bool:
    """Such a head has one logit for each flag. Triga's has two, as MaskablePPO's does."""
    return action_kind == "MultiBinary" and not algorithm.is_maskable


class StateDictReader:
    """Takes Triga's arrays out of a policy's state dict, and refuses one that holds anything more."""

    def __init__(self, state: dict[Any, Any], algorithm: Sb3Algorithm, uses_sde: bool) -> None:
        self._state, self._algorithm, self._uses_sde = state, algorithm, uses_sde
        self.has_renorm = algorithm is CROSSQ and batch_renorm.is_in(state)
        self._unread = dict.fromkeys(state)
        self.arrays: StateDict = {}  # by Triga's names, without the prefix `online`

    def read_network(self, network: str) -> list[int]:
        """Returns the widths of its hidden layers."""
        mlp = _locate(self._algorithm, network, self._uses_sde, self.has_renorm)
        # Before version 1.8 the first layers could be shared. Each network gets a copy of them.
        layers = [*self._layers_in(_Mlp("mlp_extractor.shared_net")), *self._layers_in(mlp)]
        if mlp.head:
            layers.append(mlp.head)
        for (index, layer), parameter in itertools.product(enumerate(layers), _PARAMETERS):
            self.arrays[f"{network}.{index}.{parameter}"] = self._take(f"{layer}.{parameter}")
        for index, module in enumerate(mlp.renorms(len(layers))):
            self._unread.pop(f"{module}.steps", None)
            arrays = batch_renorm.read_layer(module, self._take, self._state.get(f"{module}.steps"))
            self.arrays |= with_prefix(f"{network}.{index}.renorm", arrays)
        return [len(self.arrays[f"{network}.{index}.bias"]) for index in range(len(layers) - 1)]

    def read_lstms(self, arguments: dict[str, Any], notes: list[str]) -> dict[str, Any]:
        """Returns the settings that give their shapes."""
        arrays, settings = recurrent.read_lstms(self._state, self._take, arguments, notes)
        self.arrays |= arrays
        return settings

    def count_critics(self) -> int:
        first_layers = (_Mlp(f"critic.qf{n}", has_renorm=self.has_renorm).linear(0) for n in itertools.count())
        return next(number for number, layer in enumerate(first_layers) if f"{layer}.weight" not in self._state)

    def read_encoders(self, image_keys: list[str | None]) -> int:
        """Returns the number of an image's features."""
        for extractor, (copy, part) in images.extractors(self._algorithm).items():
            for theirs, ours in images.array_names(image_keys):
                if copy == ONLINE and f"{part}.{ours}" not in self.arrays:
                    self.arrays[f"{part}.{ours}"] = self._take(f"{extractor}.{theirs}")
        *_, (_, last_bias) = images.array_names(image_keys)
        return len(self.arrays[f"{FEATURES}.{last_bias}"])

    def read_distribution(self, config: AgentConfig, action_kind: str, uses_expln: bool) -> None:
        """Completes the actor's last layer, and reads the standard deviations."""
        head = f"actor.{len(config.networks['actor'].layers) - 1}"
        if self._algorithm in SOFT_ACTOR_CRITICS and not config.sde:
            for parameter in _PARAMETERS:
                both = self.arrays[f"{head}.{parameter}"], self._take(f"actor.log_std.{parameter}")
                self.arrays[f"{head}.{parameter}"] = np.concatenate(both)
        elif "log_std" in config.parts:
            log_std = self._take("actor.log_std" if self._algorithm in SOFT_ACTOR_CRITICS else "log_std")
            if config.sde:
                if uses_expln:  # The deviation is then 1 + log(1 + x) for a positive x.
                    log_std = np.where(log_std > 0, np.log1p(np.log1p(log_std.clip(0) + 1e-6)), log_std)
                # Without full_std, all actions share one column.
                log_std = np.broadcast_to(log_std, (len(log_std), config.dimensions)).T.copy()
            self.arrays["log_std"] = log_std
        if _has_bernoulli_head(self._algorithm, action_kind):
            for name in (f"{head}.{parameter}" for parameter in _PARAMETERS):
                logits = self.arrays[name]
                self.arrays[name] = np.stack([np.zeros_like(logits), logits], 1).reshape(-1, *logits.shape[1:])

    def finish(self, config: AgentConfig) -> StateDict:
        """Returns the arrays, once each has the shape that the config gives it."""
        copies = (
            "q_net_target.",
            "critic_target.",
            "actor_target.",
            "pi_features_extractor.",
            "vf_features_extractor.",
        )
        for name in self._unread:
            if not str(name).startswith(copies):
                raise algorithms.no_equivalent("policy.pth", f"the array {shorten(name)}")
        for name, shape in _shapes(config).items():
            found = self.arrays[name].shape if name in self.arrays else "absent"
            if found != shape:
                message = f"The weights do not fit the model's spaces: {name} must have shape {shape}, and is {found}."
                raise BadInput.at("policy.pth", message)
        return with_prefix(ONLINE, self.arrays)

    def _layers_in(self, mlp: _Mlp) -> list[str]:
        names = map(mlp.linear, itertools.count())
        return list(itertools.takewhile(lambda name: f"{name}.weight" in self._state, names))

    def _take(self, name: str) -> Any:
        self._unread.pop(name, None)
        return finite_array(self._state.get(name), "policy.pth", name)


def finite_array(value: Any, field: str, name: str) -> Any:
    if not (isinstance(value, np.ndarray) and value.dtype.kind == "f"):
        raise BadInput.at(field, f"It has no array of floats named {name}.")
    with np.errstate(over="ignore"):
        array = value.astype(np.float32)
    if not np.isfinite(array).all():
        raise BadInput.at(field, f"{name} holds NaN or infinity.")
    return array


def _shapes(config: AgentConfig) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for name, part in config.parts.items():
        weights: list[tuple[int, ...]] = []
        if isinstance(part, MlpShape):
            weights = [(outputs, inputs) for inputs, outputs in part.layers]
            shapes |= batch_renorm.array_shapes(name, part)
        elif isinstance(part, CnnShape | CombinedShape):
            for branch in branches(part):
                for index, shape in enumerate(branch.cnn.weight_shapes):
                    layer = f"{name}.{branch.prefix}{index}"
                    shapes |= {f"{layer}.weight": shape, f"{layer}.bias": shape[:1]}
        elif isinstance(part, RnnShape):
            shapes |= {f"{name}.{array}": shape for array, shape in part.parameter_shapes.items()}
        else:
            shapes[name] = np.shape(part)
        for index, shape in enumerate(weights):
            shapes |= {f"{name}.{index}.weight": shape, f"{name}.{index}.bias": shape[:1]}
    return shapes


def write_state_dict(
    arrays: StateDict, config: AgentConfig, algorithm: Sb3Algorithm, action_kind: str, image_keys: list[str | None]
) -> StateDict:
    """A network whose target is not among the arrays is its own target."""
    online = under_prefix(ONLINE, arrays)
    target = online | under_prefix(TARGET, arrays)
    state = recurrent.write_lstms(online)
    for network, shape in config.networks.items():
        if network == CRITIC_PROJECTION:
            continue
        mlp, count = _locate(algorithm, network, bool(config.sde), bool(shape.batch_renorm)), len(shape.layers)
        state |= _renamed(online, network, mlp.layers(count))
        for index, module in enumerate(mlp.renorms(count)):
            state |= batch_renorm.write_layer(module, under_prefix(f"{network}.{index}.renorm", online))
        if mlp.target:
            state |= _renamed(target, network, _Mlp(mlp.target).layers(count))
    for extractor, (copy, part) in images.extractors(algorithm).items():
        for theirs, ours in images.array_names(image_keys):
            state[f"{extractor}.{theirs}"] = (online if copy == ONLINE else target)[f"{part}.{ours}"]
    for parameter in _PARAMETERS:
        if algorithm in SOFT_ACTOR_CRITICS and not config.sde:
            means, log_std = np.split(state[f"actor.mu.{parameter}"], 2)
            state |= {f"actor.mu.{parameter}": means, f"actor.log_std.{parameter}": log_std}
        elif _has_bernoulli_head(algorithm, action_kind):
            logits = state[f"action_net.{parameter}"]
            state[f"action_net.{parameter}"] = logits[1::2] - logits[::2]
    if "log_std" in online:
        state["actor.log_std" if algorithm in SOFT_ACTOR_CRITICS else "log_std"] = online["log_std"].T
    return {name: np.asarray(array, order="C") for name, array in state.items()}


def _renamed(arrays: StateDict, network: str, layers: list[str]) -> StateDict:
    pairs = itertools.product(enumerate(layers), _PARAMETERS)
    return {f"{layer}.{parameter}": arrays[f"{network}.{index}.{parameter}"] for (index, layer), parameter in pairs}

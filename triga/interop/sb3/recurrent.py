"""What a model of sb3-contrib's RecurrentPPO has beyond one of PPO: its LSTMs, and their settings."""

import itertools
from collections.abc import Callable, Container
from typing import Any

import numpy as np

from triga.core.errors import shorten
from triga.core.spec import Spec
from triga.interop.sb3.algorithms import no_equivalent
from triga.interop.sb3.spaces import SpaceDocument, leaves
from triga.kernels.algorithms.ppo_lstm.settings import CRITIC_PROJECTION
from triga.kernels.config import ACTOR_RNN, CRITIC_RNN, AgentConfig
from triga.kernels.interfaces import StateDict
from triga.kernels.networks import under_prefix, with_prefix

NETWORK_SETTINGS = ("lstm_hidden_size", "n_lstm_layers", "enable_critic_lstm", "shared_lstm")
# These weights take the features, in place of the first layers of the actor and the critic.
FIRST_WEIGHTS = (f"{ACTOR_RNN}.weight_ih_l0", f"{CRITIC_RNN}.weight_ih_l0", f"{CRITIC_PROJECTION}.0.weight")
_LSTMS = {ACTOR_RNN: "lstm_actor", CRITIC_RNN: "lstm_critic"}
_PROJECTION = f"{CRITIC_PROJECTION}.0", "critic"  # its name in Triga, and in sb3-contrib
_LSTM_DEFAULTS = {"batch_first": False, "bidirectional": False, "proj_size": 0}


def read_lstms(
    names: Container[str], take: Callable[[str], Any], arguments: dict[str, Any], notes: list[str]
) -> tuple[StateDict, dict[str, Any]]:
    """Returns the arrays, and the settings that their shapes show. `take` reads one of the state dict's `names`."""
    options = arguments.get("lstm_kwargs") or {}
    for name, default in _LSTM_DEFAULTS.items():
        if options.get(name, default) != default:
            raise no_equivalent("policy_kwargs.lstm_kwargs", f"{name}={shorten(options[name])}")
    has_biases = options.get("bias", True)
    if not has_biases:
        notes.append("The model's LSTMs have no biases. Triga's are zero, and would be trained. No action changes.")

    layers = next(layer for layer in itertools.count(1) if f"lstm_actor.weight_hh_l{layer}" not in names)
    has_own, has_projection = "lstm_critic.weight_hh_l0" in names, f"{_PROJECTION[1]}.weight" in names
    arrays: StateDict = {}
    for network in (ACTOR_RNN, CRITIC_RNN) if has_own else (ACTOR_RNN,):
        for layer, source in itertools.product(range(layers), ("ih", "hh")):
            suffix = f"{source}_l{layer}"
            weight = take(f"{_LSTMS[network]}.weight_{suffix}")
            bias = take(f"{_LSTMS[network]}.bias_{suffix}") if has_biases else np.zeros(len(weight), np.float32)
            arrays |= {f"{network}.weight_{suffix}": weight, f"{network}.bias_{suffix}": bias}
    if has_projection and not has_own:
        arrays |= {f"{_PROJECTION[0]}.{name}": take(f"{_PROJECTION[1]}.{name}") for name in ("weight", "bias")}
    width = arrays[f"{ACTOR_RNN}.weight_hh_l0"].shape[1]
    values = width, layers, has_own, not (has_own or has_projection)
    return arrays, dict(zip(NETWORK_SETTINGS, values, strict=True))


def read_training_settings(arguments: dict[str, Any]) -> dict[str, Any]:
    """Returns the hyperparameters in `policy_kwargs` that change no action."""
    dropout = (arguments.get("lstm_kwargs") or {}).get("dropout")
    return {"lstm_kwargs": {"dropout": dropout}} if dropout else {}


def explain_obstacle(config: AgentConfig, observations: SpaceDocument) -> str:
    """Returns why this recurrent policy has no equivalent, or an empty string."""
    if config.rnns[ACTOR_RNN].cell != "lstm":
        return (
            f"sb3-contrib's RecurrentPPO has only LSTMs, and this policy has rnn_type: {config.rnns[ACTOR_RNN].cell}."
        )
    if config.masked:
        return "sb3-contrib's RecurrentPPO has no action masks."
    # Its LSTM's input size is then a NumPy integer, which torch refuses.
    if any(leaf.space["kind"] == "MultiDiscrete" for leaf in leaves(observations)):
        return "sb3-contrib's RecurrentPPO cannot build its LSTM for a MultiDiscrete of observations."
    return ""


def write_lstms(online: StateDict) -> StateDict:
    """Renames the arrays of the LSTMs, or of the linear layer that the critic has in place of one."""
    state: StateDict = {}
    for ours, theirs in (*_LSTMS.items(), _PROJECTION):
        state |= with_prefix(theirs, under_prefix(ours, online))
    return state


def write_arguments(spec: Spec) -> dict[str, Any]:
    return spec.settings.model_dump(include={*NETWORK_SETTINGS, "lstm_kwargs"})

"""PPO's agent around one of sb3-contrib's recurrent policies, which the compiler traces.

A policy takes its LSTMs through a batch in one method, `_process_sequence`. The agent's copy of the policy gets
Triga's recurrent layers in the place of that method, with the LSTMs' own weights. The rest of its code is traced.
"""

from dataclasses import dataclass
from typing import Any

import torch
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from torch import Tensor, nn

from triga.kernels.algorithms.ppo.settings import PpoConfig
from triga.kernels.compiler.errors import CompileError
from triga.kernels.compiler.tracing.instances import Unavailable
from triga.kernels.interfaces import Floats, SequenceMinibatch
from triga.kernels.pytorch.on_policy import ActionEvaluation
from triga.kernels.pytorch.recurrent import layer_weights, run_layers, step_layers
from triga.kernels.replay.recurrent_agent import RecurrentRolloutAgent
from triga.sb3.agents import PpoPolicyAgent
from triga.sb3.changes import is_from_stable_baselines3
from triga.sb3.networks import Networks

_LSTM_OPTIONS = {"bias": True, "batch_first": False, "bidirectional": False, "proj_size": 0}
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


@dataclass(frozen=True, kw_only=True)
class RecurrentPolicyConfig(PpoConfig):
    lstm_state_size: int  # of the actor's LSTM, and of the critic's if it has one

    @property
    def state_size(self) -> int:
        return self.lstm_state_size


class _LstmStates(Unavailable):
    """What a policy passes on to `_process_sequence`. Other code may not read it, since no sequence is padded."""

    def __init__(self, rows: Tensor, starts: Tensor | None = None) -> None:
        """Without `starts`, each sample advances by one step from its own row."""
        super().__init__("lstm_states")
        self.rows, self.starts = rows, starts


class RecurrentPolicyAgent(RecurrentRolloutAgent, PpoPolicyAgent):
    """The model that calls this agent sets the LSTM's states to zero at the start of each episode."""

    def __init__(self, config: RecurrentPolicyConfig, device: str, networks: Networks) -> None:
        PpoPolicyAgent.__init__(self, config, device, networks)
        RecurrentRolloutAgent.__init__(self, config)
        self.sb3_policy._process_sequence = _process_sequence

    def judge_batch(self, batch: SequenceMinibatch) -> ActionEvaluation:  # type: ignore[override]
        states = self._split_states(batch.states, batch.starts)
        return self.judge(batch.observations, batch.actions, states, Unavailable("episode_starts"))

    def predict_values(self, observations: Tensor, states: Tensor) -> Tensor:  # type: ignore[override]
        critic_states = _LstmStates(states.chunk(len(lstms_of(self.sb3_policy)), 1)[-1])
        return super().predict_values(observations, critic_states, Unavailable("episode_starts"))

    @torch.no_grad()
    def sample_with_states(self, observations: Floats, states: Floats, step: int) -> tuple[Floats, Floats]:
        lstm_states = self._split_states(self.tensor(states))
        results, (next_states,) = self._call_policy(observations, lstm_states, Unavailable("episode_starts"))
        own_states = next_states[: len(lstms_of(self.sb3_policy))]
        parts = [part for hidden, cell in own_states for layer in zip(hidden, cell, strict=True) for part in layer]
        return results, torch.cat(parts, 1).numpy()

    def _split_states(self, states: Tensor, starts: Tensor | None = None) -> RNNStates:
        each: list[Any] = [_LstmStates(rows, starts) for rows in states.chunk(len(lstms_of(self.sb3_policy)), 1)]
        if len(each) == 1:
            each.append(Unavailable("lstm_states.vf"))
        return RNNStates(*each)


def lstms_of(policy: Any) -> list[nn.LSTM]:
    """Returns the actor's LSTM, and then the critic's if it has its own."""
    return [lstm for lstm in (policy.lstm_actor, policy.lstm_critic) if lstm is not None]


def require_plain_lstms(policy: Any) -> None:
    """Raises CompileError if Triga's recurrent layers would not compute what the policy's own do."""
    if not is_from_stable_baselines3(policy._process_sequence):
        raise CompileError("The policy's _process_sequence is not sb3-contrib's own, and the kernel would skip it.")
    for name, module in policy.named_modules():
        if not (isinstance(module, nn.RNNBase) or module in lstms_of(policy)):
            continue
        if type(module) is not nn.LSTM:
            raise CompileError(f"{name} is of the class {type(module).__name__}, and the kernel needs torch.nn.LSTM.")
        if "forward" in vars(module) or any(getattr(module, hooks) for hooks in _HOOKS):
            raise CompileError(f"{name} has a hook or a replaced forward method, which the kernel would skip.")
        for option, value in _LSTM_OPTIONS.items():
            if getattr(module, option) != value:
                raise CompileError(f"{name} has {option}={getattr(module, option)}, and the kernel needs {value}.")
        if module.dropout >= 1:
            raise CompileError(f"{name} has dropout=1, and the kernel needs a rate below 1.")


def _process_sequence(features: Tensor, states: _LstmStates, episode_starts: Any, lstm: nn.LSTM) -> tuple[Tensor, Any]:
    layers = layer_weights(lstm, lstm.num_layers)
    if states.starts is not None:
        dropout = lstm.dropout if lstm.training and lstm.dropout else None
        outputs = run_layers("lstm", layers, features, states.rows, states.starts, dropout)
        return outputs, Unavailable("The state after a sequence")
    outputs, parts = step_layers("lstm", layers, features, states.rows)
    return outputs, (torch.stack(parts[::2]), torch.stack(parts[1::2]))

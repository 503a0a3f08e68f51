"""Makes a model's weights and optimiser state the same memory as a kernel's.

So `model.policy` always holds the current weights, and whatever a callback writes to them is what the kernel trains.
"""

import struct
from collections.abc import Iterable
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from triga.kernels import networks as state_keys
from triga.kernels.compiler.errors import CompileError
from triga.kernels.compiler.tracing.methods import state_tensors
from triga.kernels.opencl.external_loop import ExternalLoopAgent
from triga.kernels.pytorch.optimisers import moment_keys
from triga.sb3.changes import DictionaryWatch
from triga.sb3.networks import Networks, describe_optimiser

_STEP = struct.Struct("f")


class SharedOptimiser:
    """One phase's torch optimiser, whose moments and count of steps are the kernel's."""

    def __init__(self, kernel: ExternalLoopAgent, phase: int, optimiser: Any, parameters: dict[str, Any]) -> None:
        self._kernel, self._phase, self._optimiser, self._parameters = kernel, phase, optimiser, parameters
        kernel.set_optimiser(phase, describe_optimiser(optimiser))
        (self.group,) = optimiser.param_groups
        counts = {_count_steps(optimiser.state.get(parameter, {})) for parameter in parameters.values()}
        if len(counts) > 1:
            raise CompileError("The optimiser has taken more steps on some parameters than on others.")
        self._clear_kernel_moments()
        self._tensor_steps = kernel.share_steps(phase, counts.pop(), len(parameters))
        self.has_state = False
        self.share_state(is_new=False)

    def is_shared(self) -> bool:
        """Tells whether the optimiser still has the state and the arguments that the kernel was given."""
        self._watch.accept(0, "lr")
        expected_steps = _STEP.pack(self._kernel.steps.item(self._phase)) * len(self._parameters)
        has_same_steps = self._tensor_steps.tobytes() == expected_steps
        return has_same_steps and len(self._optimiser.param_groups) == 1 and not self._watch.has_changed()

    def share_state(self, is_new: bool) -> None:
        """Like torch, this gives an optimiser no state before its first step."""
        optimiser = self._optimiser
        self.has_state = bool(self._kernel.steps[self._phase])
        for index, (name, parameter) in enumerate(self._parameters.items() if self.has_state else ()):
            state = optimiser.state[parameter]
            for moment, key in moment_keys(optimiser).items():
                place = self._kernel.view(f"{moment}.{name}")
                if not is_new and state.get(key) is not None:
                    place[...] = state[key].numpy(force=True).reshape(place.shape)
                state[key] = torch.from_numpy(place).view(parameter.shape)
            state["step"] = torch.from_numpy(self._tensor_steps[index : index + 1].reshape(()))
        hooks = (optimiser._optimizer_step_pre_hooks, optimiser._optimizer_step_post_hooks)
        self._watch = DictionaryWatch([self.group, vars(optimiser), *hooks, optimiser.state, *optimiser.state.values()])

    def _clear_kernel_moments(self) -> None:
        """First copies the optimiser's moments, which may be the kernel's memory or belong to a loaded state dict."""
        for name, parameter in self._parameters.items():
            state = self._optimiser.state.get(parameter, {})
            state.update({key: value.clone() for key, value in state.items() if isinstance(value, Tensor)})
            for moment in (state_keys.FIRST_MOMENT, state_keys.SECOND_MOMENT):
                self._kernel.view(f"{moment}.{name}").fill(0)


class SharedState:
    def __init__(self, kernel: ExternalLoopAgent, networks: Networks, optimisers: Iterable[Any]) -> None:
        """Raises CompileError if the kernel cannot go on from the optimisers' state."""
        self.optimisers = [
            SharedOptimiser(kernel, phase, optimiser, parameters)
            for phase, (optimiser, parameters) in enumerate(zip(optimisers, networks.phases, strict=True))
        ]
        self._buffers: list[tuple[NDArray[Any], NDArray[Any]]] = []  # each one's own memory, and the kernel's
        parameters = {*networks.online.parameters(), *networks.target.parameters()}
        keys = {tensor: key for key, tensor in state_tensors(networks)}
        # A parameter may be in another's place, if the user has swapped their memory.
        values = {tensor: tensor.numpy(force=True).copy() for tensor in keys}
        for tensor, key in keys.items():
            place = kernel.contiguous_view(key) if tensor in parameters else kernel.view(key)
            place[...] = values[tensor].reshape(place.shape)
            if tensor in parameters:
                tensor.data = torch.from_numpy(place.reshape(tensor.shape))
            else:  # A model keeps lists of its batch norms' statistics, so a buffer cannot move, and is copied.
                tensor.data = tensor.data.contiguous()
                self._buffers.append((tensor.detach().numpy().reshape(place.shape), place))
        self.has_buffers, self._rate_multipliers = bool(self._buffers), kernel.rate_multipliers
        self._tensors = list(keys)
        self._addresses = self._find_addresses()

    def is_shared(self) -> bool:
        """This is false once a tensor has been given other memory, or an optimiser has been loaded or changed."""
        return self._find_addresses() == self._addresses and all(map(SharedOptimiser.is_shared, self.optimisers))

    def needs_no_copies(self) -> bool:
        """Tells whether `after_updates` has nothing to do, and `before_updates` only sets the learning rates."""
        return not self.has_buffers and all(optimiser.has_state for optimiser in self.optimisers)

    def before_acting(self) -> None:
        for own, place in self._buffers:
            place[...] = own

    def after_acting(self) -> None:
        for own, place in self._buffers:
            own[...] = place

    def before_updates(self) -> None:
        self.before_acting()
        for phase, optimiser in enumerate(self.optimisers):
            self._rate_multipliers[phase] = optimiser.group["lr"]

    def after_updates(self) -> None:
        self.after_acting()
        for optimiser in self.optimisers:
            if not optimiser.has_state:
                optimiser.share_state(is_new=True)

    def _find_addresses(self) -> list[int]:
        return list(map(Tensor.data_ptr, self._tensors))


def _count_steps(state: dict[str, Any]) -> int:
    """torch's SGD keeps no count. Its momentum shows whether it has stepped, which is all that matters to it."""
    return int(state.get("step", state.get("momentum_buffer") is not None))

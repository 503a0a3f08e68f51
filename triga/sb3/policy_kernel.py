"""The compiled kernel of one model's policy."""

import os
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from triga.kernels.compiler.errors import CompileError
from triga.kernels.config import AgentConfig
from triga.kernels.interfaces import Floats
from triga.kernels.opencl.external_loop import ExternalLoopAgent
from triga.sb3.changes import PolicyWatch, is_from_stable_baselines3
from triga.sb3.networks import Networks
from triga.sb3.observations import ObservationLayout
from triga.sb3.probing import probe
from triga.sb3.shared_state import SharedState
from triga.workers.backends import opencl_kernels
from triga.workers.backends.opencl import OpenClBackend
from triga.workers.daemon.devices.discovery import find_devices

_CHECKS_BETWEEN_DEEP_CHECKS = 500


class PolicyKernel:
    def __init__(self, config: AgentConfig, networks: Networks, optimisers: Sequence[Any]) -> None:
        """Compiles the kernel and checks it against torch. Raises CompileError."""
        self.config, self.policy = config, networks.policy
        self.observation_layout = ObservationLayout(self.policy.observation_space)
        self.agent = _create_agent(config)
        self._networks, self.optimisers = networks, list(optimisers)
        self.action_bounds = _find_action_bounds(self.policy, config.envs)
        self._unreached = probe(config, networks)
        self._process_id = os.getpid()
        self._watch = PolicyWatch(self.policy)
        self._checks = 0
        self._share_state()

    def reseed(self) -> None:
        """Takes a seed from torch's generator, so that the model's `seed` decides the kernel's random numbers."""
        self.agent.set_seed(int(torch.randint(2**62, ())))
        self._draws = 0

    def is_up_to_date(self, checks_deeply: bool = False) -> bool:
        """Tells whether the kernel still computes what the policy does. Raises CompileError.

        If only the weights or the optimisers' state were replaced, it takes them over.
        """
        self._checks += 1
        checks_deeply = checks_deeply or self._checks % _CHECKS_BETWEEN_DEEP_CHECKS == 0
        if self._process_id != os.getpid() and self.agent.threads > 1:
            return False
        if self._watch.has_changed() or (checks_deeply and self._watch.has_changed_deeply()):
            return False
        if not self.state.is_shared():
            self._share_state()
        return True

    def reset_noise(self) -> None:
        self._draws += 1

    def act(self, observations: Any) -> Floats:
        """Returns a row for each environment, in an array that is valid until the next call.

        With gSDE, the random numbers stay the same until `reset_noise`.
        """
        self._draws += not self._networks.uses_sde
        self.observation_layout.write(observations, self.agent.observations)
        if not self.state.has_buffers:
            return self.agent.select_actions(self._draws)
        self.state.before_acting()
        results = self.agent.select_actions(self._draws)
        self.state.after_acting()
        return results

    def predict_values(self, observations: Any, count: int) -> Floats:
        self.state.before_acting()
        self.observation_layout.write(observations, self.agent.observations[:count])
        return self.agent.predict_values(count)

    def _share_state(self) -> None:
        for optimiser, names in zip(self.optimisers, self._unreached, strict=True):
            if names and optimiser.param_groups[0].get("weight_decay"):
                advice = "Freeze it with requires_grad_(False) to use the kernel."
                raise CompileError(f"{names[0]} gets no gradient, and the kernel would still decay it. {advice}")
        self.state = SharedState(self.agent, self._networks, self.optimisers)
        self.reseed()


def _find_action_bounds(policy: Any, envs: int) -> tuple[Floats, Floats, Floats] | None:
    """Returns what stands for a squashing policy's `unscale_action`: the low bounds, half of the ranges, and ones.

    Each has a row for each environment, since NumPy is quickest with arrays of one shape.
    """
    if not (policy.squash_output and is_from_stable_baselines3(policy.unscale_action)):
        return None
    low, high = (np.stack([bound] * envs) for bound in (policy.action_space.low, policy.action_space.high))
    return low, (high - low) / 2, np.ones(low.shape, np.float32)


def _create_agent(config: AgentConfig) -> ExternalLoopAgent:
    backend, address = OpenClBackend(), _find_opencl_address()
    if not opencl_kernels.create_runtime(address).shares_memory:
        raise CompileError("The OpenCL driver cannot share its memory with torch.")
    if reason := backend.refusal_reason(config, address):
        raise CompileError(reason)
    is_fork = os.getpid() != _first_process_id()  # A fork does not have the driver's threads.
    threads = backend.thread_count(config, address, 1 if is_fork else torch.get_num_threads(), updates_per_call=1)
    agent = backend.create_agent(config, address, threads)
    assert isinstance(agent, ExternalLoopAgent)
    return agent


_first_process_id = cache(os.getpid)


@cache
def _find_opencl_address() -> str:
    cpu, *_ = find_devices(threads=torch.get_num_threads(), with_gpus=False)
    if "opencl" not in cpu.addresses:
        raise CompileError(" ".join(cpu.problems.values()))
    return cpu.addresses["opencl"]

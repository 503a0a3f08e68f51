"""The base class of torch agents that learn from a replay."""

from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from triga.kernels.config import OffPolicyConfig
from triga.kernels.interfaces import Batch, Floats
from triga.kernels.normaliser import inverse_std
from triga.kernels.pytorch import storage
from triga.kernels.pytorch.agent import TorchAgent
from triga.kernels.pytorch.graphs import GraphInputs, GraphRecorder
from triga.kernels.replay.agents import ReplayBufferAgent
from triga.kernels.replay.storage import ArrayStorage

C = TypeVar("C", bound=OffPolicyConfig)


class OffPolicyAgent(TorchAgent[C], ReplayBufferAgent[C]):
    """For prioritized replay, `loss` weighs its samples by `batch.weights` and leaves their TD errors in `errors`."""

    _mirror: storage.DeviceMirror | None = None

    def __init__(self, config: C, device: str) -> None:
        ReplayBufferAgent.__init__(self, config)
        TorchAgent.__init__(self, config, device)

    def accelerate(self, recorder: GraphRecorder | None) -> None:
        super().accelerate(recorder)
        host = self.replay.storage
        if self.config.external_batches:
            return
        if self._runner and isinstance(host, ArrayStorage) and storage.fits(host.transitions.nbytes, self.device):
            self._mirror = storage.DeviceMirror(host.transitions, self.replay.ring, self._runner.uploader)
            self.remarks.append("Batches are gathered from a copy of the replay on the device.")
        else:
            reason = "it holds images" if self.config.cnn else "it needs over half of the device's free memory"
            self.remarks.append(f"The replay stays in host memory, because {reason}. Each batch is sent.")

    def choose(self, observations: Floats, step: int) -> Floats:
        return self.greedy(observations)

    def td_errors(self, count: int) -> Floats:
        return np.zeros(count, np.float32) if self.errors is None else self.errors.detach().cpu().numpy().copy()

    @torch.no_grad()
    def update_target(self) -> None:
        target, online = self._target_and_online_parameters
        if target:
            torch._foreach_lerp_(target, online, self.config.tau)
        for name, buffer in self.target.named_buffers():
            buffer.copy_(self.online.get_buffer(name))

    @cached_property
    def _target_and_online_parameters(self) -> tuple[list[Tensor], list[Tensor]]:
        targets = dict(self.target.named_parameters())
        return list(targets.values()), [self.online.get_parameter(name) for name in targets]

    def _sample_and_update(self, progress: float) -> None:
        if not self._mirror:
            super()._sample_and_update(progress)
            return
        self._mirror.synchronise()
        arrays = self.replay.sample_slots(self.updates, progress)._asdict()
        if self.config.normalisation.observations:
            moments = self.normaliser.observation_moments
            arrays |= {"shift": moments[1].astype(np.float32), "scale": inverse_std(moments)}
        self._update_on_device(arrays, self._gather_batch, progress)

    def _gather_batch(self, inputs: GraphInputs) -> Batch:
        """Builds a batch on the device, from the slots of the first and last transition of each n-step return."""
        assert self._mirror
        config = self.config
        first, last = self._mirror.gather(inputs["first"]), self._mirror.gather(inputs["last"])
        before, after = first["observations"], last["next_observations"]
        if limit := config.normalisation.observations:
            for observations in (before, after):
                observations[:, : config.features].sub_(inputs["shift"]).mul_(inputs["scale"]).clamp_(-limit, limit)
        return Batch(before, first["actions"], after, inputs["rewards"], inputs["discounts"], inputs["weights"])

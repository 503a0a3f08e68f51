"""A torch learner with a replay."""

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
from triga.kernels.replay.layout import columns

C = TypeVar("C", bound=OffPolicyConfig)


class OffPolicyAgent(TorchAgent[C], ReplayBufferAgent[C]):
    """For prioritized replay, `loss` weighs its samples by `batch.weights` and leaves their TD errors in `errors`."""

    _mirror: storage.DeviceMirror | None = None

    def __init__(self, config: C, device: str) -> None:
        ReplayBufferAgent.__init__(self, config)
        TorchAgent.__init__(self, config, device)

    def accelerate(self, recorder: GraphRecorder | None) -> None:
        super().accelerate(recorder)
        rows = self.replay.rows
        if self.config.external_batches:
            return
        if self._routines and isinstance(rows, np.ndarray) and storage.fits(rows.nbytes, self.device):
            self._mirror = storage.DeviceMirror(rows, self.replay.ring, self._routines.uplink)
            self.remarks.append("Batches are gathered from a copy of the replay on the device.")
        else:
            why = "it holds pictures" if self.config.cnn else "it needs over half of the device's free memory"
            self.remarks.append(f"The replay stays in host memory, because {why}. Each batch is sent.")

    def choose(self, observations: Floats, step: int) -> Floats:
        return self.greedy(observations)

    def td_errors(self, count: int) -> Floats:
        return np.zeros(count, np.float32) if self.errors is None else self.errors.detach().cpu().numpy().copy()

    @torch.no_grad()
    def update_target(self) -> None:
        if (followed := self._followed)[0]:
            torch._foreach_lerp_(*followed, self.config.tau)
        for name, target in self.target.named_buffers():
            target.copy_(self.online.get_buffer(name))

    @cached_property
    def _followed(self) -> tuple[list[Tensor], list[Tensor]]:
        targets = dict(self.target.named_parameters())
        return list(targets.values()), [self.online.get_parameter(name) for name in targets]

    def _sample_and_update(self, progress: float) -> None:
        if not self._mirror:
            super()._sample_and_update(progress)
            return
        self._mirror.catch_up()
        arrays = self.replay.sample_slots(self.updates, progress)._asdict()
        if self.config.normalisation.observations:
            moments = self.normaliser.observation_moments
            arrays |= {"shift": moments[1].astype(np.float32), "scale": inverse_std(moments)}
        self._update_from(arrays, self._gather, progress)

    def _gather(self, given: GraphInputs) -> Batch:
        assert self._mirror
        config, rows = self.config, self._mirror.rows
        first, last = (columns(rows.index_select(0, given[it]), config.observation_size) for it in ("first", "last"))
        if limit := config.normalisation.observations:
            for observations in (first.observations, last.next_observations):
                observations[:, : config.features].sub_(given["shift"]).mul_(given["scale"]).clamp_(-limit, limit)
        ends = given["rewards"], given["discounts"], given["weights"]
        return Batch(first.observations, first.actions, last.next_observations, *ends)

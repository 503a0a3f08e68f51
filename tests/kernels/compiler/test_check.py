"""The check that compares each new kernel with torch."""

from dataclasses import replace

import pytest
import torch

from tests.kernels.compiler import agents
from tests.kernels.compiler.changing_agents import Small, SmallSettings
from triga.kernels.compiler.check import check_kernel
from triga.kernels.compiler.errors import CompileError
from triga.kernels.compiler.operations import pointwise
from triga.workers.backends.selection import BACKENDS

SMALL = agents.config_for(SmallSettings(agent_class=Small))


class DiffersLate(Small):
    def scale(self, batch, progress):
        return 1.05 if progress > 0.8 else 1.0


class DiffersAtTheThirdUpdate(Small):
    def scale(self, batch, progress):
        return 1.05 if self.updates == 2 else 1.0


class DiffersInStepped(Small):
    @torch.no_grad()
    def stepped(self, phase):
        self.online.q.bias.mul_(0.99)


class DiffersInChoose(Small):
    def choose(self, observations, step):
        return (self.greedy(observations) + 1) % 3


class NeedsPositiveObservations(Small):
    def actor_outputs(self, observations):
        return self.online.q(observations.log())


class DiffersOnPositiveObservations(NeedsPositiveObservations):
    def scale(self, batch, progress):
        return 1.05


class DividesByTheWholeBatch(Small):
    def scale(self, batch, progress):
        return len(batch.rewards) / self.config.batch_size + 1


def test_an_agent_that_needs_positive_observations_is_checked_on_those(cpu):
    config = agents.config_for(SmallSettings(agent_class=NeedsPositiveObservations))
    kernel = agents.kernel_on("avx512", config, cpu)
    check_kernel(kernel, config)
    with pytest.raises(CompileError, match="differs from torch"):
        check_kernel(kernel, agents.config_for(SmallSettings(agent_class=DiffersOnPositiveObservations)))


@pytest.mark.long
def test_a_kernel_for_parts_of_batches_is_checked_on_one(cpu):
    config = replace(agents.config_for(SmallSettings(agent_class=DividesByTheWholeBatch)), partial_batches=True)
    with pytest.raises(CompileError, match="differs from torch"):
        check_kernel(agents.kernel_on("avx512", config, cpu), config)


def test_a_right_kernel_passes(cpu):
    kernel = agents.kernel_on("avx512", SMALL, cpu)
    check_kernel(kernel, SMALL)
    assert kernel.updates > 1_000_000


@pytest.mark.parametrize(
    ("agent_class", "message"),
    [
        (DiffersLate, "the gradient of q.weight, .* at progress 0.9"),
        (DiffersAtTheThirdUpdate, "the gradient of q.weight, after 2 updates"),
        (DiffersInStepped, "online.q.bias"),
        (DiffersInChoose, "the action"),
    ],
)
def test_the_kernel_of_a_slightly_different_agent_is_refused(cpu, agent_class, message):
    with pytest.raises(CompileError, match=f"differs from torch in {message}"):
        check_kernel(agents.kernel_on("avx512", SMALL, cpu), agents.config_for(SmallSettings(agent_class=agent_class)))


def test_the_back_end_refuses_a_kernel_with_a_wrong_formula(cpu, monkeypatch):
    monkeypatch.setitem(pointwise.FORMULAS, "sub", "{0} - 1.02f * {1}")
    config = agents.config_for(SmallSettings(agent_class=Small, batch_size=8))  # No other test has compiled this.
    with pytest.raises(CompileError, match="differs from torch"):
        BACKENDS["opencl"].create_agent(config, cpu.addresses["opencl"])

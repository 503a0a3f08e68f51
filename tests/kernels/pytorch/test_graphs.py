"""The accelerator's way through an update, on the CPU. A tape of torch's operations stands in for a CUDA graph."""

from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.kernels import cases
from triga.kernels.pytorch import storage
from triga.kernels.pytorch.graphs import CapturedGraph
from triga.workers.backends.pytorch import create_torch_agent

# On a GPU, each would wait for the device or read the host's memory.
UNCAPTURABLE = {"_local_scalar_dense", "is_nonzero", "nonzero", "masked_select", "equal", "lift_fresh", "unique"}


class Tape(TorchDispatchMode):
    """As a graph does, it replays the very operations on the very tensors, with Python's numbers as they were."""

    def __init__(self):
        super().__init__()
        self.calls, self.before = [], {}

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        keywords = keywords or {}
        assert operation.overloadpacket.__name__ not in UNCAPTURABLE
        for tensor in tensors((arguments, keywords)):
            self.before.setdefault((held := tensor.untyped_storage()).data_ptr(), (held, held.clone()))
        self.calls.append((operation, arguments, keywords, result := operation(*arguments, **keywords)))
        return result

    def replay(self):
        with torch.no_grad():
            for operation, arguments, keywords, result in self.calls:
                if not operation.is_view:
                    for kept, fresh in zip(tensors(result), tensors(operation(*arguments, **keywords)), strict=True):
                        kept.data.copy_(fresh)


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class Taping:
    def __init__(self):
        self.tapes = []

    def warm_up(self, work):
        return work()

    def capture(self, work):
        with Tape() as tape:
            result = work()
        for held, values in tape.before.values():  # a capture does none of the work
            held.copy_(values)
        self.tapes.append(tape)
        return CapturedGraph(tape.replay, result)


@pytest.mark.parametrize("config", cases.GRAPH_CONFIGS, ids=lambda config: type(config).__name__)
def test_replayed_updates_are_the_plain_ones(config):
    taped, recorder = create_torch_agent(config, "cpu"), Taping()
    taped.accelerate(recorder)
    cases.check_against_eager_updates(taped, config, tolerance=1e-4)
    assert len(recorder.tapes) >= 2  # acting or updating, before and after the state is loaded


def test_a_replay_that_does_not_fit_the_device_stays_on_the_host_and_says_so(monkeypatch):
    monkeypatch.setattr(storage, "fits", lambda size, device: False)
    for config in (cases.random_case("sac", 1).config, cases.random_case("ppo", 1).config):
        (agent := create_torch_agent(config, "cpu")).accelerate(Taping())
        cases.check_against_eager_updates(agent, config, tolerance=1e-4)
        assert "free memory" in agent.remarks[-1]


def test_what_cannot_be_a_graph_is_not_one_and_says_why():
    config, recorder = replace(cases.random_case("ppo", 0).config, target_kl=1e-4), Taping()
    (agent := create_torch_agent(config, "cpu")).accelerate(recorder)
    cases.check_against_eager_updates(agent, config, tolerance=1e-4)
    assert (recorder.tapes, "because target_kl" in agent.remarks[0]) == ([], True)

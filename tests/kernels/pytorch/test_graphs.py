"""Runs an accelerator's update path on the CPU. A tape of torch's operations stands in for a CUDA graph."""

from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.kernels import cases
from triga.kernels.optimisers import OptimiserConfig
from triga.kernels.pytorch import storage
from triga.kernels.pytorch.graphs import CapturedGraph
from triga.workers.backends.pytorch import create_torch_agent

# On a GPU, each would wait for the device or read the host's memory.
UNCAPTURABLE = {"_local_scalar_dense", "is_nonzero", "nonzero", "masked_select", "equal", "lift_fresh", "unique"}


class Tape(TorchDispatchMode):
    """Like a graph, a tape replays the same operations on the same tensors, with Python's numbers frozen."""

    def __init__(self):
        super().__init__()
        self.calls, self.before = [], {}

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        keywords = keywords or {}
        assert operation.overloadpacket.__name__ not in UNCAPTURABLE
        for tensor in tensors((arguments, keywords)):
            memory = tensor.untyped_storage()
            self.before.setdefault(memory.data_ptr(), (memory, memory.clone()))
        result = operation(*arguments, **keywords)
        self.calls.append((operation, arguments, keywords, result))
        return result

    def replay(self):
        with torch.no_grad():
            for operation, arguments, keywords, result in self.calls:
                if not operation.is_view:
                    new_result = operation(*arguments, **keywords)
                    for captured, new in zip(tensors(result), tensors(new_result), strict=True):
                        captured.data.copy_(new)


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class TapeRecorder:
    def __init__(self):
        self.tapes = []

    def warm_up(self, work):
        return work()

    def capture(self, work):
        with Tape() as tape:
            result = work()
        for memory, values in tape.before.values():  # A real capture changes no tensor, so undo the work.
            memory.copy_(values)
        self.tapes.append(tape)
        return CapturedGraph(tape.replay, result)


@pytest.mark.parametrize("config", cases.GRAPH_CONFIGS, ids=lambda config: type(config).__name__)
def test_replayed_updates_match_eager_ones(config):
    taped, recorder = create_torch_agent(config, "cpu"), TapeRecorder()
    taped.accelerate(recorder)
    cases.check_against_eager_updates(taped, config, tolerance=1e-4)
    assert len(recorder.tapes) >= 2  # acting or updating, before and after the state is loaded


@pytest.mark.parametrize(
    "optimiser",
    [OptimiserConfig("sgd", momentum=0.5, dampening=0.5), OptimiserConfig("rmsprop_tf_like", momentum=0.5)],
    ids=lambda optimiser: optimiser.name,
)
def test_other_optimisers_and_a_delayed_actor_are_replayed_too(optimiser):
    config = replace(cases.random_case("sac", 1).config, optimiser=optimiser, policy_delay=3, layer_norm=True)
    taped = create_torch_agent(config, "cpu")
    taped.accelerate(TapeRecorder())
    cases.check_against_eager_updates(taped, config, tolerance=1e-4)


def test_a_replay_that_does_not_fit_the_device_stays_on_the_host_and_says_so(monkeypatch):
    monkeypatch.setattr(storage, "fits", lambda size, device: False)
    for config in (cases.random_case("sac", 1).config, cases.random_case("ppo", 1).config):
        agent = create_torch_agent(config, "cpu")
        agent.accelerate(TapeRecorder())
        cases.check_against_eager_updates(agent, config, tolerance=1e-4)
        assert "free memory" in agent.remarks[-1]


def test_an_update_that_cannot_be_captured_runs_eagerly_and_says_why():
    config, recorder = replace(cases.random_case("ppo", 0).config, target_kl=1e-4), TapeRecorder()
    agent = create_torch_agent(config, "cpu")
    agent.accelerate(recorder)
    cases.check_against_eager_updates(agent, config, tolerance=1e-4)
    assert recorder.tapes == []
    assert "because target_kl" in agent.remarks[0]

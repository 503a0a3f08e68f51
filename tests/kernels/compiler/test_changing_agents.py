"""Tracing must not freeze what would have changed. Each agent is compiled rightly, or refused with its line."""

import numpy as np
import pytest

from tests.kernels import cases
from tests.kernels.compiler import agents
from tests.kernels.compiler import changing_agents as changing
from tests.marks import long
from triga.kernels import networks
from triga.kernels.compiler.cache import compile_agent
from triga.kernels.compiler.errors import CompileError
from triga.workers.backends.pytorch import create_torch_agent

# Each has an agent, what the message says, and the code of the line that it shows.
REFUSED = [
    (changing.CounterOnTheAgent, "self.calls changes outside torch", "self.calls += 1"),
    (changing.CounterWithALateEffect, "self.calls changes outside torch", "self.calls += 1"),
    (changing.CounterInStepped, "self.seen['steps'][0] changes outside torch", 'self.seen["steps"][0] += 1'),
    (changing.CounterInChoose, "self.calls changes outside torch", "self.calls += 1"),
    (changing.CounterOnAModule, ".calls changes outside torch", "self.calls += 1"),
    (changing.CounterOnTheClass, "CounterOnTheClass.calls changes outside torch", "CounterOnTheClass.calls += 1"),
    (changing.GlobalCounter, "global_calls changes outside torch", "global_calls += 1"),
    (changing.CounterInAClosure, "make_counter", "calls += 1"),
    (changing.CounterInOneOfTwoClosures, "calls (in every", "calls += 1"),
    (changing.UpdatesInASet, "A set or a dict", "self.updates in {1000, 2000}"),
    (changing.CounterFromItertools, "self.counter changes outside torch", "next(self.counter)"),
    (changing.CounterInAnArray, "self.calls changes outside torch", "self.calls[0] += 1"),
    (changing.GrowingList, "self.history changes outside torch", "self.history.append"),
    (changing.ScheduledOptimiser, "self.optimisers is not available", "param_groups"),
    (changing.NumpyOnProgress, "out of torch", "np.interp"),
    (changing.TableByProgress, "reads a tensor as a number", "int(3 * progress)"),
    (changing.DrawFromNumpy, "NumPy's global generator", "np.random.uniform"),
    (changing.RareDrawFromRandom, "Random.random works outside torch", "random.random()"),
    (changing.DrawFromAGenerator, "self.rng changes outside torch", "self.rng.random()"),
    (changing.NoiseFromAGenerator, "differs from sample to sample", "observations + noise"),
    (changing.DrawFromANewGenerator, "works outside torch", "np.random.default_rng()"),
    (changing.Clock, "monotonic works outside torch", "time.monotonic() - self.started"),
    (changing.MutatedTensor, "lerp_ reads a tensor that an earlier call left", "self.mean_reward.lerp_"),
    (changing.ReboundTensor, "mul reads a tensor that an earlier call left", "0.9 * self.mean_reward"),
    (changing.ShapeFromData, "depends on the data", "len(batch.rewards[batch.discounts > 0])"),
    (changing.UnsupportedOperation, "svd is not supported", "torch.linalg.svdvals"),
]
# The quick agent does what the others do, in one kernel.
COMPILED = [
    changing.Combined,
    changing.HasAPhaseWithoutALoss,
    *map(long, (changing.BranchOnProgress, changing.BranchOnUpdates, changing.BranchOnStep, changing.BranchOnData)),
    *map(long, (changing.SkipsOnUpdates, changing.ArithmeticOnProgress, changing.LimitsOnProgress, changing.Item)),
    *map(long, (changing.BufferAsACounter, changing.ReboundBuffer, changing.MathOnProgress)),
]
# The count of updates and steps, and the progress, at which each stretch starts. The last count outgrows float32.
STRETCHES = [(0, 0.0), (4995, 0.49), (9994, 0.605), (2**24 + 1, 0.97)]


def config_of(agent_class):
    return agents.config_for(changing.SmallSettings(agent_class=agent_class, learning_rate=0.01))


@pytest.mark.parametrize(("agent_class", "cause", "code"), REFUSED, ids=[row[0].__name__ for row in REFUSED])
def test_what_a_trace_would_freeze_is_refused_with_its_line(agent_class, cause, code):
    with pytest.raises(CompileError) as refusal:
        compile_agent(config_of(agent_class))
    explanation, _, line = refusal.value.reason.partition("changing_agents.py:")
    assert cause in explanation
    assert code in line


def test_an_iterator_whose_position_cannot_be_read_is_refused_by_its_name():
    with pytest.raises(CompileError, match=r"self\.scales changes outside torch"):
        compile_agent(config_of(changing.CounterInAPythonGenerator))


def test_an_error_while_tracing_is_a_refusal():
    settings = changing.SmallSettings(agent_class=changing.NeedsAnEvenBatch, batch_size=8)
    with pytest.raises(CompileError, match="batch_size must be even"):
        compile_agent(agents.config_for(settings))


@pytest.mark.parametrize("agent_class", COMPILED)
def test_what_compiles_follows_torch_early_and_late(cpu, agent_class):
    config = config_of(agent_class)
    pair = kernel, reference = agents.kernel_on("avx512", config, cpu), create_torch_agent(config, "cpu")
    observations = cases.observations(config, np.random.default_rng(0), 12)
    for agent in pair:
        agent.store_transitions(cases.transitions(config, config.capacity).ravel())
    for start, progress in STRETCHES:
        for agent in pair:
            agent.load_state(agent.state() | {networks.STEPS: np.full(len(reference.optimisers), start)})
        for number in range(12):
            actual, expected = (agent.act(observations[number, None], start + number, 0) for agent in pair)
            assert actual == expected
            for agent in pair:
                agent.learn(1 + number % 2, progress + 0.002 * number)
            agents.assert_same_statistics(kernel, reference, 1e-4)
        assert kernel.state()[networks.STEPS].tolist() == reference.state()[networks.STEPS].tolist()
        cases.assert_close(kernel.state(), reference.state(), 1e-4)

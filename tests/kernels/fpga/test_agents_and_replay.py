"""The FPGA kernels compared with torch, on the emulator, with strict channel depths."""

import os
from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest

from tests.kernels import cases
from tests.kernels.cases import assert_close
from tests.kernels.gradients import ExpectedGradients
from triga.kernels import networks
from triga.kernels.algorithms import registry
from triga.kernels.algorithms.a3c.settings import A3cConfig
from triga.kernels.config import Normalisation
from triga.kernels.fpga import replay
from triga.kernels.fpga.board import ALIGNMENT
from triga.kernels.fpga.design import GRADIENT_DEPTH, BitstreamRequirement, Maxima
from triga.kernels.fpga.layout import WeightLayout
from triga.kernels.networks import ImageShape
from triga.kernels.replay import sum_tree
from triga.kernels.replay.layout import field_arrays
from triga.kernels.replay.shard import ReplayShard
from triga.kernels.replay.storage import ArrayStorage
from triga.kernels.schedules import Schedule
from triga.kernels.transitions import from_words, transition_dtype, word_count
from triga.workers.backends.pytorch import create_torch_agent

RANDOM_CASES = [cases.random_case(name, number) for name in ("dqn", "ddpg", "td3", "sac") for number in range(4)]
OFF_POLICY = {
    **{str(case): case.config for case in RANDOM_CASES},
    "dqn-images": cases.image_config("dqn"),
    "sac-delayed": replace(cases.random_case("sac", 0).config, policy_delay=2, optimiser=cases.RMS_PROP),
    "sac-past-the-channel": replace(cases.random_case("sac", 0).config, critic_layers=(250, 260), batch_size=21),
}
A3C = {
    **{f"random-{number}": A3cConfig(**vars(cases.random_case("a2c", number).config)) for number in range(4)},
    "small-cnn": cases.image_config("a3c", optimiser=cases.RMS_PROP),
    "nature-cnn": cases.image_config("a3c", ImageShape(2, 47, 38, 1), "nature", batch_size=5, optimiser=cases.RMS_PROP),
    "more-rows-than-sums": cases.image_config("a3c", ImageShape(1, 84, 84, 1), batch_size=11, optimiser=cases.RMS_PROP),
}


def create_fpga_agent(config, board):
    return registry.load_implementation(config, "fpga").agent(config, board)


def assert_same_statistics(fpga, reference):
    expected = reference.take_statistics()
    assert fpga.take_statistics() == pytest.approx(expected, rel=1e-4, abs=1e-6)
    assert expected


def assert_same_step(fpga, reference, before):
    """Compares two states, and the change in their weights, since a small step would vanish beside the weights."""

    def with_root_of_second_moment(state):  # squaring doubles a relative error
        return {name: np.sqrt(array) if "second" in name else array for name, array in state.items()}

    def change(state):
        return np.concatenate([(state[name] - before[name]).ravel() for name in before if "online" in name])

    assert_close(with_root_of_second_moment(fpga), with_root_of_second_moment(reference))
    assert np.linalg.norm(change(fpga) - change(reference)) <= 2e-3 * np.linalg.norm(change(reference)) > 0


def test_channels_are_strict_and_some_gradients_overfill_theirs(board):
    assert os.environ["CL_CONFIG_CHANNEL_DEPTH_EMULATION_MODE"] == "strict"
    assert WeightLayout(A3C["more-rows-than-sums"]).size > 10 * GRADIENT_DEPTH


@pytest.mark.parametrize("config", OFF_POLICY.values(), ids=OFF_POLICY)
def test_the_learner_agrees_with_torch(board, config):
    fpga, reference, batch = (create_fpga_agent(config, board), create_torch_agent(config, "cpu"), cases.batch(config))
    assert_close(fpga.state(), reference.state(), tolerance=0)
    compared = set()
    for update in range(3):
        before = reference.state()
        for phase in range(len(config.phases)):
            expected = ExpectedGradients(reference, phase, batch, 0.3, first=update)
            expected.check(fpga.gradients(phase, batch, 0.3, first=update))
            if not phase:
                assert_close({"errors": fpga.td_errors(len(batch[0]))}, {"errors": reference.td_errors(0)})
            if expected.arrays:
                for agent in (fpga, reference):
                    agent.apply(phase, expected.arrays, 0.3)
                compared.add(phase)
        for agent in (fpga, reference):
            agent.update_target()
        assert_same_step(fpga.state(), reference.state(), before)
        assert_same_statistics(fpga, reference)
    assert len(compared) == len(config.phases)


@pytest.mark.parametrize("config", OFF_POLICY.values(), ids=OFF_POLICY)
def test_whole_updates_follow_torch_with_their_replay_and_priorities(board, config):
    fpga, reference = create_fpga_agent(config, board), create_torch_agent(config, "cpu")
    for progress in (0.1, 0.6):
        np.testing.assert_allclose(cases.play(fpga, config, 7), cases.play(reference, config, 7), atol=1e-4)
        for agent in (fpga, reference):
            agent.learn(3, progress)
        assert_same_statistics(fpga, reference)
        assert_close(fpga.replay_state(), reference.replay_state(), 1e-4)
        assert_close(fpga.state(), reference.state(), 1e-4)
        fpga.load_state(reference.state())
    halved = {name: array / 2 for name, array in reference.policy().items()}
    fpga.load_policy(halved)
    assert_close(fpga.policy(), halved, tolerance=0)


@pytest.mark.parametrize("config", A3C.values(), ids=A3C)
def test_a3c_infers_and_trains_by_each_agents_snapshot_as_torch_does(board, config):
    # A3C's driver normalises, and its server does not.
    config = replace(config, learning_rate=Schedule.linear(1e-3, 0), normalisation=Normalisation())
    fpga, reference, batch = create_fpga_agent(config, board), create_torch_agent(config, "cpu"), cases.batch(config)
    observations = cases.observations(config, np.random.default_rng(1), 2 * config.envs)
    snapshots = np.arange(len(observations), dtype=np.int32) % 2
    for agent in (fpga, reference):
        agent.save_snapshot(0)
    for turn, stale in enumerate((0, 0, 1)):
        before, part = reference.state(), type(batch)(*(column[: max(1, len(column) >> turn)] for column in batch))
        with reference._using_snapshot(stale):
            expected = ExpectedGradients(reference, 0, part, 0.25)
        reference.take_statistics()
        for agent in (fpga, reference):
            agent.train_with_snapshot(stale, part, 0.25)
        expected.check(fpga.read_gradients(0))
        assert_same_statistics(fpga, reference)
        if config.optimiser == cases.RMS_PROP:  # Adam's first steps magnify the rounding of nearly zero gradients
            assert_same_step(fpga.state(), reference.state(), before)
        else:
            assert_close(fpga.state(), reference.state(), 1e-4)
        fpga.load_state(reference.state())
        for agent in (fpga, reference):
            agent.save_snapshot(1)
        assert_close(
            *({"outputs": agent.forward_with_snapshots(snapshots, observations)} for agent in (fpga, reference))
        )


def test_inference_answers_while_the_training_unit_is_stalled_on_its_channel(board):
    config = A3C["nature-cnn"]
    agent = create_fpga_agent(config, board)
    observations, snapshots = cases.observations(config, np.random.default_rng(1), 2), np.zeros(2, np.int32)
    agent.save_snapshot(0)
    expected, gate = agent.forward_with_snapshots(snapshots, observations), cl.UserEvent(board.context)
    cl.enqueue_barrier(board.units["optimise"].queue, wait_for=[gate])
    try:
        agent.train_with_snapshot(0, cases.batch(config), 0)
        training = board.units["train"]._in_flight[-1][0]
        for _ in range(50):
            np.testing.assert_array_equal(agent.forward_with_snapshots(snapshots, observations), expected)
        assert training.command_execution_status == cl.command_execution_status.RUNNING
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    agent.save_snapshot(0)
    assert not np.array_equal(agent.forward_with_snapshots(snapshots, observations), expected)


def test_shapes_at_the_compiled_maxima_are_right(board):
    maxima = Maxima()
    shapes = {"features": maxima.inputs, "actor_layers": (3,), "choices": (maxima.outputs,), "batch_size": maxima.batch}
    config = replace(cases.random_case("dqn", 0).config, **shapes)
    assert BitstreamRequirement.for_config(config) == BitstreamRequirement(("dqn",), *maxima)
    batch = cases.batch(config)
    expected = ExpectedGradients(create_torch_agent(config, "cpu"), 0, batch, 0)
    expected.check(create_fpga_agent(config, board).gradients(0, batch, 0))


@pytest.mark.parametrize("seed", range(6))
def test_the_replay_manager_agrees_with_the_reference(board, seed):
    def contents(shard):
        return field_arrays(shard.read(shard.inserted - shard.filled, shard.filled)["transitions"]) | shard.priorities()

    random = np.random.default_rng(seed)
    capacity = int(random.integers(1, 10 ** (1 + seed % 5)))
    dtype = transition_dtype(features=int(random.integers(1, 18)), action_size=1 + seed % 2)
    fpga = ReplayShard(
        capacity, replay.FpgaTransitionStorage(board, capacity, dtype), replay.FpgaSumTree(board, capacity, 0.6, 1e-3)
    )
    reference = ReplayShard(capacity, ArrayStorage(capacity, dtype), sum_tree.NumpySumTree(capacity, 0.6, 1e-3))
    for counter in range(4):
        transitions = from_words(random.random((capacity // 3 + 1, word_count(dtype)), np.float32), dtype)
        count = int(random.integers(1, 3000))
        for shard in (fpga, reference):
            shard.insert(transitions)
        sample, expected = (shard.sample(seed, counter, count, 0.7) for shard in (fpga, reference))
        same = sample.numbers == expected.numbers
        assert same.mean() > 0.998  # rounding may tip a sample to a neighbour
        np.testing.assert_array_equal(sample.transitions[same], expected.transitions[same])
        assert_close({"weights": sample.weights[same]}, {"weights": expected.weights[same]})
        errors = 10 * random.standard_normal(count, np.float32)
        for shard in (fpga, reference):
            shard.prioritize(expected.numbers, errors)
        assert_close(contents(fpga), contents(reference))
        assert fpga.summary() == pytest.approx(reference.summary(), rel=1e-5)


def test_every_launch_is_one_work_item_and_every_host_buffer_is_aligned(board, monkeypatch):
    addresses, copy = [], cl.enqueue_copy

    def record_copy(queue, *arrays, **options):
        addresses.extend(array.ctypes.data for array in arrays if isinstance(array, np.ndarray))
        return copy(queue, *arrays, **options)

    monkeypatch.setattr(cl, "enqueue_copy", record_copy)
    config = replace(cases.random_case("sac", 1).config, priorities=cases.PRIORITIES)
    agent = create_fpga_agent(config, board)
    cases.play(agent, config, 5)
    agent.learn(1, 0)
    agent.load_state(agent.state())
    assert len(addresses) > 20
    assert not any(address % ALIGNMENT for address in addresses)
    source = board.design.source()
    assert "get_global_id" not in source
    assert source.count("\nCOMPUTE_UNIT ") == len(board.design.kernels) == 5


def test_a_diverged_network_shows_it(board):
    config = cases.random_case("td3", 0).config
    agent = create_fpga_agent(config, board)
    state = agent.state()
    state[f"{networks.ONLINE}.critic0.0.weight"][0, 0] = np.nan
    agent.load_state(state)
    agent.update(cases.batch(config), 0)
    assert np.isnan(agent.take_statistics()["critic_loss"])

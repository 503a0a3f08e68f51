"""The FPGA kernels against torch, on the emulator, with strict channel depths."""

import os
from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest

from tests.kernels import cases
from tests.kernels.cases import assert_close
from tests.kernels.gradients import ExpectedGradients
from triga.kernels import networks
from triga.kernels.algorithms.a3c.settings import A3cConfig
from triga.kernels.config import LinearSchedule, Normalisation
from triga.kernels.fpga import a3c, off_policy, replay
from triga.kernels.fpga import board as boards
from triga.kernels.fpga.design import GRADIENT_DEPTH, BitstreamRequirement, Maxima
from triga.kernels.fpga.layout import WeightLayout
from triga.kernels.networks import ImageShape
from triga.kernels.replay import sum_tree
from triga.kernels.replay.shard import ReplayShard
from triga.workers.backends.pytorch import create_torch_agent

OFF_POLICY = {
    **{
        str(it := cases.random_case(name, number)): it.config
        for name in ("dqn", "ddpg", "td3", "sac")
        for number in range(4)
    },
    "dqn-pictures": cases.image_config("dqn"),
    "sac-past-the-channel": replace(cases.random_case("sac", 0).config, critic_layers=(250, 260), batch_size=21),
}
A3C = {
    **{f"drawn-{number}": A3cConfig(**vars(cases.random_case("a2c", number).config)) for number in range(4)},
    "small-cnn": cases.image_config("a3c", rms_prop_epsilon=1e-5),
    "nature-cnn": cases.image_config("a3c", ImageShape(2, 47, 38, 1), "nature", batch_size=5, rms_prop_epsilon=1e-5),
    "more-rows-than-sums": cases.image_config("a3c", ImageShape(1, 84, 84, 1), batch_size=11, rms_prop_epsilon=1e-5),
}


def assert_same_statistics(ours, theirs):
    expected = theirs.take_statistics()
    assert ours.take_statistics() == pytest.approx(expected, rel=1e-4, abs=1e-6)
    assert expected


def assert_same_step(ours, theirs, before):
    """The change is compared too, since a small step would vanish beside the weights. Squares double an error."""
    assert_close(
        *({name: np.sqrt(it) if "second" in name else it for name, it in each.items()} for each in (ours, theirs))
    )
    changes = [
        np.concatenate([(it[name] - before[name]).ravel() for name in before if "online" in name])
        for it in (ours, theirs)
    ]
    assert np.linalg.norm(changes[0] - changes[1]) <= 2e-3 * np.linalg.norm(changes[1]) > 0


def test_channels_are_strict_and_some_gradients_overfill_theirs(board):
    assert os.environ["CL_CONFIG_CHANNEL_DEPTH_EMULATION_MODE"] == "strict"
    assert WeightLayout(A3C["more-rows-than-sums"]).size > 10 * GRADIENT_DEPTH


@pytest.mark.parametrize("config", OFF_POLICY.values(), ids=OFF_POLICY)
def test_the_learner_agrees_with_torch(board, config):
    ours, theirs, batch = (
        off_policy.FpgaOffPolicyAgent(config, board),
        create_torch_agent(config, "cpu"),
        cases.batch(config),
    )
    assert_close(ours.state(), theirs.state(), tolerance=0)
    compared = set()
    for update in range(3):
        before = theirs.state()
        for phase in range(len(config.phases)):
            expected = ExpectedGradients(theirs, phase, batch, 0.3, first=update)
            expected.check(ours.gradients(phase, batch, 0.3, first=update))
            if not phase:
                assert_close({"errors": ours.td_errors(len(batch[0]))}, {"errors": theirs.td_errors(0)})
            for agent in (ours, theirs) if expected.arrays else ():
                agent.apply(phase, expected.arrays, 0.3)
                compared.add(phase)
        for agent in (ours, theirs):
            agent.update_target()
        assert_same_step(ours.state(), theirs.state(), before)
        assert_same_statistics(ours, theirs)
    assert len(compared) == len(config.phases)


@pytest.mark.parametrize("config", OFF_POLICY.values(), ids=OFF_POLICY)
def test_whole_updates_follow_torch_with_their_replay_and_priorities(board, config):
    ours, theirs = off_policy.FpgaOffPolicyAgent(config, board), create_torch_agent(config, "cpu")
    for progress in (0.1, 0.6):
        np.testing.assert_allclose(cases.play(ours, config, 7), cases.play(theirs, config, 7), atol=1e-4)
        for agent in (ours, theirs):
            agent.learn(3, progress)
        assert_same_statistics(ours, theirs)
        assert_close(ours.replay_state(), theirs.replay_state(), 1e-4)
        assert_close(ours.state(), theirs.state(), 1e-4)
        ours.load_state(theirs.state())
    ours.load_policy(halved := {name: it / 2 for name, it in theirs.policy().items()})
    assert_close(ours.policy(), halved, tolerance=0)


@pytest.mark.parametrize("config", A3C.values(), ids=A3C)
def test_a3c_infers_and_trains_by_each_agents_snapshot_as_torch_does(board, config):
    config = replace(
        config, learning_rate=LinearSchedule(1e-3, 0), normalisation=Normalisation()
    )  # its loop normalises
    ours, theirs, batch = a3c.FpgaA3cAgent(config, board), create_torch_agent(config, "cpu"), cases.batch(config)
    seen = cases.observations(config, np.random.default_rng(1), 2 * config.envs)
    snapshots = np.arange(len(seen), dtype=np.int32) % 2
    for agent in (ours, theirs):
        agent.save_snapshot(0)
    for turn, stale in enumerate((0, 0, 1)):
        before, part = theirs.state(), type(batch)(*(column[: max(1, len(column) >> turn)] for column in batch))
        with theirs._using(stale):
            expected = ExpectedGradients(theirs, 0, part, 0)
        theirs.take_statistics()
        for agent in (ours, theirs):
            agent.train_with_snapshot(stale, part, 0.25)
        expected.check(ours._machine.gradients(0))
        assert_same_statistics(ours, theirs)
        if config.rms_prop_epsilon:  # Adam's first steps magnify the rounding of gradients that are nearly zero
            assert_same_step(ours.state(), theirs.state(), before)
        else:
            assert_close(ours.state(), theirs.state(), 1e-4)
        ours.load_state(theirs.state())
        for agent in (ours, theirs):
            agent.save_snapshot(1)
        assert_close(*({"appraisals": agent.forward_with_snapshots(snapshots, seen)} for agent in (ours, theirs)))


def test_inference_answers_while_the_training_unit_is_stalled_on_its_channel(board):
    agent = a3c.FpgaA3cAgent(config := A3C["nature-cnn"], board)
    seen, snapshots = cases.observations(config, np.random.default_rng(1), 2), np.zeros(2, np.int32)
    agent.save_snapshot(0)
    expected, gate = agent.forward_with_snapshots(snapshots, seen), cl.UserEvent(board.context)
    cl.enqueue_barrier(board.units["optimise"].queue, wait_for=[gate])
    try:
        agent.train_with_snapshot(0, cases.batch(config), 0)
        training = board.units["train"]._in_flight[-1][0]
        for _ in range(50):
            np.testing.assert_array_equal(agent.forward_with_snapshots(snapshots, seen), expected)
        assert training.command_execution_status == cl.command_execution_status.RUNNING
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    agent.save_snapshot(0)
    assert not np.array_equal(agent.forward_with_snapshots(snapshots, seen), expected)


def test_shapes_at_the_compiled_maxima_are_right(board):
    most = Maxima()
    shapes = {"features": most.inputs, "actor_layers": (3,), "choices": (most.outputs,), "batch_size": most.batch}
    config = replace(cases.random_case("dqn", 0).config, **shapes)
    assert BitstreamRequirement.for_config(config) == BitstreamRequirement(("dqn",), *most)
    batch = cases.batch(config)
    expected = ExpectedGradients(create_torch_agent(config, "cpu"), 0, batch, 0)
    expected.check(off_policy.FpgaOffPolicyAgent(config, board).gradients(0, batch, 0))


@pytest.mark.parametrize("seed", range(6))
def test_the_replay_manager_agrees_with_the_reference(board, seed):
    random = np.random.default_rng(seed)
    capacity, width = int(random.integers(1, 10 ** (1 + seed % 5))), int(random.integers(4, 40))
    ours = ReplayShard(
        capacity, replay.FpgaTransitionStorage(board, capacity, width), replay.FpgaSumTree(board, capacity, 0.6, 1e-3)
    )
    theirs = ReplayShard(capacity, np.zeros((capacity, width), np.float32), sum_tree.NumpySumTree(capacity, 0.6, 1e-3))
    for counter in range(4):
        rows, count = random.random((capacity // 3 + 1, width), np.float32), int(random.integers(1, 3000))
        for shard in (ours, theirs):
            shard.insert(rows)
        drawn, expected = (shard.sample(seed, counter, count, 0.7) for shard in (ours, theirs))
        same = drawn.row_numbers == expected.row_numbers
        assert same.mean() > 0.998  # rounding may tip a draw to a neighbour
        assert_close({"rows": drawn.rows[same]}, {"rows": expected.rows[same]})
        errors = 10 * random.standard_normal(count, np.float32)
        for shard in (ours, theirs):
            shard.prioritize(expected.row_numbers, errors)
        assert_close(*(it.read(it.inserted - it.filled, it.filled) | it.priorities() for it in (ours, theirs)))
        assert ours.summary() == pytest.approx(theirs.summary(), rel=1e-5)


def test_every_launch_is_one_work_item_and_every_host_buffer_is_aligned(board, monkeypatch):
    addresses, copy = [], cl.enqueue_copy

    def watched(queue, *ends, **options):
        addresses.extend(it.ctypes.data for it in ends if isinstance(it, np.ndarray))
        return copy(queue, *ends, **options)

    monkeypatch.setattr(cl, "enqueue_copy", watched)
    agent = off_policy.FpgaOffPolicyAgent(
        config := replace(cases.random_case("sac", 1).config, priorities=cases.PRIORITIES), board
    )
    cases.play(agent, config, 5)
    agent.learn(1, 0)
    agent.load_state(agent.state())
    assert len(addresses) > 20
    assert not any(address % boards.ALIGNMENT for address in addresses)
    source = board.design.source()
    assert "get_global_id" not in source
    assert source.count("\nUNIT ") == len(board.design.kernels) == 5


def test_a_diverged_network_shows_it(board):
    agent = off_policy.FpgaOffPolicyAgent(config := cases.random_case("td3", 0).config, board)
    state = agent.state()
    state[f"{networks.ONLINE}.critic0.0.weight"][0, 0] = np.nan
    agent.load_state(state)
    agent.update(cases.batch(config), 0)
    assert np.isnan(agent.take_statistics()["critic_loss"])

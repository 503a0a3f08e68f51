"""A data-parallel learner, and one with a remote replay, update as a single agent does."""

from collections import deque
from dataclasses import replace

import numpy as np
import pytest

from tests.kernels import cases
from tests.marks import long
from triga.kernels import networks
from triga.kernels.config import Normalisation, OnPolicyConfig
from triga.workers.backends.pytorch import create_torch_agent
from triga.workers.backends.selection import BACKENDS
from triga.workers.training import messages
from triga.workers.training.coordinator.data_parallel import DataParallelLearner, split_bounds
from triga.workers.training.coordinator.learner import learner_config
from triga.workers.training.roles.learner_replica import LearnerReplica, replica_config
from triga.workers.training.transport import packets


class FakeRemoteRoles:
    """Each replica replies at once, and reports the time for a batch that it was given."""

    def __init__(self, batch_seconds):
        self.batch_seconds = batch_seconds
        self.replies = {replica: deque() for replica in batch_seconds}

    def with_role(self, role):
        return list(self.replies)

    def send(self, replica, request):
        if isinstance(request, messages.TimeBatch):
            reply = messages.BatchTimed(self.batch_seconds[replica])
        else:
            reply = replica.handle(packets.decode(bytearray(packets.encode(request))))
        if reply:
            self.replies[replica].append(reply)

    def wait_for_reply(self, replica, reply_type):
        return packets.expect(reply_type, self.replies[replica].popleft())


def weight_changes(agent, config):
    first, last = (networks.under_prefix(networks.ONLINE, state) for state in (config.initial_state(), agent.state()))
    return {"all": np.concatenate([(last[name] - first[name]).ravel() for name in sorted(first)])}


@pytest.mark.parametrize("algorithm", [long("dqn"), "td3", long("sac"), "ppo"])
def test_a_batch_split_over_different_backends_gives_the_update_of_one(cpu, algorithm, monkeypatch):
    config = replace(cases.random_case(algorithm, 1).config, batch_size=150, normalisation=Normalisation())
    is_on_policy = isinstance(config, OnPolicyConfig)
    config = replace(config, capacity=config.envs * 110) if is_on_policy else config
    replica = replica_config(config)
    agents = [BACKENDS[name].create_agent(replica, cpu.addresses[name]) for name in ("opencl", "torch", "opencl")]
    monkeypatch.setattr(LearnerReplica, "time_batch", lambda _: 1.0)
    learner = DataParallelLearner(
        agents[0],
        config,
        FakeRemoteRoles({LearnerReplica(agents[1], replica): 4.0, LearnerReplica(agents[2], replica): 2.0}),
    )
    assert learner.shares == pytest.approx([4 / 7, 1 / 7, 2 / 7])

    single, batch = create_torch_agent(config, "cpu"), cases.batch(config)
    if is_on_policy:
        for agent in (single, agents[0]):
            agent.store_transitions(cases.transitions(config, 110).ravel())
    for _ in range(4):  # For PPO these include a short last minibatch.
        learner.update(agents[0].next_minibatch() if is_on_policy else batch, 0.5)
        if is_on_policy:
            single.learn(1, 0.5)
        else:
            single.update(batch, 0.5)
            np.testing.assert_allclose(learner.td_errors, single.td_errors(150), rtol=1e-3, atol=1e-5)
    for agent in agents:
        cases.assert_close(weight_changes(agent, config), weight_changes(single, config), 2e-3)
    assert learner.take_statistics() == pytest.approx(single.take_statistics(), rel=1e-3, abs=1e-5)


def test_shares_cover_a_batch_even_where_some_get_none():
    assert split_bounds([0.5, 0.3, 0.2], 10) == [0, 5, 8, 10]
    assert split_bounds([0.9, 0.05, 0.05], 2) == [0, 2, 2, 2]


@pytest.mark.parametrize(("algorithm", "threads"), [("dqn", 2), ("sac", 1)])
def test_the_kernel_learns_from_external_batches_as_torch_does(cpu, algorithm, threads):
    config = learner_config(replace(cases.random_case(algorithm, 3).config, batch_size=150), 3, is_data_parallel=False)
    transitions = cases.transitions(config, 450).ravel()[:450]
    weights = np.random.default_rng(0).random(450).astype(np.float32)
    kernel, reference = (
        BACKENDS["opencl"].create_agent(config, cpu.addresses["opencl"], threads),
        create_torch_agent(config, "cpu"),
    )
    for part in (slice(None), slice(150, 300)):
        td_errors = [agent.learn_from(transitions[part], weights[part], 0.2) for agent in (kernel, reference)]
        np.testing.assert_allclose(*td_errors, rtol=1e-3, atol=1e-4)
    cases.assert_close(weight_changes(kernel, config), weight_changes(reference, config), 2e-3)

"""A learner on several devices, and one whose batches come from elsewhere, against one that has it all."""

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
from triga.workers.training.coordinator.data_parallel import DataParallelLearner, split_bounds
from triga.workers.training.coordinator.learner import learner_config
from triga.workers.training.roles.learner_replica import LearnerReplica, replica_config
from triga.workers.training.transport import packets


class Mates:
    """In place of a crew: each answers at once, and says that it takes the given time."""

    def __init__(self, mates):
        self.seconds, self.answers = mates, {mate: deque() for mate in mates}

    def of(self, role):
        return list(self.answers)

    def send(self, mate, parcel):
        parcel = packets.unpack(bytearray(packets.pack(parcel)))
        timed = parcel._replace(facts={"seconds": self.seconds[mate]})
        if answer := timed if parcel.kind == "time" else mate.handle(parcel):
            self.answers[mate].append(answer)

    def answer_from(self, mate, kind):
        return self.answers[mate].popleft()


def changes(agent, config):
    first, last = (networks.under_prefix(networks.ONLINE, it) for it in (config.initial_state(), agent.state()))
    return {"all": np.concatenate([(last[name] - first[name]).ravel() for name in sorted(first)])}


@pytest.mark.parametrize("algorithm", [long("dqn"), "td3", long("sac"), "ppo"])
def test_a_batch_split_over_unlike_devices_gives_the_update_of_one(cpu, algorithm, monkeypatch):
    config = replace(cases.random_case(algorithm, 1).config, batch_size=150, normalisation=Normalisation())
    is_on_policy = isinstance(config, OnPolicyConfig)
    config = replace(config, capacity=config.envs * 110) if is_on_policy else config
    own = replica_config(config)
    agents = [BACKENDS[name].create_agent(own, cpu.addresses[name]) for name in ("opencl", "torch", "opencl")]
    monkeypatch.setattr(LearnerReplica, "batch_seconds", lambda _: 1.0)
    team = DataParallelLearner(
        agents[0], config, Mates({LearnerReplica(agents[1], own): 4.0, LearnerReplica(agents[2], own): 2.0})
    )
    assert team.shares == pytest.approx([4 / 7, 1 / 7, 2 / 7])

    whole, batch = create_torch_agent(config, "cpu"), cases.batch(config)
    for agent in (whole, agents[0]) if is_on_policy else ():
        agent.store_transitions(cases.transitions(config, 110).reshape(-1, config.transition_size))
    for _ in range(4):  # PPO's include a short last minibatch
        team.update(agents[0].next_minibatch() if is_on_policy else batch, 0.5)
        if is_on_policy:
            whole.learn(1, 0.5)
        else:
            whole.update(batch, 0.5)
            np.testing.assert_allclose(team.errors, whole.td_errors(150), rtol=1e-3, atol=1e-5)
    for agent in agents:
        cases.assert_close(changes(agent, config), changes(whole, config), 2e-3)
    assert team.take_statistics() == pytest.approx(whole.take_statistics(), rel=1e-3, abs=1e-5)


def test_shares_cover_a_batch_even_where_some_get_none():
    assert split_bounds([0.5, 0.3, 0.2], 10) == [0, 5, 8, 10]
    assert split_bounds([0.9, 0.05, 0.05], 2) == [0, 2, 2, 2]


@pytest.mark.parametrize(("algorithm", "threads"), [("dqn", 2), ("sac", 1)])
def test_the_kernel_learns_from_given_batches_as_torch_does(cpu, algorithm, threads):
    config = learner_config(replace(cases.random_case(algorithm, 3).config, batch_size=150), 3, in_a_team=False)
    rows = np.resize(cases.transitions(config, 450), (450, config.transition_size))
    rows[:, -1] = np.random.default_rng(0).random(450)
    ours, theirs = (
        BACKENDS["opencl"].create_agent(config, cpu.addresses["opencl"], threads),
        create_torch_agent(config, "cpu"),
    )
    for part in (rows, rows[150:300]):
        np.testing.assert_allclose(ours.learn_from(part, 0.2), theirs.learn_from(part, 0.2), rtol=1e-3, atol=1e-4)
    cases.assert_close(changes(ours, config), changes(theirs, config), 2e-3)

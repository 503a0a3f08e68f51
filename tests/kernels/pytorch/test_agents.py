"""The behaviour that only the torch agents have, or that needs no kernel to compare with."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.kernels import cases
from tests.kernels.cases import assert_close
from triga.kernels.config import Normalisation
from triga.workers.backends.pytorch import create_torch_agent


def test_state_dependent_noise_holds_for_its_steps_and_has_the_deviation_that_the_loss_assumes():
    config = cases.sde_case("ppo", 3).config
    agent = create_torch_agent(replace(config, normalisation=Normalisation()), "cpu")
    observations = cases.transitions(config, 1)[0]["observations"]
    actions = np.array([agent.act(observations, step * config.envs, 0) for step in range(7000)])
    assert np.flatnonzero(np.diff(actions[:15, 0, 0])).tolist() == [2, 5, 6, 9, 12, 13]
    assumed = agent.judge(torch.tensor(observations), torch.tensor(actions[0])).log_std.detach().exp()
    np.testing.assert_allclose(actions[::7].std(0), assumed, rtol=0.1)


def test_values_kept_while_acting_are_those_of_a_pass_over_the_whole_rollout():
    config = cases.image_config("ppo")
    caching, resumed, uncached = agents = [create_torch_agent(config, "cpu") for _ in range(3)]
    assert uncached._computes_values_while_acting
    uncached._computes_values_while_acting = False
    for agent in (caching, uncached):
        cases.play(agent, config, config.capacity // config.envs)
    resumed.store_transitions(caching.rollout.transitions)
    for agent in agents:
        agent.next_minibatch()  # computes the advantages
    estimates = [{"all": agent.replay_state()["replay.estimates"]} for agent in agents]
    assert_close(estimates[0], estimates[2])
    assert_close(estimates[1], estimates[2])


def test_bfloat16_gradients_are_near_float32_but_differ():
    config = cases.image_config("dqn")
    rough, exact = (
        create_torch_agent(replace(config, precision=precision), "cpu") for precision in ("bfloat16", "float32")
    )
    rough_gradients, exact_gradients = (agent.gradients(0, cases.batch(config), 0) for agent in (rough, exact))
    assert {array.dtype for array in rough_gradients.values()} == {torch.float32}
    assert_close(rough_gradients, exact_gradients, tolerance=0.3)
    with pytest.raises(AssertionError):
        assert_close(rough_gradients, exact_gradients, tolerance=1e-4)

"""A simulator that allows only one instance trains, or is refused with the setting that would let it."""

import gymnasium

from tests import environments


def test_a_simulator_with_one_licence_trains_seed_after_seed(train):
    assert [train("Licensed-v0", seed=seed).ended.state for seed in (1, 2)] == ["finished", "finished"]


def test_a_simulator_with_one_licence_is_told_not_to_evaluate_during_training(train):
    ended = train("Licensed-v0", spec={"evaluation": {"every": 50}}).ended
    assert (ended.cause, ended.steps) == ("refused", 0)
    assert "the licence is in use" in ended.reason
    assert "every: 0" in ended.reason
    assert not environments.Licensed.in_use


def test_one_instance_handed_out_twice_is_refused(train, backend):
    only = environments.Echo()
    gymnasium.register(f"Singleton{backend}-v0", lambda: only, max_episode_steps=10)
    assert "same instance" in train(f"Singleton{backend}-v0", spec={"evaluation": {"every": 50}}).ended.reason

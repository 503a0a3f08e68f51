"""The warnings that a run gives when its metrics show that training goes wrong."""

from dataclasses import replace

import pytest

from tests.kernels import cases
from triga.kernels.config import Normalisation
from triga.workers.training.diagnostics import Diagnostics

EPISODES = {"rollout/ep_rew_mean": 20, "rollout/ep_len_mean": 20}  # with gamma 0.9, a value is at most about 20


@pytest.mark.parametrize(
    ("algorithm", "healthy", "unhealthy", "words"),
    [
        ("dqn", {"train/q_mean": 150}, {"train/q_mean": -250}, "values are diverging"),
        ("ppo", {"train/entropy_loss": -0.3}, {"train/entropy_loss": -0.001}, "entropy has collapsed"),
        ("ppo", {"train/approx_kl": 0.03}, {"train/approx_kl": 0.4}, "moves the policy far"),
        (
            "dqn",
            {"roles/learner_waiting": 0.5},
            {"roles/learner_waiting": 0.97, "train/q_mean": 1},
            "learner is starved",
        ),
    ],
)
def test_a_symptom_is_reported_once_and_only_when_it_lasts(algorithm, healthy, unhealthy, words):
    diagnostics = Diagnostics(replace(cases.random_case(algorithm, 0).config, normalisation=Normalisation()))
    passing = [unhealthy] * 4 + [unhealthy | healthy]
    assert not any(diagnostics.check(EPISODES | values, 0.1) for values in passing * 2)
    (message,) = [warning for _ in range(12) for warning in diagnostics.check(EPISODES | unhealthy, 0.1)]
    assert words in message


def test_a_real_run_is_told_of_its_collapsed_entropy_and_a_sound_one_of_nothing(train):
    assert "entropy has collapsed" in train("Echo-v0", 3000, "a2c", learning_rate=0.02, gamma=0).warnings[0]
    assert not train("CartPole-v1", 2000, spec={"native_env": False}).warnings

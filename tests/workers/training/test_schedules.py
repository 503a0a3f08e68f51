"""Whole runs with schedules: their curves, and resuming or training further."""

import math

import numpy as np
import pytest

from tests.marks import long
from tests.workers.training.test_every_algorithm import SETTINGS, scripted_for

STEPS = {"schedule": "step", "points": [[0, 0.3], [100, 0.1], [240, 0.05]]}
SCHEDULES = {
    "ppo": {"learning_rate": "cos_1e-2", "clip_range": STEPS, "ent_coef": "exp_0.1_0.001"},
    "sac": {"learning_rate": "cos_1e-2", "ent_coef": "exp_0.1_0.001"},
}
SPEC = {"log_every": 20}


def runs_of(train, scripted, algorithm):
    env, settings = scripted_for(scripted, algorithm), SETTINGS[algorithm] | SCHEDULES[algorithm]
    return lambda steps, **options: train(env, steps, algorithm, spec=SPEC, **settings | options)


@pytest.mark.parametrize("algorithm", ["ppo", long("sac")])
def test_a_resumed_run_follows_its_schedules_and_ends_like_an_unbroken_one(train, scripted, algorithm):
    run = runs_of(train, scripted, algorithm)
    whole, resumed = run(160), run(160, folder=run(160, stop_at=120).folder)
    np.testing.assert_equal(resumed.checkpoint.arrays, whole.checkpoint.arrays)
    assert resumed.curve("train/learning_rate") == pytest.approx({140: 5e-3 * (1 + math.cos(math.pi * 7 / 8)), 160: 0})
    assert whole.curve("train/ent_coef")[80] == pytest.approx(0.01)
    constant = run(160, ent_coef=0.1).checkpoint.arrays
    assert not np.array_equal(constant["online.actor.0.weight"], whole.checkpoint.arrays["online.actor.0.weight"])


def test_training_further_stretches_fractions_and_leaves_steps(train, scripted):
    run = runs_of(train, scripted, "ppo")
    further = run(320, folder=run(160).folder)
    assert further.curve("train/ent_coef")[240] == pytest.approx(0.1 * 0.01**0.75)
    assert [further.curve("train/clip_range")[step] for step in (220, 240)] == [0.1, 0.05]

"""Plug-ins for Box actions and for rollouts, written from the released docs, still train."""

import shutil
from pathlib import Path

import pytest

import triga

ENTRY_POINTS = """
[triga.algorithms]
deterministic = documented_algorithms:DeterministicSettings
policy_gradient = documented_algorithms:PolicyGradientSettings
"""


@pytest.fixture(autouse=True)
def _installed(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("plugin")
    shutil.copy(Path(__file__).with_name("documented_algorithms.py"), folder)
    info = folder / "documented-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: documented\nVersion: 1\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    monkeypatch.syspath_prepend(folder)


@pytest.fixture
def backend():
    return "auto"


@pytest.mark.parametrize(
    ("env", "algorithm", "settings", "updates"),
    [
        ("Pendulum-v1", "deterministic", {"batch_size": 8, "prioritized_replay": True, "noise_type": "normal"}, 100),
        ("CartPole-v1", "policy_gradient", {}, 40),
        ("Pendulum-v1", "policy_gradient", {"n_envs": 2}, 20),
    ],
)
def test_a_plugin_trains_and_its_policy_acts(train, env, algorithm, settings, updates):
    run = train(env, 200, algorithm, **settings)
    assert (run.ended.state, run.started.backend, run.ended.updates) == ("finished", "torch", updates)
    assert run.curve("train/own_loss")
    policy = triga.load(run.folder)
    assert policy.action_space.contains(policy.predict(policy.observation_space.sample()))

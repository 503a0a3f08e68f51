"""Plug-ins for Box actions and for rollouts, written from the released docs, still train."""

import pytest

import triga
from triga.core.errors import BadInput
from triga.core.protocol import ProbeRequest
from triga.workers.daemon.runners import probing
from triga.workers.plugins.algorithms import parse_local_spec

pytestmark = pytest.mark.usefixtures("_test_plugins")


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
    assert (run.ended.state, run.started.backend, run.ended.updates) == ("finished", "opencl", updates)
    assert run.curve("train/own_loss")
    policy = triga.load(run.folder)
    assert policy.action_space.contains(policy.predict(policy.observation_space.sample()))


def test_a_worker_reports_a_plugin_that_has_the_name_of_a_built_in():
    plugins = probing.probe(ProbeRequest(spec=None), []).plugins
    assert "n_quantiles" in plugins.algorithms["tqc"]["properties"]
    (problem,) = plugins.problems
    assert problem.startswith("tqc is the name of a built-in algorithm")
    with pytest.raises(BadInput, match="an installed plug-in has that name too"):
        parse_local_spec({"env": "Pendulum-v1", "algorithm": "TQC", "steps": 100})

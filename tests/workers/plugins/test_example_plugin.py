"""The example plug-in's algorithm, extractor and wrapper, installed as a user would."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

import triga
from tests.workers.training.test_every_algorithm import SETTINGS, USUAL_ACTIONS
from triga.core.errors import BadInput
from triga.core.protocol import ProbeRequest
from triga.workers.daemon.runners import probing
from triga.workers.plugins import entry_points, extractors

FOURIER = {"features_extractor": "fourier", "features_extractor_kwargs": {"width": 12}}


@pytest.fixture(autouse=True)
def _installed(plugin_folder, monkeypatch):
    monkeypatch.syspath_prepend(plugin_folder)


@pytest.fixture
def backend():
    return "auto"


def test_the_example_algorithm_learns_resumes_and_acts(train):
    settings = {**SETTINGS["dqn"], "n_quantiles": 8, "normalize": True}
    first = train("Doors-v0", 1000, "qrdqn", stop_at=500, **settings)
    assert (first.started.backend, first.ended.state) == ("torch", "stopped")
    assert "The algorithm is a plug-in" in first.started.reason
    second = train("Doors-v0", 1000, "qrdqn", folder=first.folder, **settings)
    assert (second.started.step, second.ended.updates, second.ended.eval_mean) == (500, 900, 10)
    assert second.curve("train/spread")
    assert triga.load(second.folder).predict([0, 1, 1, 0], action_mask=[0, 1, 1, 0]) == 2


@pytest.mark.parametrize("algorithm", ["dqn", "td3", "sac", "ppo"])
def test_an_extractor_moves_auto_to_torch_and_is_trained_and_saved(train, algorithm):
    spec = {"env_kwargs": {"actions": USUAL_ACTIONS[algorithm]}}
    brief, longer = (
        train("Aim-v0", steps, algorithm, spec=spec, **SETTINGS[algorithm], **FOURIER) for steps in (1, 160)
    )
    assert longer.started.backend == "torch"
    assert "features_extractor is a torch module" in longer.started.reason
    before, after = brief.checkpoint.arrays, longer.checkpoint.arrays
    names = [name for name in after if name.startswith(("online", "target")) and name.endswith("projection.weight")]
    assert len(names) == {"dqn": 2, "td3": 4, "sac": 3, "ppo": 1}[algorithm]
    assert all(after[name].shape == (12, 4) and (after[name] != before[name]).any() for name in names)
    policy = triga.load(longer.folder)
    assert policy.action_space.contains(policy.predict(np.ones(4)))


@pytest.mark.parametrize(("algorithm", "settings"), [("qrdqn", {}), ("dqn", FOURIER)])
def test_what_the_kernel_lacks_is_an_error_where_it_was_asked_for(train, algorithm, settings):
    for spec in ({"backend": "opencl"}, {"native_env": True}):
        ended = train("CartPole-v1", 10, algorithm, spec=spec, **settings).ended
        assert ended.cause == "refused"
        assert "opencl cannot run this" in ended.reason


def test_an_extractor_gets_observations_in_their_own_shapes():
    space = spaces.Dict(grid=spaces.Box(0, 1, (2, 3)), pair=spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, (1,))]))
    given = extractors._unflatten(space, torch.arange(10.0)[None])
    assert given["grid"].tolist() == [[[0, 1, 2], [3, 4, 5]]]
    assert [part.tolist() for part in given["pair"]] == [[[6, 7, 8]], [[9]]]


def test_wrappers_apply_in_order_with_their_arguments(train, scripted):
    wrappers = [{"NoisySensors": {"deviation": 0.1}}, {"FrameStackObservation": {"stack_size": 2}}]
    seen = train(scripted(), 5, spec={"wrappers": wrappers}).checkpoint.arrays["replay.observations"]
    np.testing.assert_equal(seen[1:, :4], seen[:-1, 4:])  # the noise came first, so a frame keeps it
    assert 0.05 < (seen[:, 4:] - np.arange(5)[:, None]).std() < 0.2


@pytest.mark.parametrize(
    ("spec", "settings", "message"),
    [
        ({"wrappers": ["NoisySensor"]}, {}, "Did you mean 'NoisySensors'?"),
        ({"wrappers": ["os:system"]}, {}, "No package here registers 'os:system'"),
        ({"wrappers": [{"NoisySensors": {"colour": 1}}]}, {}, "Wrapping CartPole-v1 in NoisySensors raised TypeError"),
        ({}, FOURIER | {"features_extractor_kwargs": {"depth": 1}}, "Trying fourier raised TypeError"),
    ],
)
def test_a_wrong_name_or_argument_is_refused(train, spec, settings, message):
    ended = train("CartPole-v1", spec=spec, **settings).ended
    assert ended.cause == "refused"
    assert message in ended.reason


def test_every_wrapper_that_triga_registers_exists():
    assert all(callable(entry_points.load("wrappers", name, "")) for name in entry_points.names("wrappers"))


def test_a_broken_plugin_is_reported_and_leaves_the_others_usable(tmp_path, monkeypatch):
    (info := tmp_path / "broken-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[triga.algorithms]\nabsent = no_such_module:X\nwrong = json:loads\n")
    monkeypatch.syspath_prepend(tmp_path)
    found = probing.probe(ProbeRequest(spec=None), []).plugins
    assert list(found.algorithms) == ["dqn", "ddpg", "td3", "sac", "ppo", "a2c", "a3c", "qrdqn"]
    assert "ModuleNotFoundError" in found.problems[0]
    assert "must name a class" in found.problems[1]
    with pytest.raises(BadInput, match="no policy or checkpoint"):
        triga.load(tmp_path)

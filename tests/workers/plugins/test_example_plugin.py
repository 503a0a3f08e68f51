"""The example plug-in's algorithm, extractor and wrapper, installed as a user would."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

import triga
from tests.marks import long
from tests.workers.training.drivers.test_batched import train_batched
from tests.workers.training.test_every_algorithm import SETTINGS, USUAL_ACTIONS
from triga.core import checkpoints
from triga.core.errors import BadInput
from triga.core.protocol.jobs import Job
from triga.core.protocol.probes import ProbeRequest
from triga.core.spec import parse_spec
from triga.interop.c_export import to_c
from triga.kernels.algorithms import registry
from triga.workers.daemon.runners import probing
from triga.workers.plugins import entry_points, extractors
from triga.workers.plugins.algorithms import parse_local_spec
from triga.workers.training.jobs import run_job
from triga.workers.training.progress import StopRequest

FOURIER = {"features_extractor": "fourier", "features_extractor_kwargs": {"width": 12}}


@pytest.fixture(autouse=True)
def _installed(plugin_folder, monkeypatch):
    monkeypatch.syspath_prepend(plugin_folder)


@pytest.mark.parametrize(
    ("began_on", "then"), [("torch", "auto"), pytest.param("auto", "torch", marks=pytest.mark.long)]
)
def test_the_example_algorithm_learns_resumes_on_the_other_back_end_and_acts(train, began_on, then):
    settings = {**SETTINGS["dqn"], "n_quantiles": 8, "normalize": True}
    first = train("Doors-v0", 1000, "qrdqn", stop_at=500, spec={"backend": began_on}, **settings)
    assert first.ended.state == "stopped"
    second = train("Doors-v0", 1000, "qrdqn", folder=first.folder, spec={"backend": then}, **settings)
    assert {first.started.backend, second.started.backend} == {"opencl", "torch"}
    assert (second.started.step, second.ended.updates, second.ended.eval_mean) == (500, 900, 10)
    assert second.curve("train/spread")
    assert triga.load(second.folder).predict([0, 1, 1, 0], action_mask=[0, 1, 1, 0]) == 2


@pytest.mark.parametrize("algorithm", [long("dqn"), long("td3"), long("sac"), "ppo"])
def test_an_extractor_is_compiled_trained_and_saved(train, algorithm):
    spec = {"env_kwargs": {"actions": USUAL_ACTIONS[algorithm]}}
    short, longer = (
        train("Aim-v0", steps, algorithm, spec=spec, **SETTINGS[algorithm], **FOURIER) for steps in (1, 160)
    )
    assert longer.started.backend == "opencl"
    before, after = short.checkpoint.arrays, longer.checkpoint.arrays
    names = [name for name in after if name.startswith(("online", "target")) and name.endswith("projection.weight")]
    assert len(names) == {"dqn": 2, "td3": 4, "sac": 3, "ppo": 1}[algorithm]
    assert all(after[name].shape == (12, 4) and (after[name] != before[name]).any() for name in names)
    policy = triga.load(longer.folder)
    assert policy.action_space.contains(policy.predict(np.ones(4)))


def test_batched_seeds_of_a_plugin_train_as_each_does_alone(cpu, tmp_path, train):
    spec = {"together": True, "evaluation": {"every": 0, "episodes": 3}}
    alone = train("CartPole-v1", 200, "qrdqn", seed=2, spec=spec, n_quantiles=4)
    parsed = parse_local_spec(alone.checkpoint.metadata["spec"])
    jobs = [Job(spec=parsed, seed=seed, device=cpu, folder=tmp_path / f"seed-{seed}") for seed in (1, 2, 3)]
    batched = train_batched(jobs)
    assert {run.started.reason for run in batched} == {"It is one of 3 runs that share each launch."}
    assert batched[1].curves() == alone.curves() != batched[0].curves()
    assert all(to_c(checkpoints.load(job.folder / checkpoints.POLICY)) for job in jobs)


def test_a_plugins_settings_are_checked_only_where_it_can_be_loaded():
    document = {"env": "CartPole-v1", "algorithm": "QRDQN", "steps": 10, "hyperparameters": {"n_quantiles": 0}}
    assert parse_spec(document, ["qrdqn"]).hyperparameters == {"n_quantiles": 0}
    with pytest.raises(BadInput, match="algorithm: Must be one of"):
        parse_spec(document)
    with pytest.raises(BadInput, match="n_quantiles: Must be greater than or equal to 1"):
        parse_local_spec(document)


def test_a_new_process_loads_the_plugin_of_a_job_and_of_a_saved_policy(cpu, tmp_path, monkeypatch):
    spec = parse_local_spec({"env": "CartPole-v1", "algorithm": "qrdqn", "steps": 10, "backend": "torch"})
    job = Job(spec=spec, seed=1, device=cpu, folder=tmp_path)
    monkeypatch.setattr(registry, "_plugins", {})
    ended = run_job(Job.model_validate_json(job.model_dump_json()), lambda event: None, StopRequest())
    assert ended.state == "finished", ended
    monkeypatch.setattr(registry, "_plugins", {})
    assert triga.load(tmp_path).predict([0, 0, 0, 0]) in (0, 1)


def test_an_extractor_gets_observations_in_their_own_shapes():
    space = spaces.Dict(grid=spaces.Box(0, 1, (2, 3)), pair=spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, (1,))]))
    unflattened = extractors._unflatten(space, torch.arange(10.0)[None])
    assert unflattened["grid"].tolist() == [[[0, 1, 2], [3, 4, 5]]]
    assert [part.tolist() for part in unflattened["pair"]] == [[[6, 7, 8]], [[9]]]


def test_wrappers_apply_in_order_with_their_arguments(train, scripted):
    wrappers = [{"NoisySensors": {"deviation": 0.1}}, {"FrameStackObservation": {"stack_size": 2}}]
    observations = train(scripted(), 5, spec={"wrappers": wrappers}).checkpoint.arrays["replay.observations"]
    # The noise came first, so a stacked frame keeps it.
    np.testing.assert_equal(observations[1:, :4], observations[:-1, 4:])
    assert 0.05 < (observations[:, 4:] - np.arange(5)[:, None]).std() < 0.2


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
    info = tmp_path / "broken-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[triga.algorithms]\nabsent = no_such_module:X\nwrong = json:loads\n")
    monkeypatch.syspath_prepend(tmp_path)
    catalogue = probing.probe(ProbeRequest(spec=None), []).plugins
    assert list(catalogue.algorithms) == [*registry.BUILT_IN_ALGORITHMS, "qrdqn"]
    assert "ModuleNotFoundError" in catalogue.problems[0]
    assert "must name a class" in catalogue.problems[1]
    with pytest.raises(BadInput, match="no policy or checkpoint"):
        triga.load(tmp_path)

"""Whole runs on images."""

import gymnasium
import numpy as np
import pytest

import triga
from tests.interop.test_onnx_export import session_of
from triga.workers.backends import autotuning

SETTINGS = {
    "dqn": {"steps": 1200, "learning_rate": 1e-3, "gamma": 0.3, "target_update_interval": 100, "batch_size": 16},
    "ppo": {"steps": 1536, "n_envs": 4, "n_steps": 32, "batch_size": 32, "n_epochs": 2, "learning_rate": 1e-3},
    "a3c": {"steps": 2400, "n_envs": 4},
}
SETTINGS = {name: {"cnn": "small", "gamma": 0.3, **settings} for name, settings in SETTINGS.items()}
only_opencl = pytest.mark.parametrize("backend", ["opencl"])


@pytest.mark.parametrize("algorithm", SETTINGS)
def test_it_learns_and_its_policy_plays_the_same_in_numpy_and_onnxruntime(train, backend, algorithm):
    run = train("Spot-v0", algorithm=algorithm, **SETTINGS[algorithm])
    assert (run.started.backend, run.warnings) == (backend, [])
    assert run.ended.eval_mean >= 9  # of 10, and 3.3 by chance
    env, policy = gymnasium.make("Spot-v0"), triga.load(run.folder)
    images = np.array([env.reset(seed=seed)[0] for seed in range(30)])
    (actions,) = session_of(run).run(None, {"observation": images})
    assert actions.tolist() == [policy.predict(image) for image in images]
    assert set(actions) == {0, 1, 2}


@only_opencl
@pytest.mark.parametrize(
    ("algorithm", "roles"), [("dqn", "actor@far replay"), ("ppo", "actor actor:torch@far"), ("a3c", "actor actor@far")]
)
def test_a_distributed_run_learns(train, algorithm, roles):
    run = train("Spot-v0", algorithm=algorithm, roles=roles, **SETTINGS[algorithm])
    assert (run.ended.state, run.ended.eval_mean >= 9) == ("finished", True), run.ended


@only_opencl
def test_a_run_resumes_with_its_frames_on_the_other_back_end_and_distributed(train):
    settings = SETTINGS["dqn"] | {"steps": 400, "buffer_size": 150, "n_steps": 2}
    spec = {"log_every": 100, "wrappers": [{"FrameStackObservation": {"stack_size": 2}}]}
    first = train("Spot-v0", stop_at=200, spec=spec, **settings)
    frames = first.checkpoint.arrays["replay.frames"]
    assert (frames.dtype, len(np.unique(frames, axis=0))) == (np.uint8, len(frames))
    assert len(frames) <= 3 * (150 + 16)  # three colours for each step and each episode's start
    second = train("Spot-v0", folder=first.folder, stop_at=300, spec=spec | {"backend": "torch"}, **settings)
    third = train("Spot-v0", folder=first.folder, roles="actor replay", spec=spec, **settings)
    assert [(run.started.step, run.ended.updates, run.warnings) for run in (second, third)] == [
        (200, 50, []),
        (300, 75, []),
    ]


@only_opencl
@pytest.mark.parametrize("slowed", ["opencl", "torch"])
def test_auto_takes_the_back_end_that_it_times_as_the_faster(train, monkeypatch, slowed):
    timed = autotuning._time_step
    monkeypatch.setattr(
        autotuning, "_time_step", lambda backend, *rest: timed(backend, *rest) + (100 if backend.name == slowed else 0)
    )
    started = train("Spot-v0", 20, cnn="small", batch_size=16, spec={"backend": "auto"}).started
    assert {started.backend, slowed} == {"opencl", "torch"}
    assert "timed as the faster" in started.reason


@pytest.mark.parametrize("backend", ["torch"])
@pytest.mark.parametrize(
    ("env", "changes", "message"),
    [
        ("CartPole-v1", {"cnn": "small"}, "cnn: This needs images"),
        ("Spot-v0", {"cnn": "nature"}, "cnn: nature needs at least 36 pixels a side"),
        ("Spot-v0", {"normalize": True}, "normalize: Images stay bytes"),
        ("Spot-v0", {"buffer_size": 10**9, "steps": 10**9}, "GB, and this host has"),
    ],
)
def test_what_cannot_work_is_refused(train, env, changes, message):
    ended = train(env, **changes).ended
    assert (ended.cause, message in ended.reason) == ("refused", True), ended.reason


@pytest.mark.parametrize("backend", ["torch"])
def test_an_image_of_whole_floats_trains_like_one_of_bytes(train):
    runs = [train("Spot-v0", 120, spec={"env_kwargs": {"dtype": dtype}}) for dtype in ("uint8", "float64")]
    assert runs[0].curve("train/loss") == runs[1].curve("train/loss") != {}


@only_opencl
def test_a_game_that_loses_its_preprocessing_to_other_wrappers_is_warned_of(train):
    spec = {"wrappers": [{"TimeLimit": {"max_episode_steps": 5}}], "evaluation": {"every": 0, "episodes": 1}}
    run = train("PongNoFrameskip-v4", 5, "a2c", spec=spec, cnn="small")
    assert any("only if AtariWrapper is the first" in line for line in run.warnings), run.ended

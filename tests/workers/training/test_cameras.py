"""Whole runs on images in a Dict or Tuple, and of critics on images."""

import json
import shutil

import gymnasium
import numpy as np
import pytest

import triga
from tests import camera_environments, harness
from tests.interop.exports import assert_same_actions, c_actions, onnx_actions
from triga.core import checkpoints
from triga.core.documents import read_yaml
from triga.core.spec import Spec
from triga.workers.envs.camera_grasp import ENV_ID
from triga.workers.policies import playback

RELEASED = harness.ROOT / "tests/releases/images-0.1.0"
COMMON = {"cnn": "small", "gamma": 0, "net_arch": [64], "learning_rate": 1e-3}
PPO = COMMON | {"steps": 3072, "n_envs": 8, "n_steps": 32, "batch_size": 64, "n_epochs": 4, "max_grad_norm": 10}
CRITICS = COMMON | {"steps": 2400, "n_envs": 4, "batch_size": 32, "learning_starts": 500, "cnn_output_dim": 32}
CRITICS |= {"learning_rate": 2e-3, "gamma": 0.1}
SOFT, NOISY = CRITICS | {"ent_coef": 0.1}, CRITICS | {"noise_type": "normal", "noise_std": 0.5, "learning_rate": 1e-3}
SETTINGS = {"ppo": PPO, "sac": SOFT, "tqc": SOFT, "td3": NOISY, "ddpg": NOISY}
# With the default momentum, the running statistics would need more updates than this run has.
SETTINGS["crossq"] = SOFT | {"steps": 4000, "policy_delay": 1, "batch_norm_momentum": 0.1, "learning_rate": 1e-3}
EVALUATION = {"evaluation": {"every": 0, "episodes": 10}}
TINY = {"net_arch": [5], "batch_size": 4, "cnn_output_dim": 6, "normalize": True}
TINY_SAC = TINY | {"algorithm": "sac", "learning_starts": 8, "buffer_size": 16, "n_steps": 2}
NESTED = {"env_kwargs": {"space": "nested"}, "log_every": 4}
only_torch = pytest.mark.parametrize("backend", ["torch"])
only_opencl = pytest.mark.parametrize("backend", ["opencl"])


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


@pytest.mark.parametrize("algorithm", ["ppo", *map(long, ("sac", "tqc", "td3", "ddpg"))])
def test_it_learns_from_a_camera_and_a_sensor(train, backend, algorithm):
    run = train(ENV_ID, algorithm=algorithm, spec=EVALUATION, **SETTINGS[algorithm])
    assert run.started.backend == backend
    assert run.ended.eval_mean >= 8, run.ended  # of 10. Either part alone earns 5.


@pytest.mark.long
@pytest.mark.parametrize("backend", ["auto"])
def test_crossq_learns_from_a_camera_on_torch(train):
    run = train(ENV_ID, algorithm="crossq", spec=EVALUATION, **SETTINGS["crossq"])
    assert (run.started.backend, run.ended.eval_mean >= 8) == ("torch", True), run.ended


@only_opencl
def test_opencl_refuses_crossq_with_a_camera(train):
    run = train(ENV_ID, algorithm="crossq", **SETTINGS["crossq"])
    assert run.ended.state == "failed"
    assert "no convolutional networks for CrossQ" in run.ended.reason


@only_torch
def test_the_flattened_image_does_not_solve_the_task(train):
    run = train(ENV_ID, algorithm="ppo", spec=EVALUATION, **PPO | {"cnn": "none"})
    assert run.ended.eval_mean < 7
    assert any("go flattened" in line for line in run.warnings)


@only_torch
def test_nested_images_stay_bytes_and_only_the_other_parts_are_normalised(train, tmp_path):
    run = train("Glimpse-v0", 24, spec=NESTED, **TINY_SAC)
    arrays, metadata = run.checkpoint
    assert (run.ended.state, run.warnings) == ("finished", [])
    assert arrays["normaliser.observations"].shape == (3, 4)
    assert list(metadata["spaces"]["preprocessing"]["offsets"]) == ["3"]
    assert [arrays[f"replay.{name}"].shape for name in ("observations", "image0", "next_image1")] == [
        (16, 4),
        (16, 3),
        (16, 1),
    ]
    # Four episodes of four steps have 20 observations, and each frame follows its length.
    assert arrays["replay.frames"].nbytes == 20 * (3 * (4 + 21 * 23) + 4 + 20 * 22)
    assert {name.split(".")[1] for name in arrays if name.startswith("target.")} >= {"critic_features"}

    policy, file = triga.load(run.folder), checkpoints.load(run.folder / checkpoints.POLICY)
    env = gymnasium.make("Glimpse-v0", space="nested")
    samples = [(env.reset(seed=seed)[0], None) for seed in range(5)]
    expected = np.array([policy.predict(observation) for observation, _ in samples])
    assert len(np.unique(expected)) == 5
    assert_same_actions(onnx_actions(file, samples), expected)
    assert_same_actions(c_actions(file, samples, tmp_path, "triga_act_double", np.float64), expected)
    replayed = playback.evaluate_saved(Spec.model_validate(metadata["spec"]), file, 3, None, {})
    assert replayed.metrics["eval/mean_reward"] == run.ended.eval_mean


@pytest.mark.long
@only_opencl
def test_a_run_resumes_on_the_other_back_end_and_in_every_role(train):
    env, settings = f"{camera_environments.__name__}:Glimpse-v0", TINY_SAC | {"steps": 64, "n_envs": 2}
    first = train(env, stop_at=16, spec=NESTED, **settings)
    torch_spec = NESTED | {"backend": "torch", "env_processes": 2}
    second = train(env, folder=first.folder, stop_at=32, spec=torch_spec, **settings)
    third = train(env, folder=first.folder, roles="actor@far replay learner:torch", spec=NESTED, **settings)
    assert [run.ended.state for run in (second, third)] == ["stopped", "finished"], (second.ended, third.ended)
    assert [(run.started.step, run.ended.updates, run.warnings) for run in (second, third)] == [
        (16, 12, []),
        (32, 28, []),
    ]


@pytest.mark.long
@pytest.mark.parametrize(
    ("algorithm", "settings"), [("a3c", {"n_envs": 2}), ("a2c", {}), ("dqn", {"learning_starts": 8, "batch_size": 4})]
)
def test_the_other_algorithms_take_a_dict_with_an_image(train, algorithm, settings):
    spec = {"env_kwargs": {"discrete": True}}
    run = train(ENV_ID, 20, algorithm, spec=spec, normalize=True, cnn_output_dim=6, **settings)
    assert (run.ended.state, run.ended.updates > 0) == ("finished", True), run.ended
    assert run.checkpoint.arrays["online.actor.0.weight"].shape == (64, 1 + 6)


@only_torch
@pytest.mark.parametrize(
    ("part", "cause"),
    [(np.zeros((20, 21, 1)), r"of shape (20, 21, 1)"), (np.full((20, 20, 1), 0.5), "that is not whole numbers")],
)
def test_a_wrong_image_is_named(train, monkeypatch, part, cause):
    result = ({"camera": part, "speed": np.zeros(2)}, 0.0, False, False, {})
    monkeypatch.setattr(camera_environments.Glimpse, "step", lambda *_: result)
    assert f"returned an observation['camera'] {cause}" in train("Glimpse-v0", 8, "a2c").ended.reason


def has_cnn(folder):
    arrays = checkpoints.load(folder / "seed-1" / checkpoints.POLICY).arrays
    return any(name.startswith("online.features.") for name in arrays)


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_what_release_0_1_0_flattened_stays_flattened_and_a_new_spec_does_not(tmp_path, name):
    folder = shutil.copytree(RELEASED / name, tmp_path / "released")
    written, resolved = (read_yaml(path.read_bytes()) for path in (RELEASED / f"{name}.yaml", folder / "spec.yaml"))
    file = checkpoints.load(folder / "seed-1" / checkpoints.POLICY)
    replayed = playback.evaluate_saved(Spec.model_validate(file.metadata["spec"]), file, 2, None, {})
    recorded = json.loads((folder / "seed-1/run.json").read_text())["eval_mean"]
    assert replayed.metrics["eval/mean_reward"] == pytest.approx(recorded, abs=1e-5)
    policy = triga.load(folder)
    policy.observation_space.seed(0)
    samples = [(policy.observation_space.sample(), None) for _ in range(9)]
    assert_same_actions(onnx_actions(file, samples), np.array([policy.predict(sample) for sample, _ in samples]))

    def trains_cnn(spec, out, **options):
        triga.train(spec, out=out, progress=False, **options)
        return has_cnn(out)

    assert not trains_cnn(resolved | {"steps": 12}, folder, resume=True)
    assert not trains_cnn(written | {"steps": 16}, folder, resume=True)
    assert not trains_cnn(resolved, tmp_path / "repeated")
    assert not trains_cnn(tmp_path / "repeated/spec.yaml", tmp_path / "repeated again")
    assert not trains_cnn(written | {"init_from": str(RELEASED / name)}, tmp_path / "started from")
    assert trains_cnn(written, tmp_path / "new")
    assert trains_cnn(tmp_path / "new/spec.yaml", tmp_path / "new again")

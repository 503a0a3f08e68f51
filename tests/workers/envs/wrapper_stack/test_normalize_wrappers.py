"""Gymnasium's NormalizeObservation and NormalizeReward: their statistics travel with checkpoints and policies."""

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

import triga
from tests.interop.test_onnx_export import session_of
from tests.workers.envs import custom_envs
from tests.workers.envs.custom_envs import Drain
from triga.core import checkpoints
from triga.core.spec import Spec, parse_spec
from triga.workers.envs import check
from triga.workers.envs.user_code import imports
from triga.workers.policies import playback

pytestmark = pytest.mark.parametrize("backend", ["torch"])
LEARNS = {"n_steps": 40, "learning_rate": 5e-3, "gamma": 0, "net_arch": [8], "use_rms_prop": False}
OBSERVATIONS = "normaliser.observations"


def play(env, act):
    observation, _ = env.reset()
    total = 0
    for _ in range(20):
        observation, reward, *_ = env.step(act(observation))
        total += reward
    return total


def as_saved_by_the_first_release(run):
    for path in run.folder.glob("*.safetensors"):
        checkpoint = checkpoints.load(path)
        checkpoint.metadata["spaces"].pop("preprocessing", None)
        checkpoints.save(path, checkpoint)
    return run


def test_the_saved_policy_scores_what_the_run_said_wherever_it_is_played(train, score, tmp_path, caplog):
    run = train("NormalizedDrain-v0", 1200, "a2c", **LEARNS)
    assert run.ended.eval_mean == 20
    assert score(run).returns == [20, 20, 20]

    policy = triga.load(run.folder)
    assert "prepare_env" in caplog.text
    assert play(Drain(), policy.predict) == 20
    assert play(policy.prepare_env(gymnasium.make("NormalizedDrain-v0")), policy.predict) == 20

    session = session_of(run)
    assert play(Drain(), lambda observation: session.run(None, {"observation": observation[None]})[0][0]) == 20

    checkpoint = checkpoints.load_weights(run.folder, "")
    spec = Spec.model_validate(checkpoint.metadata["spec"])
    assert playback.record_video(spec, checkpoint, tmp_path / "video.webm").score == 20


@pytest.mark.parametrize(
    ("algorithm", "arguments"),
    [
        ("a2c", {"n_envs": 2}),
        pytest.param("a2c", {"n_envs": 2, "spec": {"env_processes": 1}}, marks=pytest.mark.long),
        ("a2c", {"n_envs": 2, "roles": "actor actor evaluator"}),
        ("a3c", {"n_envs": 2, "roles": "actor actor"}),
        ("dqn", {"roles": "actor replay"}),
    ],
)
def test_all_copies_share_one_set_of_statistics(train, score, monkeypatch, algorithm, arguments):
    monkeypatch.setattr(imports, "subprocess_arguments", lambda: ([custom_envs.__file__], None))
    run = train("NormalizedDrain-v0", 200, algorithm, **arguments)
    count, mean, _ = run.checkpoint.arrays[OBSERVATIONS][:, 0]
    assert (count, mean) == (pytest.approx(200, abs=12), pytest.approx(1080.5, abs=1.5))
    assert score(run).metrics["eval/mean_reward"] == run.ended.eval_mean


def test_resuming_and_init_from_go_on_with_the_statistics(train):
    first = train("NormalizedDrain-v0", 100, "a2c")
    later = train("NormalizedDrain-v0", 100, "a2c", spec={"init_from": str(first.folder)})
    resumed = train("NormalizedDrain-v0", 200, "a2c", folder=first.folder)
    assert [run.checkpoint.arrays[OBSERVATIONS][0, 0] for run in (later, resumed)] == pytest.approx([200, 200], abs=3)


def test_the_usual_stack_of_normalising_and_clipping_trains_like_normalize(train, register):
    def make():
        env = wrappers.NormalizeObservation(wrappers.RecordEpisodeStatistics(Drain()))
        env = wrappers.TransformObservation(env, lambda values: np.clip(values, -1, 1), env.observation_space)
        return wrappers.TransformReward(wrappers.NormalizeReward(env), lambda reward: np.clip(reward, -2, 2))

    wrapped = train(register(make), 100, "a2c")
    plain = train("Drain-v0", 100, "a2c", normalize={"clip_obs": 1, "clip_reward": 2})
    assert "normaliser.returns" in wrapped.checkpoint.arrays
    np.testing.assert_equal(wrapped.checkpoint.arrays, plain.checkpoint.arrays)
    assert wrapped.curve("rollout/ep_rew_mean") == plain.curve("rollout/ep_rew_mean")


def test_frames_can_be_stacked_around_it(train, score):
    run = train("NormalizedDrain-v0", 100, "a2c", spec={"wrappers": [{"FrameStackObservation": {"stack_size": 2}}]})
    assert run.checkpoint.arrays[OBSERVATIONS][1] == pytest.approx([1082, 0, 1080.5, 0], abs=1)


class Halved(gymnasium.Wrapper):
    def step(self, action):
        observation, *rest = self.env.step(action)
        return observation / 2, *rest


@pytest.mark.parametrize("wrap", [Halved, lambda env: wrappers.TransformObservation(env, np.tanh, None)])
def test_a_wrapper_that_needs_the_normalised_values_is_refused_at_launch(train, register, wrap):
    env = register(lambda: wrap(custom_envs.normalized_drain()))
    ended = train(env, 20, "a2c").ended
    assert ended.cause == "refused"
    assert "changes the normalised observations" in ended.reason
    assert "normalize: true" in ended.reason
    launch_errors = check.probe_spec(parse_spec({"env": env, "algorithm": "a2c", "steps": 20})).launch_errors
    assert "normalize: true" in launch_errors[0].message


def test_frozen_statistics_are_a_fixed_function_and_stay(train, register):
    def make():
        env = custom_envs.normalized_drain()
        env.obs_rms.mean[:], env.update_running_mean = [1100, 0], False
        return env

    stored = train(register(make), 5).checkpoint.arrays
    assert OBSERVATIONS not in stored
    assert stored["replay.observations"][:, 0].tolist() == [0, -1, -2, -3, -4]


def test_normalize_reward_that_cannot_be_replaced_stays_and_is_warned_of(train, register):
    env = register(lambda: wrappers.TransformReward(wrappers.NormalizeReward(Drain()), np.tanh))
    run = train(env, 40, "a2c")
    assert "statistics of NormalizeReward are not saved" in run.warnings[0]
    assert run.ended.eval_mean in range(21)


def test_a_run_of_the_first_release_resumes_and_plays_with_its_wrapper_running(train, register, score):
    wrap = [lambda env: env]
    env = register(lambda: wrap[0](Drain()))
    old = as_saved_by_the_first_release(train(env, 10))
    wrap[0] = lambda env: Halved(wrappers.NormalizeObservation(env))

    resumed = train(env, 20, folder=old.folder)
    assert resumed.ended.state == "finished"
    assert np.abs(resumed.checkpoint.arrays["replay.observations"][10:]).max() < 5
    warnings = []
    score(resumed, warnings.append)
    assert "did not save the statistics" in warnings[0]
    assert warnings[0] in resumed.warnings

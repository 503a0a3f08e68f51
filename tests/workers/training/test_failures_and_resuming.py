"""What a run keeps when something goes wrong, and what it says when it resumes."""

import gymnasium
import numpy as np
import pytest

import triga
from tests import environments
from tests.marks import long
from tests.workers.training.test_trainer import reset_by_itself
from triga.core import checkpoints
from triga.core.protocol import Saved
from triga.workers.training import trainer

OFTEN = {"evaluation": {"every": 50, "episodes": 1}}


def test_an_error_in_the_environment_leaves_a_checkpoint_and_the_best_policy(train):
    failed = train("Echo-v0", 400, spec={**OFTEN, "env_kwargs": {"fail_at": 300}})
    assert (failed.ended.cause, failed.checkpoint.metadata["step"]) == ("environment", 299)
    assert checkpoints.load(failed.folder / checkpoints.BEST).metadata["eval_mean"] == max(
        failed.curve("eval/mean_reward").values()
    )
    mended = train("Echo-v0", 400, folder=failed.folder, spec=OFTEN)
    assert (mended.started.step, mended.ended.state, mended.ended.updates) == (299, "finished", 75)
    assert "env_kwargs was {'fail_at': 300}" in mended.warnings[0]


def test_a_run_that_diverges_keeps_its_best_policy(train):
    outcome = train("Echo-v0", 400, spec=OFTEN, learning_rate=1e30)
    assert outcome.ended.cause == "diverged"
    assert triga.load(outcome.folder / checkpoints.BEST).predict(np.ones(4)) in (0, 1)


def test_a_simulator_that_dies_of_the_same_ctrl_c_is_a_stop(train, scripted):
    def interrupt(env, values):
        if len(env.actions) == 150:
            train.stop.requested = True
            raise BrokenPipeError

    outcome = train(scripted(edit=interrupt))
    assert (outcome.ended.state, outcome.checkpoint.metadata["step"]) == ("stopped", 149)


def test_a_checkpoint_does_not_wait_for_a_point(train, monkeypatch):
    monkeypatch.setattr(trainer, "_MIN_SECONDS_BETWEEN_CHECKPOINTS", 0.01)
    outcome = train("Echo-v0", 20, spec={"log_every": 20, "checkpoint_seconds": 0, "env_kwargs": {"delay": 0.011}})
    assert any(0 < event.step < 20 for event in outcome.events if isinstance(event, Saved))
    assert list(outcome.curve("time/fps")) == [20]


class ConnectsInReset(environments.Licensed):
    def __init__(self):
        environments.Echo.__init__(self)
        self.connected = False

    def reset(self, **arguments):
        if not self.connected:
            assert not environments.Licensed.in_use, "the licence is in use"
            self.connected = environments.Licensed.in_use = True
        return super().reset(**arguments)


gymnasium.register("ConnectsInReset-v0", ConnectsInReset, max_episode_steps=10)


def test_an_evaluation_that_cannot_reset_is_refused_before_training(train):
    ended = train("ConnectsInReset-v0", spec=OFTEN, action_masks=False).ended
    assert (ended.cause, ended.steps) == ("refused", 0)
    assert "every: 0" in ended.reason


def test_a_last_observation_in_info_goes_through_the_wrappers(train, scripted):
    env, stacked = scripted(ending="truncated", edit=reset_by_itself), [{"FrameStackObservation": {"stack_size": 2}}]
    stored = train(env, 5, spec={"wrappers": stacked}).checkpoint.arrays
    assert stored["replay.next_observations"][:, [0, 4]].tolist() == [[0, 1], [1, 2], [2, 3], [3, 4], [4, 5]]


def test_a_folder_gives_its_newest_weights(train):
    folder = train("Echo-v0", 200).folder
    assert checkpoints.find_weights(folder, "").name == checkpoints.POLICY
    train("Echo-v0", 400, folder=folder, stop_at=300)
    assert checkpoints.find_weights(folder, "").name == checkpoints.checkpoint_name(300)


def test_resuming_refuses_other_actions_and_says_when_there_is_nothing_to_resume(train, scripted, tmp_path):
    env = scripted(action_space=gymnasium.spaces.Box(-2, 2))
    first = train(env, 10, "a2c", folder=tmp_path / "new")
    assert "no checkpoint to resume from" in first.warnings[0]
    rescaled = {"wrappers": [{"RescaleAction": {"min_action": -1, "max_action": 1}}]}
    assert "The file has action_space" in train(env, 20, "a2c", folder=first.folder, spec=rescaled).ended.reason


@pytest.mark.parametrize(
    ("edit", "steps", "warning"),
    [
        (None, 50, "made no update"),
        (lambda env, values: values.update(info={"action_mask": [1, 0]}), 200, "from reset too"),
    ],
)
def test_a_run_says_what_it_left_unused(train, scripted, edit, steps, warning):
    (only,) = train(scripted(edit=edit), steps).warnings
    assert warning in only


COMPILED_CASES = {
    "dqn": ("CartPole-v1", {"n_envs": 2, "n_steps": 3, "prioritized_replay": True, "learning_rate": "lin_1e-3"}),
    "td3": ("Pendulum-v1", {"noise_type": "ornstein-uhlenbeck", "normalize": True, "batch_size": 16}),
    "sac": ("MountainCarContinuous-v0", {"train_freq": 7, "gradient_steps": 3, "batch_size": 16}),
    "ppo": ("Acrobot-v1", {"n_envs": 2, "n_steps": 50, "batch_size": 20, "normalize": True}),
}


@pytest.mark.parametrize("backend", ["opencl"])
@pytest.mark.parametrize("algorithm", [long(name) if name == "sac" else name for name in COMPILED_CASES])
def test_a_run_on_a_compiled_env_that_is_paused_within_episodes_ends_bit_for_bit_the_same(train, algorithm):
    env, settings = COMPILED_CASES[algorithm]

    def run(**pause):
        return train(
            env, 900, algorithm, spec={"log_every": 30, "native_env": True}, net_arch=[16], **settings, **pause
        )

    whole, first = run(), run(stop_at=150)
    second = run(folder=first.folder, stop_at=570)
    last = run(folder=first.folder)
    assert [outcome.ended.steps for outcome in (first, second, last)] == [150, 570, 900]
    np.testing.assert_equal(last.checkpoint.arrays, whole.checkpoint.arrays)
    for name, curve in whole.curves().items():
        assert first.curve(name) | second.curve(name) | last.curve(name) == curve

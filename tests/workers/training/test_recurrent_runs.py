"""Recurrent PPO in whole runs, on both back ends."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from tests.marks import long

SETTINGS = {
    "n_envs": 4, "n_steps": 16, "batch_size": 32, "n_epochs": 3, "learning_rate": 1e-2, "gamma": 0.9, "net_arch": [],
    "lstm_hidden_size": 16,
}  # fmt: skip
only_opencl = pytest.mark.parametrize("backend", ["opencl"])


class Recall(gymnasium.Env):
    """Shows a sign once, and pays for naming it three steps later. The mask forbids a third answer, which raises."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.answer = 0, self.np_random.integers(2)
        return np.float32([2 * self.answer - 1, 0]), {}

    def action_masks(self):
        return [True, True, False]

    def step(self, action):
        assert action < 2, "the mask forbids that"
        self.time += 1
        is_over = self.time == 4
        return np.float32([0, self.time == 3]), float(is_over and action == self.answer), is_over, False, {}


gymnasium.register("Recall-v0", Recall, max_episode_steps=10)
JUDGED = {"evaluation": {"every": 0, "episodes": 40}}


@pytest.mark.parametrize("cell", ["lstm", long("gru")])
def test_it_recalls_a_sign_that_it_no_longer_sees(train, cell):
    assert train("Recall-v0", 1920, "ppo_lstm", spec=JUDGED, rnn_type=cell, **SETTINGS).ended.eval_mean == 1


@pytest.mark.parametrize("backend", ["torch"])
def test_ppo_without_memory_can_only_guess(train):
    settings = {name: value for name, value in SETTINGS.items() if name != "lstm_hidden_size"}
    assert train("Recall-v0", 1920, "ppo", spec=JUDGED, **settings).ended.eval_mean < 0.75


@only_opencl
def test_actors_on_other_back_ends_keep_their_own_states(train):
    settings = SETTINGS | {"n_steps": 15, "batch_size": 60, "n_epochs": 1}  # Episodes outlast a rollout.
    run = train(
        "Recall-v0", 300, "ppo_lstm", roles="actor:torch actor:torch@far", spec={"backend": "torch"}, **settings
    )
    # The learner's pass through each sequence must find the probabilities that the actors' stored states give.
    assert max(run.curve("train/approx_kl").values()) < 1e-9
    saved = run.checkpoint.arrays
    carried = saved["replay.next_states"] * saved["replay.continues"][:, None]
    np.testing.assert_array_equal(saved["replay.states"][4:], carried[:-4])


@pytest.mark.long
@only_opencl
@pytest.mark.parametrize("placement", [{"roles": "actor actor:torch@far evaluator"}, {"threads": 2}])
def test_it_learns_on_other_placements(train, placement):
    assert train("Recall-v0", 1920, "ppo_lstm", spec=JUDGED, **placement, **SETTINGS).ended.eval_mean == 1


def test_a_run_that_stopped_within_a_rollout_resumes_on_the_other_back_end(train, backend):
    spec = JUDGED | {"log_every": 8}
    stopped = train("Recall-v0", 128, "ppo_lstm", stop_at=88, spec=spec, **SETTINGS)
    before = stopped.checkpoint.arrays["replay.states"][:24]
    other = {"backend": "torch" if backend == "opencl" else "opencl"}
    saved = train("Recall-v0", 128, "ppo_lstm", folder=stopped.folder, spec=spec | other, **SETTINGS).checkpoint.arrays
    np.testing.assert_array_equal(saved["replay.states"][:24], before)
    assert before[20:].all()
    assert not saved["replay.states"][24:28].any()  # The environments began new episodes.


@pytest.mark.long
@only_opencl
def test_a_compiled_environment_resumes_its_episodes_with_their_states(train):
    arguments = {"spec": {"log_every": 8, "native_env": True}, **SETTINGS}
    folder = train("CartPole-v1", 256, "ppo_lstm", stop_at=88, **arguments).folder
    resumed, whole = (train("CartPole-v1", 256, "ppo_lstm", folder=at, **arguments) for at in (folder, None))
    assert whole.checkpoint.arrays["episodes.states"].any()
    np.testing.assert_equal(resumed.checkpoint.arrays, whole.checkpoint.arrays)

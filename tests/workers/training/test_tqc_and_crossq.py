"""TQC and CrossQ in whole runs, on tasks that need the quantiles and the batch renormalisation."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import triga
from tests.marks import long
from triga.core import checkpoints
from triga.core.protocol import Log


class Gamble(gymnasium.Env):
    """A positive action leads to a bet that pays 3 or -1, and any other to a sure 0.25. The bet's mean is higher."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.choice = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        if self.choice:
            reward = self.np_random.choice([3.0, -1.0]) if self.choice > 0 else 0.25
            return np.zeros(1, np.float32), reward, True, False, {}
        self.choice = 1 if action[0] > 0 else -1
        return np.float32([self.choice]), 0.0, False, False, {}


class FaintSignal(gymnasium.Env):
    """The right action is 0.5 or -0.5, which the observation shows by lying 0.05 above or below 20."""

    observation_space = spaces.Box(19, 21, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign = self.np_random.choice([-1, 1])
        return np.float32([20 + 0.05 * self.sign]), {}

    def step(self, action):
        return np.float32([20 - 0.05 * self.sign]), -abs(action[0] - 0.5 * self.sign), True, False, {}


gymnasium.register("Gamble-v0", Gamble)
gymnasium.register("FaintSignal-v0", FaintSignal)
SMALL = {"net_arch": {"pi": [8], "qf": [24]}, "batch_size": 32, "learning_rate": 0.01, "learning_starts": 200}
SMALL |= {"ent_coef": 0.02, "n_envs": 2}
TQC = SMALL | {"n_quantiles": 6, "top_quantiles_to_drop_per_net": 3, "tau": 0.1}
CROSSQ = SMALL | {"policy_delay": 2, "batch_norm_momentum": 0.1, "renorm_warmup_steps": 60}
RUNS = {"tqc": ("Gamble-v0", TQC), "crossq": ("FaintSignal-v0", CROSSQ)}


def first_action(outcome):
    return triga.load(outcome.folder).predict([0.0]).item()


def error_on_signal(outcome):
    return np.abs(triga.load(outcome.folder).predict([[19.95], [20.05]]).ravel() - [-0.5, 0.5]).max()


def test_truncated_quantiles_avoid_a_bet(train):
    assert first_action(train("Gamble-v0", 800, "tqc", **TQC)) < -0.2


@pytest.mark.long
def test_with_all_quantiles_it_takes_the_bet(train):
    assert first_action(train("Gamble-v0", 800, "tqc", **TQC | {"top_quantiles_to_drop_per_net": 0})) > 0.2


def test_batch_renormalisation_finds_a_faint_signal(train):
    outcome = train("FaintSignal-v0", 800, "crossq", **CROSSQ)
    assert error_on_signal(outcome) < 0.2
    assert outcome.ended.eval_mean > -0.2
    assert not any(name.startswith("target.") for name in outcome.checkpoint.arrays)


@pytest.mark.long
def test_without_it_the_signal_is_missed(train):
    assert error_on_signal(train("FaintSignal-v0", 800, "crossq", **SMALL, policy_delay=2, batch_norm=False)) > 0.4


@pytest.mark.parametrize("backend", [long("opencl"), "torch"])
def test_the_running_statistics_reach_a_split_runs_actor(train):
    outcome = train("FaintSignal-v0", 900, "crossq", roles="actor", **CROSSQ)
    assert list(outcome.curve("rollout/ep_rew_mean").values())[-1] > -0.3  # Any constant action gets -0.5.


@pytest.mark.parametrize("algorithm", RUNS)
def test_a_resumed_run_ends_like_one_that_was_never_stopped(train, algorithm, backend):
    """Exactly on the same back end, and nearly on the other. The episodes are alike, since they last one step."""
    settings = RUNS[algorithm][1] | {"learning_starts": 20, "learning_rate": 1e-3}
    name = f"Constant{algorithm}{backend}-v0"
    gymnasium.register(name, lambda: gymnasium.wrappers.TimeLimit(Gamble(), 1))

    def run(on, **arguments):
        return train(name, 60, algorithm, spec={"log_every": 20, "backend": on}, **settings, **arguments)

    whole = run(backend)
    same, other = (
        run(on, folder=run(backend, stop_at=40).folder) for on in (backend, *{"opencl", "torch"} - {backend})
    )
    np.testing.assert_equal(same.checkpoint.arrays, whole.checkpoint.arrays)
    assert other.checkpoint.arrays.keys() == whole.checkpoint.arrays.keys()
    assert other.curve("train/critic_loss")[60] == pytest.approx(whole.curve("train/critic_loss")[60], rel=1e-2)


@pytest.mark.parametrize("backend", ["torch"])
def test_init_from_takes_the_running_statistics(train):
    path = train("FaintSignal-v0", 220, "crossq", **CROSSQ).folder / checkpoints.POLICY
    again = train("FaintSignal-v0", 2, "crossq", spec={"init_from": str(path)}, **CROSSQ)
    assert any(isinstance(event, Log) and "Starting from" in event.line for event in again.events)
    arrays = checkpoints.load(path).arrays
    assert arrays["online.actor.0.renorm.steps"] == 5
    np.testing.assert_equal({name: again.checkpoint.arrays[name] for name in arrays}, arrays)


@pytest.mark.long
@pytest.mark.parametrize("backend", ["opencl"])
def test_two_learners_share_tqcs_batch(train):
    outcome = train("Gamble-v0", 1000, "tqc", roles="actor replay learner", **TQC)
    assert outcome.ended.state == "finished", outcome.ended
    assert first_action(outcome) < -0.2

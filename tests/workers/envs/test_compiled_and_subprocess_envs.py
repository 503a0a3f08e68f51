"""Where an environment is stepped: inside the kernel, in this process, or in others."""

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

from triga.workers.daemon.devices import merging
from triga.workers.envs.user_code import imports

on_opencl = pytest.mark.parametrize("backend", ["opencl"])


@on_opencl
@pytest.mark.parametrize("env", ["CartPole-v1", "CartPole-v0"])
@pytest.mark.filterwarnings("ignore:.*out of date")
def test_auto_steps_the_plain_environment_in_the_kernel_and_evaluates_on_gymnasium(train, env):
    outcome = train(env, 2000, spec={"env_kwargs": {"max_episode_steps": 5.0}})
    assert outcome.started.native_env
    assert (outcome.ended.steps, outcome.ended.updates) == (2000, 475)
    for name in ("rollout/ep_rew_mean", "rollout/ep_len_mean", "eval/mean_ep_length"):
        assert set(outcome.curve(name).values()) == {5}


@on_opencl
def test_the_kernel_counts_rounds_in_episodes_too(train):
    settings = {"train_freq": [3, "episode"], "gradient_steps": -1, "learning_starts": 20}
    spec = {"env_kwargs": {"max_episode_steps": 5}}
    for native_env in (True, False):
        assert train("CartPole-v1", 100, spec={**spec, "native_env": native_env}, **settings).ended.updates == 75


class Heavier(CartPoleEnv):
    pass


def with_a_new_step(monkeypatch):
    original = CartPoleEnv.step
    monkeypatch.setattr(CartPoleEnv, "step", lambda self, action: original(self, 1 - action))


def with_other_gravity():
    env = CartPoleEnv()
    env.gravity = 3.7
    return env


gymnasium.register("Heavier-v0", Heavier, max_episode_steps=50)
gymnasium.register("Mars-v0", with_other_gravity, max_episode_steps=50)


@on_opencl
@pytest.mark.parametrize(
    ("env", "spec", "patch", "reason"),
    [
        ("CartPole-v1", {"env_kwargs": {"sutton_barto_reward": True}}, None, "_sutton_barto_reward"),
        ("CartPole-v1", {"wrappers": ["FlattenObservation"]}, None, "wrapped in FlattenObservation"),
        ("CartPole-v1", {"env_kwargs": {"max_episode_steps": -1}}, None, "time limit"),
        ("CartPole-v1", {}, with_a_new_step, "differs from Gymnasium's own in step"),
        ("Mars-v0", {}, None, "in gravity"),
        ("Heavier-v0", {}, None, "Only CartPole"),
    ],
)
def test_a_modified_environment_is_never_replaced(train, monkeypatch, env, spec, patch, reason):
    if patch:
        patch(monkeypatch)
    started = train(env, 10, spec=spec).started
    assert not started.native_env
    assert reason in started.native_env_reason
    ended = train(env, 10, spec={**spec, "native_env": True}).ended
    assert ended.cause == "refused"
    assert ended.reason == f"native_env: It needs the environment inside the kernel. {started.native_env_reason}"


@pytest.fixture
def modules(monkeypatch):
    monkeypatch.setattr(imports, "subprocess_arguments", lambda: (["tests.environments"], None))


def test_processes_give_the_same_run_as_one(train, modules):
    children = set(psutil.Process().children())
    alone, apart = (train("Echo-v0", 300, n_envs=3, spec={"env_processes": count}) for count in (0, 2))
    assert apart.curves() == alone.curves()
    assert "info/right" in apart.curves()
    np.testing.assert_equal(apart.checkpoint.arrays, alone.checkpoint.arrays)
    assert set(psutil.Process().children()) <= children


@on_opencl
@pytest.mark.parametrize(
    ("how", "reason"),
    [("raise", "At copy 1's step 9, the environment Echo-v0 raised RuntimeError"), ("segfault", "killed by SIGSEGV")],
)
def test_an_error_in_a_subprocess_fails_the_run_with_its_cause(train, modules, how, reason):
    spec = {"env_processes": 2, "env_kwargs": {"fail_at": 9, "how": how}}
    ended = train("Echo-v0", 300, n_envs=3, spec=spec).ended
    assert (ended.state, ended.cause, ended.steps) == ("failed", "environment", 24)
    assert reason in ended.reason
    assert ("environments.py" in ended.traceback) == (how == "raise")


@on_opencl
def test_a_simulator_with_one_licence_can_step_in_a_process(train, modules, tmp_path):
    spec = {"env_processes": 1, "env_kwargs": {"path": str(tmp_path / "licence")}}
    assert train("Locked-v0", 10, spec=spec).ended.state == "finished"


@on_opencl
@pytest.mark.skipif(merging.usable_cores() < 2, reason="there is one core")
def test_a_wide_network_takes_its_threads_and_a_narrow_one_says_that_it_does_not(train):
    one, two = (train("Pendulum-v1", 110, "sac", threads=threads) for threads in (1, 2))
    assert (one.started.threads, two.started.threads, two.warnings) == (1, 2, [])
    assert two.curve("train/critic_loss") == pytest.approx(one.curve("train/critic_loss"), rel=1e-3)
    assert "uses 1 of 2 threads" in train("CartPole-v1", 10, threads=2).warnings[0]

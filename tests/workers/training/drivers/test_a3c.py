"""The A3C driver, with its environments in this process, in subprocesses and with remote actors."""

import gymnasium
import numpy as np
import pytest

from tests.environments import Echo
from triga.core.protocol import RunStatistics
from triga.kernels.opencl.network_service import NetworkService
from triga.workers.backends import opencl_kernels
from triga.workers.envs.user_code import imports

QUICK = {"n_envs": 4, "gamma": 0.5, "learning_rate": 1e-3}
only_opencl = pytest.mark.parametrize("backend", ["opencl"])


class MaskFromStepOnly(Echo):
    def step(self, action):
        *outcome, info = super().step(action)
        return *outcome, info | {"action_mask": [1, 1]}


gymnasium.register("MaskFromStepOnly-v0", MaskFromStepOnly, max_episode_steps=10)


def final_return(run):
    """This is taken from training, since an untrained policy's greedy choices may be right by luck."""
    return list(run.curve("rollout/ep_rew_mean").values())[-1]


@pytest.mark.parametrize(("env", "arguments", "enough"), [("Echo-v0", {}, 9), ("Aim-v0", {"actions": "Centred"}, 5)])
def test_it_learns_and_reports_its_inferences_and_lag(train, env, arguments, enough):
    """Chance scores 5 and 3."""
    run = train(env, 8000, "a3c", spec={"log_every": 400, "env_kwargs": arguments}, ent_coef=0, **QUICK)
    assert final_return(run) > enough
    assert min(run.curve("time/inferences_per_second").values()) > 0
    assert 0 < np.mean(list(run.curve("train/policy_lag").values())) < 4


@pytest.fixture
def _unchecked_kernels(monkeypatch):
    """The check against torch would call the methods that a test has replaced."""
    monkeypatch.setattr(opencl_kernels, "require_checked", lambda request: None)


@only_opencl
@pytest.mark.usefixtures("_unchecked_kernels")
@pytest.mark.parametrize("ending", ["terminated", "truncated"])
def test_returns_look_past_a_time_limit_and_no_further_than_a_termination(train, scripted, monkeypatch, ending):
    batches, forward = [], NetworkService.forward_with_snapshots

    def always_worth_8(*arguments):
        outputs = forward(*arguments)
        outputs[:, -1] = 8
        return outputs

    monkeypatch.setattr(NetworkService, "forward_with_snapshots", always_worth_8)
    monkeypatch.setattr(
        NetworkService, "train_with_snapshot", lambda _, snapshot, batch, progress: batches.append(batch)
    )
    train(scripted(ending=ending), 40, "a3c", n_envs=1, n_steps=3, gamma=0.5)
    returns_by_step = set()
    for batch in batches:
        returns_by_step |= set(zip(batch.observations[:, 0].tolist(), batch.returns.tolist(), strict=True))
    last_steps = {(3, 1.5), (4, 1)} if ending == "terminated" else {(3, 3.5), (4, 5)}
    assert returns_by_step == {(0, 2.75), (1, 3.5), (2, 5)} | last_steps


@only_opencl
@pytest.mark.usefixtures("_unchecked_kernels")
def test_an_agent_acts_and_is_trained_with_one_snapshot_which_nothing_overwrites_meanwhile(train, monkeypatch):
    written, acted, lags = {}, {}, []
    save, forward, learn = (
        NetworkService.save_snapshot,
        NetworkService.forward_with_snapshots,
        NetworkService.train_with_snapshot,
    )

    def spy_on_save(server, snapshot):
        written[snapshot] = server.updates
        save(server, snapshot)

    def spy_on_forward(server, snapshots, observations):
        for snapshot, observation in zip(snapshots[:4], observations, strict=False):
            acted[observation.tobytes()] = written[snapshot]
        return forward(server, snapshots, observations)

    def spy_on_train(server, snapshot, batch, progress):
        assert {acted[observation.tobytes()] for observation in batch.observations} == {written[snapshot]}
        lags.extend([server.updates - written[snapshot]] * len(batch.observations))
        learn(server, snapshot, batch, progress)

    for name, spy in (
        ("save_snapshot", spy_on_save),
        ("forward_with_snapshots", spy_on_forward),
        ("train_with_snapshot", spy_on_train),
    ):
        monkeypatch.setattr(NetworkService, name, spy)
    run = train("CartPole-v1", 800, "a3c", spec={"log_every": 800}, **QUICK)
    assert run.ended.state == "finished", run.ended.traceback
    assert run.curve("train/policy_lag") == {800: pytest.approx(np.mean(lags))}
    assert max(lags) > 1


@only_opencl
def test_in_one_process_it_repeats_and_a_checkpoint_resumes_on_the_other_back_end(train):
    arguments = {"spec": {"log_every": 200}, "normalize": True, **QUICK}
    first, again = (train("Echo-v0", 2000, "a3c", stop_at=1600, **arguments) for _ in range(2))
    assert first.curve("train/loss") == again.curve("train/loss")
    arguments["spec"]["backend"] = "torch"
    resumed = train("Echo-v0", 2000, "a3c", folder=first.folder, **arguments)
    assert (resumed.started.step, resumed.ended.steps, resumed.warnings) == (1600, 2000, [])
    assert resumed.curve("rollout/ep_rew_mean")[2000] > first.curve("rollout/ep_rew_mean")[1600] > 6
    assert resumed.ended.updates > first.ended.updates


@only_opencl
def test_agents_in_processes_do_not_wait_for_each_other(train, monkeypatch):
    """One process has two of the three agents, and so takes twice as long."""
    monkeypatch.setattr(imports, "subprocess_arguments", lambda: (["tests.environments"], None))
    spec = {"env_processes": 2, "log_every": 600, "env_kwargs": {"delay": 0.004}, "evaluation": {"every": 0}}
    run = train("Echo-v0", 1800, "a3c", spec=spec, **QUICK | {"n_envs": 3})
    assert (run.ended.steps, final_return(run) > 8) == (1800, True), run.ended
    assert min(run.curve("train/inference_batch").values()) < 3


@only_opencl
@pytest.mark.parametrize(("roles", "processes"), [("actor", 0), ("actor", 2), ("", 2)])
def test_it_warns_of_an_unused_action_mask_wherever_its_environments_are(train, monkeypatch, roles, processes):
    monkeypatch.setattr(imports, "subprocess_arguments", lambda: ([__name__], None))
    run = train("MaskFromStepOnly-v0", 200, "a3c", roles=roles, spec={"env_processes": processes}, **QUICK)
    assert run.ended.state == "finished", run.ended
    assert sum("an action_mask that is not used" in line for line in run.warnings) == 1


@only_opencl
def test_it_outlives_an_actor_on_another_host(train):
    arguments = {"roles": "actor actor@far", "lose": ("actor-2", 600), "spec": {"log_every": 200}}
    run = train("Echo-v0", 6000, "a3c", **arguments, **QUICK)
    assert (run.ended.steps, final_return(run) > 9) == (6000, True), run.ended
    assert any("actor-2" in line for line in run.warnings)
    assert len([event for event in run.events if isinstance(event, RunStatistics)][-1].roles) == 3

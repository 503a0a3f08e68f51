"""Runs that finish before their total of steps, by the spec's `stop` rules or at their caller's request."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.marks import long
from tests.workers.conftest import Outcome, make_train_function
from tests.workers.envs import ladder  # noqa: F401
from triga.core import checkpoints
from triga.core.protocol import DeviceInfo, Ended, Job, Log, Points
from triga.core.spec import parse_spec
from triga.workers.training import stopping
from triga.workers.training.batched_runs import BatchedJob, train_batch
from triga.workers.training.jobs import run_job
from triga.workers.training.progress import Progress, StopRequest

UNTRAINED = {"learning_starts": 10**6, "net_arch": [8]}


@pytest.fixture
def train(cpu, tmp_path):
    return make_train_function(cpu, "torch", tmp_path)


def evaluations(returns, **stop):
    """Returns the part of a spec with which the evaluation at each tenth step gives the next of `returns`."""
    evaluation = {"every": 10, "episodes": 1, "env_kwargs": {"returns": returns}}
    return {"stop": stop, "evaluation": evaluation, "log_every": 10}


def ending(outcome):
    return outcome.ended.state, outcome.ended.cause, outcome.ended.steps, outcome.ended.eval_mean


@pytest.mark.parametrize(("algorithm", "roles"), [("dqn", ""), ("dqn", "actor evaluator"), long("a3c", "actor")])
def test_a_run_finishes_with_the_policy_that_reached_the_return(train, algorithm, roles):
    settings = {"learning_starts": 1} if algorithm == "dqn" else {"n_envs": 1}
    spec = evaluations([1, 4, 5, 9], reward_threshold=5)
    outcome = train("Recital-v0", 100, algorithm, roles=roles, spec=spec, net_arch=[8], **settings)
    assert ending(outcome) == ("finished", "reward_threshold", 30, 5)
    assert outcome.ended.reason == "Stopped early at step 30. An evaluation gave 5, and stop.reward_threshold is 5."
    assert Log(line=outcome.ended.reason) in outcome.events
    policy, best = (checkpoints.load(outcome.folder / name) for name in (checkpoints.POLICY, checkpoints.BEST))
    np.testing.assert_equal(policy.arrays, best.arrays)
    assert policy.metadata["step"] == outcome.checkpoint.metadata["step"] == 30


def test_a_rule_that_is_met_at_the_last_step_is_no_early_stop(train):
    outcome = train("Recital-v0", 30, spec=evaluations([1, 4, 5], reward_threshold=5), **UNTRAINED)
    assert (*ending(outcome), outcome.ended.reason) == ("finished", "", 30, 5, "")


def test_evaluations_without_improvement_are_counted_across_a_pause(train):
    spec = evaluations([3], max_no_improvement_evals=3)
    paused = train("Recital-v0", 100, spec=spec, stop_at=40, **UNTRAINED)
    assert paused.ended.state == "stopped"
    resumed = train("Recital-v0", 100, spec=spec, folder=paused.folder, **UNTRAINED)
    assert ending(resumed) == ("finished", "no_improvement", 50, 3)


def test_a_run_warns_if_it_stopped_while_it_still_explored(train):
    def warns(steps):
        outcome = train("Recital-v0", steps, spec=evaluations([3], max_no_improvement_evals=0), **UNTRAINED)
        return any("ε was still" in warning for warning in outcome.warnings)

    assert (warns(100), warns(10_000)) == (False, True)


@pytest.mark.parametrize("rule", [{"reward_threshold": 3}, {"max_no_improvement_evals": 1}])
def test_a_restart_after_the_last_checkpoint_finishes_in_the_same_way(train, rule):
    first = train("Recital-v0", 100, spec=evaluations([3], **rule), **UNTRAINED)
    again = train("Recital-v0", 100, spec=evaluations([3], **rule), folder=first.folder, **UNTRAINED)
    assert (again.ended, again.curves()) == (first.ended, {})


def test_a_run_that_is_trained_further_counts_afresh_and_passes_the_return_that_it_reached(train):
    def further(steps, **stop):
        return ending(train("Recital-v0", steps, spec=evaluations([3], **stop), folder=first.folder, **UNTRAINED))

    first = train("Recital-v0", 100, spec=evaluations([3], reward_threshold=2), **UNTRAINED)
    assert further(200, reward_threshold=2, max_no_improvement_evals=1) == ("finished", "no_improvement", 40, 3)
    assert further(60, reward_threshold=2) == ("finished", "", 60, 3)
    assert further(100, reward_threshold=3) == ("finished", "reward_threshold", 70, 3)


def run(cpu, folder, spec, **job):
    document = {"env": "Recital-v0", "algorithm": "dqn", "steps": 100, "backend": "torch", "hyperparameters": UNTRAINED}
    job = Job(spec=parse_spec(document | spec), seed=1, device=cpu, folder=folder, resume=True, **job)
    outcome = Outcome(folder)
    outcome.ended = run_job(job, outcome.events.append, StopRequest())
    return outcome


def test_a_server_names_the_stage_so_that_the_same_total_can_be_trained_further(cpu, tmp_path):
    spec = evaluations([3], max_no_improvement_evals=0)
    assert [run(cpu, tmp_path, spec, stage=stage).ended.steps for stage in "aab"] == [20, 20, 40]


def test_a_rung_halts_a_run_unless_a_rule_finishes_it_and_evaluating_trains_nothing(cpu, tmp_path):
    spec = evaluations([3], max_no_improvement_evals=1)
    assert run(cpu, tmp_path, spec, halt_at=20).ended.halt_mean == 3
    assert ending(run(cpu, tmp_path, spec, halt_at=30, skips_last_checkpoint=True))[:3] == (
        "finished",
        "no_improvement",
        30,
    )
    judged = run(cpu, tmp_path, evaluations([8], max_no_improvement_evals=1), only_evaluates=True, stage="judge")
    assert (ending(judged), judged.curve("eval/mean_reward")) == (("finished", "no_improvement", 30, 8), {30: 8})


@pytest.mark.parametrize(
    ("algorithm", "roles"), [("dqn", ""), long("dqn", "actor evaluator"), long("ppo", "actor"), long("a3c", "")]
)
def test_the_time_that_was_used_survives_a_pause(train, monkeypatch, algorithm, roles):
    """The rules' clock shows one second for each logged point, and a day passes during the pause."""
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(stopping, "perf_counter", lambda: clock.now)

    def tick(event):
        clock.now += isinstance(event, Points) and "time/fps" in event.values

    settings = {"roles": roles, "n_envs": 1, "net_arch": [8], **({"n_steps": 16} if algorithm == "ppo" else {})}
    spec = {"stop": {"time": "5s"}, "log_every": 10}
    paused = train("Ladder-v0", 1000, algorithm, spec=spec, stop_at=30, stop_when=tick, **settings)
    assert [event.seconds_left for event in paused.events if isinstance(event, Points)] == [5, 4, 3]
    clock.now += 86_400
    resumed = train("Ladder-v0", 1000, algorithm, spec=spec, folder=paused.folder, stop_when=tick, **settings)
    assert ending(resumed) == ("finished", "time_limit", 50, 70)


@pytest.mark.long
def test_the_time_limit_ends_a_run_between_its_logged_points(train):
    spec = {"stop": {"time": 1}, "log_every": 10**9, "env_kwargs": {"delay": 0.001}}
    outcome = train("Ladder-v0", 10**9, spec=spec, net_arch=[8], buffer_size=1000)
    assert outcome.ended.cause == "time_limit"
    assert list(outcome.curve("time/fps")) == list(outcome.curve("eval/mean_reward")) == [outcome.ended.steps]


@pytest.mark.parametrize("roles", ["", long("actor evaluator")])
def test_a_caller_can_finish_a_run_at_a_logged_point_and_resume_it(train, roles):
    def finish_at_20(event):
        if isinstance(event, Points) and event.step == 20:
            train.stop.finish_early("It has seen enough.")

    settings = {"spec": {"log_every": 10}, "roles": roles, **UNTRAINED}
    outcome = train("Ladder-v0", 40, stop_when=finish_at_20, **settings)
    assert ending(outcome) == ("finished", "callback", 20, 70)
    assert outcome.ended.reason == "Stopped early at step 20. It has seen enough."
    assert ending(train("Ladder-v0", 40, folder=outcome.folder, **settings)) == ("finished", "", 40, 70)


@pytest.mark.long
def test_each_batched_seed_stops_by_itself_as_it_would_alone(cpu, tmp_path):
    document = {"env": "CartPole-v1", "algorithm": "ppo", "steps": 20_000, "hyperparameters": {"n_steps": 256}}
    document |= {"stop": {"reward_threshold": 150}, "evaluation": {"every": 256, "episodes": 2}}
    spec = parse_spec(document | {"together": True, "seeds": [1, 2, 3, 4]})
    jobs = [Job(spec=spec, seed=seed, device=cpu, folder=tmp_path / str(seed)) for seed in spec.seeds]
    events, stop = {job.seed: [] for job in jobs}, StopRequest()
    train_batch([BatchedJob(job, events[job.seed].append, stop) for job in jobs])
    batched = [events[job.seed][-1] for job in jobs]
    assert all(isinstance(ended, Ended) and ended.cause == "reward_threshold" for ended in batched)
    assert len({ended.steps for ended in batched}) > 1
    alone = [run_job(job.model_copy(update={"folder": job.folder / "alone"}), lambda _: None, stop) for job in jobs]
    assert [(ended.steps, ended.eval_mean) for ended in alone] == [(ended.steps, ended.eval_mean) for ended in batched]


@given(st.lists(st.integers(0, 4), max_size=12), st.integers(0, 3), st.integers(0, 4))
def test_no_improvement_stops_at_the_same_evaluation_as_stable_baselines3(means, patience, min_evals):
    callbacks = pytest.importorskip("stable_baselines3.common.callbacks")
    reference = callbacks.StopTrainingOnNoModelImprovement(patience, min_evals)
    reference.model = SimpleNamespace(num_timesteps=0)
    reference.parent = SimpleNamespace(best_mean_reward=-np.inf)
    stop = {"max_no_improvement_evals": patience, "min_evals": min_evals}
    spec = parse_spec({"env": "Ladder-v0", "algorithm": "dqn", "steps": 1, "stop": stop})
    device = DeviceInfo(key="cpu", kind="cpu", name="CPU", memory=1)
    rules = stopping.StoppingRules(Job(spec=spec, seed=1, device=device, folder=Path()), Progress())
    for mean in means:
        reference.parent.best_mean_reward = max(mean, reference.parent.best_mean_reward)
        rules.record_evaluation(mean, is_on_last_level=True)
        assert (rules.early_stop() is None) == reference.on_step()
        if rules.early_stop():
            break

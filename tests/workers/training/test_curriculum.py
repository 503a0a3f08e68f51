import pytest

from tests.marks import long
from tests.workers.conftest import make_train_function
from tests.workers.envs.ladder import Ladder
from triga.core import checkpoints
from triga.core.protocol import Log
from triga.core.spec import Spec
from triga.workers.envs.user_code import imports
from triga.workers.policies.playback import evaluate_saved

BY_STEPS = {"attribute": "height", "values": [1, 2, 3], "steps": [40, 100]}
BY_RETURN = {"method": "set_height", "values": [9, 1, 3], "reward_threshold": 50, "episodes": 2}
SMALL = {"net_arch": [8]}
UNTRAINED = {"learning_starts": 10**6, **SMALL}


@pytest.fixture
def train(cpu, tmp_path, monkeypatch):
    monkeypatch.setattr(imports, "subprocess_arguments", lambda: (["tests.workers.envs.ladder"], None))
    monkeypatch.setattr(Ladder, "made", [])
    return make_train_function(cpu, "torch", tmp_path)


def log_of(outcome):
    return "\n".join(event.line for event in outcome.events if isinstance(event, Log))


def test_every_copy_follows_the_schedule_and_evaluations_use_the_last_level(train):
    spec = {"curriculum": BY_STEPS, "log_every": 20, "evaluation": {"every": 60, "episodes": 1}}
    outcome = train("WrappedLadder-v0", 160, n_envs=2, spec=spec, **UNTRAINED)
    *copies, evaluation = Ladder.made
    # The episode that began as the level's last step ended keeps that level.
    assert [copy.seen for copy in copies] == [[1] * 30 + [2] * 30 + [3] * 20] * 2
    assert set(evaluation.seen) == {3}
    assert outcome.curve("eval/mean_reward") == {60: 30, 120: 30, 160: 30}
    assert list(outcome.curve("curriculum/level").values()) == [1, 2, 2, 2, 3, 3, 3, 3]
    assert "At step 40 the curriculum moves on to level 2 of 3, height = 2." in log_of(outcome)


@pytest.mark.parametrize(
    ("algorithm", "roles", "processes", "settings"),
    [
        ("dqn", "", 0, UNTRAINED),
        long("dqn", "", 2, UNTRAINED),
        ("dqn", "actor actor evaluator", 0, UNTRAINED),
        ("a2c", "actor actor", 0, {"n_steps": 40, **SMALL}),
        long("a3c", "", 0, SMALL),
        long("dqn", "actor replay", 1, UNTRAINED),
    ],
)
def test_mid_episode_a_schedule_holds_to_the_step_in_any_placement(train, algorithm, roles, processes, settings):
    spec = {"curriculum": BY_STEPS | {"mid_episode": True}, "env_processes": processes, "log_every": 160}
    outcome = train("Ladder-v0", 160, algorithm, n_envs=2, roles=roles, spec=spec, **settings)
    assert (outcome.ended.state, outcome.ended.eval_mean) == ("finished", 30)
    assert outcome.curve("info/height") == {160: (40 * 1 + 60 * 2 + 60 * 3) / 160}


@pytest.mark.parametrize(("roles", "processes"), [("actor actor", 0), long("", 2)])
def test_the_level_reaches_the_environments_of_a3c_in_other_processes(train, roles, processes):
    spec = {"curriculum": BY_STEPS, "env_processes": processes, "log_every": 40}
    heights = train("Ladder-v0", 400, "a3c", n_envs=2, roles=roles, spec=spec, **SMALL).curve("info/height")
    assert (heights[40], heights[400]) == (1, 3)


@pytest.mark.parametrize("roles", ["", long("actor")])
def test_episodes_of_an_earlier_level_do_not_move_a_run_on(train, roles):
    """Four copies have just begun an episode when the first level ends. Those return far above the threshold."""
    spec = {"curriculum": BY_RETURN | {"reward_threshold": 100}, "env_kwargs": {"length": 60}, "log_every": 250}
    outcome = train("Ladder-v0", 1200, n_envs=4, roles=roles, spec=spec, **UNTRAINED)
    assert set(outcome.curve("curriculum/level").values()) == {2}
    assert set(outcome.curve("curriculum/ep_rew_mean").values()) == {60}
    assert outcome.ended.eval_mean == 180
    assert any("At step 1,200 the run finished at level 2 of 3" in warning for warning in outcome.warnings)


def test_log_every_does_not_change_when_a_run_moves_on(train):
    def moves(log_every):
        spec = {"curriculum": BY_RETURN | {"values": [9, 8, 3]}, "log_every": log_every}
        return [line for line in log_of(train("Ladder-v0", 600, spec=spec, **UNTRAINED)).split("\n") if "moves" in line]

    assert moves(7) == moves(600)
    assert [line.split()[2] for line in moves(600)] == ["250", "500"]


@pytest.mark.parametrize(("algorithm", "roles"), [("dqn", ""), long("dqn", "actor"), long("a3c", "actor")])
def test_a_resumed_run_goes_on_at_its_level(train, algorithm, roles):
    settings = {"roles": roles, "n_envs": 1, **(UNTRAINED if algorithm == "dqn" else SMALL)}
    spec = {"curriculum": BY_RETURN, "log_every": 100}
    paused = train("Ladder-v0", 400, algorithm, spec=spec, stop_at=300, **settings)
    assert paused.checkpoint.metadata["progress"]["curriculum"]["level"] == 1
    resumed = train("Ladder-v0", 400, algorithm, spec=spec, folder=paused.folder, **settings)
    assert (resumed.curve("info/height"), resumed.curve("curriculum/level")) == ({400: 1}, {400: 2})


def test_a_level_is_not_kept_for_another_curriculum(train):
    paused = train("Ladder-v0", 400, spec={"curriculum": BY_RETURN, "log_every": 100}, stop_at=300, **UNTRAINED)
    spec = {"curriculum": BY_RETURN | {"values": [4, 2, 3]}, "log_every": 100}
    resumed = train("Ladder-v0", 400, spec=spec, folder=paused.folder, **UNTRAINED)
    assert resumed.curve("info/height") == {400: 4}
    assert "level 2 is not kept" in resumed.warnings[0]


@pytest.mark.long
def test_an_actor_that_replaces_a_lost_one_gets_the_current_level(train):
    spec = {"curriculum": BY_STEPS, "log_every": 200, "env_kwargs": {"delay": 1e-4}}
    outcome = train("Ladder-v0", 600, "a3c", n_envs=1, roles="actor", lose=("actor-1", 200), spec=spec, **SMALL)
    assert "has taken the lost one's place" in log_of(outcome)
    assert [outcome.curve("info/height")[step] for step in (400, 600)] == [3, 3]


def test_an_easy_level_neither_stops_a_run_nor_counts_against_it(train):
    stop = {"reward_threshold": 50, "max_no_improvement_evals": 0}
    curriculum = {"attribute": "height", "values": [9, 3], "steps": 100}
    spec = {"curriculum": curriculum, "stop": stop, "evaluation": {"every": 20, "episodes": 1}}
    ended = train("Ladder-v0", 400, spec=spec, **UNTRAINED).ended
    assert (ended.cause, ended.steps, ended.eval_mean) == ("no_improvement", 120, 30)


def test_a_saved_policy_plays_the_last_level_unless_its_arguments_name_the_setting(train):
    outcome = train("Ladder-v0", 20, spec={"curriculum": BY_RETURN}, **UNTRAINED)
    policy = checkpoints.load(outcome.folder / checkpoints.POLICY)
    spec = Spec.model_validate(policy.metadata["spec"])
    assert evaluate_saved(spec, policy, 1, None, {}).returns == [30]
    assert evaluate_saved(spec, policy, 1, None, {"length": 2}).returns == [6]
    assert evaluate_saved(spec, policy, 1, None, {"height": 5}).returns == [50]
    own = {"curriculum": BY_STEPS, "evaluation": {"every": 0, "env_kwargs": {"height": 6}}}
    assert train("Ladder-v0", 20, spec=own, **UNTRAINED).ended.eval_mean == 60


def test_a_run_warns_if_its_episodes_are_longer_than_a_level(train):
    outcome = train("Ladder-v0", 50, spec={"curriculum": BY_STEPS, "env_kwargs": {"length": 60}}, **UNTRAINED)
    assert "set curriculum.mid_episode" in outcome.warnings[0]


def test_a_level_that_raises_fails_the_run_after_a_checkpoint(train):
    curriculum = {"method": "set_height", "values": [1, -1, 2], "steps": 30}
    outcome = train("Ladder-v0", 100, spec={"curriculum": curriculum}, **UNTRAINED)
    assert (outcome.ended.state, outcome.ended.cause) == ("failed", "environment")
    assert "level 2, set_height(-1), the environment Ladder-v0 raised ValueError" in outcome.ended.reason
    assert outcome.checkpoint.metadata["step"] >= 30


@pytest.mark.long
def test_auto_takes_gymnasiums_environment_and_says_why(cpu, tmp_path):
    curriculum = {"attribute": "force_mag", "values": [5.0, 10.0], "steps": 50}
    started = make_train_function(cpu, "opencl", tmp_path)("CartPole-v1", 100, spec={"curriculum": curriculum}).started
    assert not started.native_env
    assert "cannot follow a curriculum" in started.native_env_reason

"""A comparison pools like with like, counts what it scores, and says what it leaves out."""

import numpy as np
import pytest

from tests.webapp.comparison import test_analysis
from tests.webapp.conftest import series
from triga.webapp.experiments.models import Code, Execution, Experiment, RunSummary, StartingWeights

RETURN = "rollout/ep_rew_mean"
compare = test_analysis.compare


@pytest.fixture
def imported(finished):
    """Makes an experiment as `finished` does, but one that another tool trained and nothing evaluated."""

    def make(*curves, name="old", env="CartPole-v1", algorithm="", metric=RETURN, **fields):
        experiment = finished(*curves, metric=metric)
        seeds = experiment.document["seeds"]
        document = {"name": name, "env": env, "algorithm": algorithm, "steps": 1000, "seeds": seeds}
        Experiment.objects.filter(pk=experiment.pk).update(name=name, document=document, source="imported", **fields)
        experiment.runs.update(eval_mean=None)
        return experiment

    return make


def train_further(experiment, seed, total, score=None, state="finished"):
    run = experiment.runs.get(seed=seed)
    scores = {"eval_mean": run.eval_mean, "last_return": run.summary.last_return}
    run.earlier_stages.append({"steps": run.target_steps, "reached": run.target_steps, "finished": True, **scores})
    run.target_steps, run.state = total, state
    if state == "finished":
        run.eval_mean = run.summary.last_return = score
    run.save()
    run.summary.save()


def iqms(comparison):
    return {
        method["label"]: method["iqm"] and pytest.approx(method["iqm"]["value"]) for method in comparison["contenders"]
    }


def test_a_seed_that_went_further_counts_with_its_earlier_result_until_the_others_catch_up(finished, compare, browser):
    experiment = finished(10, 20, 30, name="a", steps=10_000)
    train_further(experiment, 1, 20_000, 400)
    train_further(experiment, 2, 20_000, state="stopped")
    comparison = compare(experiment)
    (method,) = comparison["contenders"]
    assert (iqms(comparison), method["scored"], method["left_out"], comparison["caution"]) == ({"a": 20}, 3, 0, "")
    page = browser.get(experiment.get_absolute_url()).text
    for words in ("3 seeds at 10,000 steps", "2 trained further", "400.0 at 20,000", "<dd>2 <span"):
        assert words in page
    experiment.runs.filter(seed=2).update(state="finished", eval_mean=500)
    train_further(experiment, 3, 20_000, 300)
    assert iqms(compare(experiment)) == {"a": 400}
    page = browser.get(experiment.get_absolute_url()).text
    assert ("3 seeds at 20,000 steps" in page, "steps: 20000" in page) == (True, True)


def test_a_seed_with_no_result_at_the_shared_steps_is_left_out_by_name(finished, compare, browser):
    experiment = finished(10, 20, 900, name="a", steps=10_000)
    experiment.runs.filter(seed=3).update(target_steps=20_000)  # as release 0.1.0 stored "Train further"
    assert iqms(compare(experiment)) == {"a": 15}
    for address in (experiment.get_absolute_url(), f"/compare/?experiment={experiment.pk}"):
        assert "Seed 3 left out: trained for 20,000 steps" in browser.get(address).text


def test_two_stages_are_not_one_stage_of_the_same_total(finished, compare):
    staged, direct = finished(1, name="a", steps=1000), finished(5, 7, name="a", steps=2000)
    train_further(staged, 1, 2000, 100)
    comparison = compare(staged, direct, by="name")
    assert (iqms(comparison), comparison["differences"]["steps"]) == ({"a": 6}, ["1,000 then 2,000", "2000"])


def test_a_seed_that_went_further_has_no_extra_chance_to_reach_the_return(finished, compare):
    experiment = finished(series([0, 10, 500], [500, 1000, 2000]), series([0, 10], [500, 1000]))
    train_further(experiment, 1, 2000, 500)
    assert compare(experiment)["target"] == 9
    assert compare(experiment, target=100)["contenders"][0]["reach"]["reached"] == 0


def test_an_import_with_no_evaluation_changes_nobody_elses_score(finished, imported, compare, browser):
    pair = finished(6, 7, 8, 9, 10, name="a"), finished(1, 2, 3, 4, 5, name="b")
    RunSummary.objects.filter(run__experiment=pair[1]).update(last_return=99)
    before = compare(*pair)
    monitor = imported(50)
    after = compare(*pair, monitor)
    assert (after["score"], after["verdict"]) == ("final", before["verdict"])
    assert before["verdict"].startswith("a is better than b")
    assert "by final evaluation" in before["verdict"]
    page = browser.get("/compare/", {"experiment": after["experiments"]}).text
    assert "Seed 1 left out: no final evaluation" in page
    assert 'score=return">Score all by last training return' in page
    assert compare(*pair, monitor, score="return")["verdict"].startswith("There are too few seeds to tell b from old")
    assert iqms(compare(monitor)) == {"old": 50}


def test_over_several_environments_it_counts_what_is_scored_and_names_what_is_short(finished, compare, browser):
    experiments = [
        finished(*range(5), algorithm="ppo"),
        finished(*range(5), algorithm="a2c"),
        finished(7, 8, 9, algorithm="ppo", env="Pendulum-v1"),
        finished(*range(5), algorithm="a2c", env="Pendulum-v1"),
    ]
    comparison = compare(*experiments)
    assert comparison["verdict"].endswith("each needs at least 5 on each environment, and PPO has 3 on Pendulum-v1.")
    page = browser.get("/compare/", {"experiment": comparison["experiments"]}).text
    for words in ("5 on CartPole-v1", "3 on Pendulum-v1", "Normalised final evaluation", "Run 7 more seeds"):
        assert words in page
    backwards = compare(*reversed(experiments))["contenders"]
    assert [method["iqm"] for method in backwards[::-1]] == [method["iqm"] for method in comparison["contenders"]]
    method = compare(*experiments[:3])["contenders"][0]
    assert (method["scored"], method["omissions"][0]["reason"]) == (5, "on Pendulum-v1, which does not count")


@pytest.mark.parametrize("env", ["", "cartpole-v1"])
@pytest.mark.parametrize("algorithm", ["", "dqn"])
def test_an_import_with_a_blank_or_miscased_environment_is_itself(finished, imported, compare, env, algorithm):
    comparison = compare(imported(120, env=env, algorithm=algorithm), finished(300, name="new"), score="return")
    assert (iqms(comparison), comparison["envs"], comparison["scales"]) == (
        {"old": 120, "new": 300},
        ["CartPole-v1"],
        {},
    )
    assert ("taken to be CartPole-v1" in comparison["caution"]) == (not env)


def test_an_import_is_not_pooled_with_trigas_runs_on_other_environments(finished, imported, compare):
    trained = finished(1, 3, algorithm="ppo"), finished(-9, -7, algorithm="ppo", env="Pendulum-v1")
    comparison = compare(*trained, imported(50, env="", algorithm="ppo"), score="return")
    assert iqms(comparison) == {"PPO": 2, "PPO (imported)": None}
    assert comparison["contenders"][1]["by_env"][""]["iqm"]["value"] == 50
    assert "cannot be compared" in comparison["caution"]
    two_imports = compare(*trained, imported(5), imported(6), score="return")
    assert [len(method["experiments"]) for method in two_imports["contenders"]] == [2, 1, 1]


def test_no_score_is_normalised_without_a_scale(finished, compare):
    ppo = finished(500, algorithm="ppo"), finished(-200, algorithm="ppo", env="Pendulum-v1")
    a2c = finished(500, algorithm="a2c"), finished(-900, algorithm="a2c", env="Pendulum-v1")
    assert (iqms(compare(*ppo)), iqms(compare(*ppo, env="Pendulum-v1"))) == ({"PPO": 500}, {"PPO": -200})
    comparison = compare(*ppo, *a2c)
    assert (iqms(comparison), comparison["tied_envs"]) == ({"PPO": -200, "A2C": -900}, ["CartPole-v1"])


def test_the_return_of_an_import_is_the_metric_that_it_names(finished, imported, compare, browser):
    curve = series([0, 50, 90], [100, 200, 300])
    external = imported(curve, metric="charts/episodic_return", return_metric="charts/episodic_return")
    trained = finished(series([0, 0, 60], [100, 200, 300]))
    both = {"experiment": [external.pk, trained.pk]}
    assert [method["reach"]["steps"] for method in compare(external, trained, target=50)["contenders"]] == [200, 300]
    page = browser.get("/compare/", both).text
    assert ('data-return="@return"' in page, "by charts/episodic_return" in page) == (True, True)
    groups = browser.get("/api/v1/curves", both | {"name": "@return"}).json()["@return"]
    assert [group["lines"][0]["y"] for group in groups] == [[0, 50, 90], [0, 0, 60]]
    assert 'data-return="charts/episodic_return"' in browser.get(external.runs.get().get_absolute_url()).text


@pytest.mark.parametrize(
    "key", ["code", "env_module", "starting_weights", "env_kwargs.max_episode_steps", "wrappers", "steps"]
)
def test_experiments_with_other_inputs_are_apart_unless_asked_and_then_it_is_said(finished, compare, key):
    first, second, elsewhere = (
        finished(1, name="a"),
        finished(2, name="a"),
        finished(3, env="Pendulum-v1", algorithm="ppo"),
    )
    for number, experiment in enumerate((first, second), 1):
        stored = {"project": experiment.project, "digest": "ab"[number - 1] * 64}
        if key in ("code", "env_module"):
            setattr(experiment, key.replace("env_module", "module_snapshot"), Code.objects.create(size=1, **stored))
        elif key == "starting_weights":
            experiment.starting_weights = StartingWeights.objects.create(step=1, **stored)
        elif key == "wrappers":
            experiment.document["wrappers"] = [{"ClipReward": {"max_reward": number}}]
        elif key == "steps":
            experiment.runs.update(target_steps=1000 * number)
        else:
            experiment.document["env_kwargs"] = {"max_episode_steps": number}
        experiment.save()
    assert list(compare(first, second)["differences"]) == [key]
    assert len(compare(first, second, elsewhere)["contenders"]) == 3
    assert compare(first, second, by="name")["caution"] == f"a pools experiments that differ in {key}."


def test_an_experiment_that_flattened_its_images_differs_from_one_with_a_network(finished, compare):
    flattened, convolved = finished(1, 2, name="a"), finished(3, 4, name="a")
    assert compare(flattened, convolved)["differences"] == {}
    convolved.probed_workload["shapes"]["seeing_flops"] = 1e6
    convolved.save()
    assert compare(flattened, convolved)["differences"] == {"cnn": ["none", "auto"]}


def test_other_versions_of_a_library_are_named(finished, compare, browser):
    experiment, other = finished(1, 2, name="a"), finished(3, name="b")
    Execution.objects.update(versions={"gymnasium": "1.0", "numpy": "2.1"})
    Execution.objects.filter(run__experiment=other).update(
        versions={"gymnasium": "1.0", "numpy": "2.2", "torch": "2.9"}
    )
    Execution.objects.filter(run__experiment=experiment, run__seed=2).update(
        versions={"gymnasium": "1.1", "numpy": "2.1"}
    )
    pooled = "a pools runs with different versions of gymnasium (1.0 and 1.1)."
    between = "The methods ran with different versions of numpy (2.1 and 2.2)."
    assert compare(experiment, other)["caution"] == f"{pooled} {between}"
    assert pooled in browser.get(experiment.get_absolute_url()).text


def test_a_seed_that_lost_its_replay_is_marked_wherever_it_counts(finished, compare, browser):
    experiment = finished(1, 2, name="a")
    Execution.objects.filter(run__experiment=experiment, run__seed=2).update(replay_lost_at=600)
    assert "In a, seed 2 at step 600 resumed with an empty replay" in compare(experiment)["caution"]
    page = browser.get(experiment.get_absolute_url())
    assert "seed 2: 2 (replay lost)" in page.text
    assert page.context["chart_grid"]["groups"][experiment.pk]["label"] == "a (replay lost)"


def test_a_run_and_its_repeat_are_one_observation(finished, compare):
    first, again = finished(10, 40, name="a"), finished(10, name="a", placement="fused")
    comparison = compare(first, again, by="name")
    assert (iqms(comparison), comparison["contenders"][0]["omissions"][0]["reason"]) == (
        {"a": 25},
        "a repeat of another run",
    )


@pytest.mark.parametrize("seed", range(4))
def test_every_run_is_accounted_for_and_only_equal_training_is_pooled(finished, compare, seed):
    random = np.random.default_rng(seed)
    experiment = finished(*[1000] * 8)
    for number in range(1, 9):
        if random.random() < 0.3:
            experiment.runs.filter(seed=number).update(state=random.choice(["failed", "running", "paused"]))
        elif random.random() < 0.8:
            total = int(random.choice([2000, 3000]))
            train_further(experiment, number, total, total, random.choice(["finished", "running", "stopped"]))
    (method,) = compare(experiment)["contenders"]
    assert method["scored"] + method["under_way"] + method["left_out"] == 8
    assert method["scored"] == sum(bool(run.stage_results) for run in experiment.runs.all())
    assert [method["iqm"]["value"]] * 2 == pytest.approx(method["by_env"]["CartPole-v1"]["steps"])

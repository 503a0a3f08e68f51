"""Which files make one run, and which runs one experiment: in the API, the command and the page."""

import itertools
import json
import random

import httpx
import pytest
from django.test import Client as Browser
from typer.testing import CliRunner

from tests.webapp.external_runs.log_files import (
    RETURN,
    case,
    curves_of,
    events,
    files_of,
    form,
    imported,
    monitor,
    progress,
    send,
    write,
)
from triga.cli.remote import commands
from triga.client import Client
from triga.core.errors import BadInput
from triga.webapp.accounts import services as accounts
from triga.webapp.accounts.models import Project, Role
from triga.webapp.experiments.models import Experiment, Run

TWO_ENVIRONMENTS = [("a.monitor.csv", monitor([9, 9])), ("b.monitor.csv", monitor([-500], env="Acrobot-v1"))]


@pytest.fixture
def api_client(admin, monkeypatch):
    """Sends the requests of every Client to the application in this process."""

    def answer(transport, request):
        response = Browser().generic(
            request.method,
            request.url.raw_path.decode(),
            request.read(),
            request.headers.get("content-type", ""),
            headers={"Authorization": request.headers["authorization"]},
        )
        return httpx.Response(response.status_code, headers=dict(response.headers), content=response.content)

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", answer)
    monkeypatch.setenv("TRIGA_TOKEN", accounts.create_token(admin))
    monkeypatch.setenv("TRIGA_URL", "http://testserver")
    return Client()


def test_event_files_that_continue_each_other_are_one_run(browser):
    (run,) = imported(browser, case("events-continued")[::-1])["runs"]
    assert curves_of(run) == {RETURN: {step: step / 10 for step in range(100, 700, 100)}}


def test_a_runs_monitor_progress_and_event_files_are_one_run(browser):
    means = {20: 15, 40: 25}
    files = [
        ("monitor.csv", monitor([10, 20, 30, 40])),
        ("progress.csv", progress(means)),
        ("events.out.tfevents.1", events([(RETURN, *point) for point in means.items()], began=1002)),
    ]
    (run,) = imported(browser, files)["runs"]
    assert (curves_of(run)[RETURN], curves_of(run)["rollout/ep_rew"]) == (means, {10: 10, 20: 20, 30: 30, 40: 40})


def test_files_of_different_kinds_that_disagree_are_different_runs(browser):
    files = [("progress.csv", progress({20: 15})), ("events.out.tfevents.1", events([(RETURN, 20, 99)]))]
    assert len(imported(browser, [(f"run/{name}", content) for name, content in files])["runs"]) == 2
    assert len(imported(browser, [files[0], ("monitor.csv", monitor([1, 2]))])["runs"]) == 2


def test_seeds_that_ran_one_after_another_stay_apart_whenever_their_first_episodes_end(browser):
    rng = random.Random(0)
    files = []
    for seed in range(30):
        lengths = [9 + int(rng.expovariate(1 / 13)) for _ in range(50)]
        episodes = [("charts/episodic_return", step, 1) for step in itertools.accumulate(lengths)]
        files.append((f"events.out.tfevents.{seed}", events(episodes, began=1000 * (seed + 1))))
    assert len(imported(browser, files)["runs"]) == 30


def test_a_continuation_is_not_joined_where_it_is_in_doubt(browser):
    (first, start), (second, rest) = case("events-continued")
    elsewhere = imported(browser, [(f"base/{first}", start), (f"tuned/{second}", rest)])
    assert len(elsewhere["runs"]) == 2
    assert f"tuned/{second} may continue base/{first}" in elsewhere["report"]["notes"][0]
    either = imported(browser, [(first, start), (first, start), (second, rest)])
    assert len(either["runs"]) == 3
    assert "any of 2 runs" in either["report"]["notes"][0]


def test_numbered_monitors_that_do_not_overlap_in_time_are_two_runs(browser):
    files = [("1.monitor.csv", monitor([1, 2, 3])), ("2.monitor.csv", monitor([4, 5, 6], began=1004))]
    assert [run["steps"] for run in imported(browser, files)["runs"]] == [30, 30]


def test_numbered_monitors_of_seeds_that_trained_side_by_side_are_two_runs(browser):
    files = [("1.monitor.csv", monitor(range(20))), ("2.monitor.csv", monitor(range(20), seconds=1.3))]
    assert [run["steps"] for run in imported(browser, files)["runs"]] == [200, 200]


def test_one_call_with_two_environments_is_refused_naming_both(browser):
    for query in ({}, {"env": "CartPole-v1"}):
        refused = send(browser, TWO_ENVIRONMENTS, **query)
        assert refused.status_code == 422
        assert "Acrobot-v1 (b.monitor.csv), CartPole-v1 (a.monitor.csv)" in refused.json()["detail"]
    assert not Experiment.objects.exists()


def test_folders_of_two_algorithms_are_not_pooled_unless_one_is_named(browser):
    files = [(f"tb/{folder}/progress.csv", progress({10: 1})) for folder in ("PPO_1", "PPO_2", "DQN_1")]
    assert "dqn (tb/DQN_1/progress.csv), ppo (tb/PPO_1/progress.csv)" in send(browser, files).json()["detail"]
    assert imported(browser, files[:2])["spec"]["algorithm"] == "ppo"
    assert len(imported(browser, files, algorithm="mixed")["runs"]) == 3


@pytest.mark.parametrize("folder", ["runs/CartPole-v1__ppo_atari__1__1700000000", "logs/ppo/CartPole-v1_3"])
def test_cleanrls_and_the_zoos_folders_name_the_environment_and_the_algorithm(browser, folder):
    spec = imported(browser, [(f"{folder}/progress.csv", progress({10: 1}))])["spec"]
    assert (spec["env"], spec["algorithm"]) == ("CartPole-v1", "ppo")


@pytest.mark.parametrize("folder", ["tb/RecurrentPPO_1", "logs/ppo_lstm/CartPoleNoVel-v1_1"])
def test_recurrent_ppo_has_one_name_whichever_tool_named_the_folder(browser, folder):
    assert imported(browser, [(f"{folder}/progress.csv", progress({10: 1}))])["spec"]["algorithm"] == "ppo_lstm"


def test_the_page_makes_an_experiment_of_each_environment(browser):
    browser.post("/import/", {"name": "old", **form(TWO_ENVIRONMENTS)})
    made = [
        (experiment.name, experiment.document["env"], experiment.runs.count())
        for experiment in Experiment.objects.order_by("pk")
    ]
    assert made == [("old CartPole-v1", "CartPole-v1", 1), ("old Acrobot-v1", "Acrobot-v1", 1)]


def test_the_page_previews_without_storing_and_imports_the_grouping_as_corrected(browser):
    files = [*case("events-continued"), ("<b>.monitor.csv", monitor([1, 2]))]
    preview = browser.post("/import/", {"preview": "", **form(files)})
    assert [len(run.files) for run in preview.context["plan"].runs] == [2, 1]
    assert "<b>.monitor" not in preview.text
    assert not Experiment.objects.exists()

    def post(*runs, **fields):
        layout = {"experiments": [{"name": "mine", "env": "", "runs": runs}]}
        return browser.post("/import/", {"layout": json.dumps(layout), **fields, **form(files)})

    assert "2 left out (2 in files that belong to no run)" in post([1], [0], preview="").text
    for runs in (([0], [0]), ([3],), ([-1],), ([],), ()):
        assert post(*runs).status_code == 422
    post([1], [0])
    assert [(run.seed, run.step) for run in Run.objects.all()] == [(1, 600), (2, 300)]
    assert Experiment.objects.get().name == "mine"


def test_the_page_imports_into_the_project_that_it_was_opened_from(person):
    user = person("bo", "default", Role.MEMBER)
    user.memberships.create(project=Project.objects.create(name="vision"), role=Role.MEMBER)
    assert user.browser.get("/import/?project=vision").text.count('action="?project=vision"') == 3
    user.browser.get("/import/?project=default")  # in another tab
    user.browser.post("/import/?project=vision", {"name": "old", **form(case("monitor-appended"))})
    assert Experiment.objects.get().project.name == "vision"


@pytest.mark.parametrize("paths", [["a", "b"], ["a\0b"], ["a" * 1001]])
def test_bad_paths_are_refused_by_name(browser, paths):
    refused = browser.post("/api/v1/imports?name=old", form(case("monitor-appended")) | {"paths": paths})
    assert (refused.status_code, refused.json()["problems"][0]["field"]) == (422, "paths")


def test_the_command_takes_a_folder_and_reports_on_standard_error(api_client, tmp_path):
    files = [(f"study/seed_{seed}/{name}", content) for seed in (10, 2) for name, content in case("events-continued")]
    write(tmp_path, [*files, ("study/seed_2/model.zip", b"PK")])
    (tmp_path / "study/again").symlink_to(tmp_path / "study")
    result = CliRunner().invoke(
        commands.remote_app, ["import-runs", str(tmp_path / "study"), str(tmp_path / files[0][0]), "--json"]
    )
    assert result.exit_code == 0, result.exception
    assert [(run["name"], run["steps"]) for run in json.loads(result.stdout)["runs"]] == [("study", 600)] * 2
    assert "seed 1 is from study/seed_2/events.out.tfevents.1, study/seed_2/events.out.tfevents.2" in result.stderr
    assert "12 read, 12 stored, 0 merged with another at the same step, 0 left out" in result.stderr
    assert "not read (1 in all): model.zip" in result.stderr


def test_the_client_names_a_missing_file_and_a_folder_without_logs(api_client, tmp_path):
    with pytest.raises(BadInput, match="absent: No such file"):
        api_client.import_runs([tmp_path / "absent"], "old")
    with pytest.raises(BadInput, match="holds no TensorBoard event file"):
        api_client.import_runs([tmp_path], "old")


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:Training and eval env")
def test_what_stable_baselines3_really_writes_is_grouped_by_run(api_client, tmp_path):
    from stable_baselines3 import A2C
    from stable_baselines3.common.callbacks import EvalCallback
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.logger import configure
    from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

    logs = tmp_path / "logs"
    settings = {"policy_kwargs": {"net_arch": []}, "n_steps": 32, "device": "cpu"}

    # Three monitors in one folder, and in another the event files of a first and a resumed session.
    env = make_vec_env("CartPole-v1", 3, seed=1, monitor_dir=str(logs / "monitors"))
    model = A2C("MlpPolicy", env, seed=1, tensorboard_log=str(logs / "tb"), **settings)
    for is_first in (True, False):
        model.learn(400, log_interval=1, reset_num_timesteps=is_first)
        model.logger.close()

    # One VecMonitor beside progress.csv and an event file, and the monitor of an evaluation.
    inner = [monitor.env for monitor in make_vec_env("CartPole-v1", 4, seed=2).envs]
    env = VecMonitor(DummyVecEnv([lambda env=env: env for env in inner]), str(logs / "vec/monitor.csv"))
    evaluation = EvalCallback(make_vec_env("CartPole-v1", seed=3, monitor_dir=str(logs / "vec/eval")), eval_freq=64)
    model = A2C("MlpPolicy", env, seed=2, **settings)
    model.set_logger(configure(str(logs / "vec"), ["csv", "tensorboard"]))
    model.learn(600, evaluation, log_interval=1).logger.close()

    answer = api_client.import_runs([logs], "real")
    folders = [[path.split("/")[1] for path in run] for run in files_of(answer)]
    assert folders == [["monitors"] * 3 + ["tb"] * 2, ["vec"] * 3]
    assert [run["steps"] for run in answer["runs"]] == [960, 640]
    assert answer["runs"][1]["eval_mean"] == evaluation.last_mean_reward
    assert answer["report"]["points"]["reasons"] == {"file_left_out": 10}
    assert not any("share a folder" in note for note in answer["report"]["notes"])
    assert (answer["spec"]["env"], answer["spec"]["algorithm"]) == ("CartPole-v1", "a2c")

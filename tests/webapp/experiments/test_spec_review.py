"""What the pages and the API refuse or say about a spec before it starts."""

import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from tests.harness import ROOT
from triga.core.documents import write_yaml
from triga.webapp.experiments import services
from triga.webapp.experiments.models import Experiment

LONG_ROLLOUT = {"env": "CartPole-v1", "algorithm": "ppo", "steps": 1000, "hyperparameters": {"n_envs": 1024}}
INEFFECTIVE = {"env": "CartPole-v1", "algorithm": "dqn", "steps": 1000, "hyperparameters": {"gamma": 0, "n_steps": 3}}
WARNING = "Each run will take 2,097,152 steps, not 1,000."
ZOO_FILES = ROOT / "tests/interop/zoo_files"


def post(browser, route, document):
    return browser.post(f"/api/v1/{route}", document, content_type="application/json")


def test_the_steps_that_a_run_will_really_take_are_said_before_it_starts(host, browser):
    plan = post(browser, "plans", LONG_ROLLOUT).json()
    assert plan["notes"][0].startswith(WARNING)
    best = plan["placements"][0]
    assert best["seconds"] >= 2_097_152 / best["steps_per_second"]
    assert WARNING in browser.post("/launch/plan/", {"yaml": write_yaml(LONG_ROLLOUT)}).text
    assert post(browser, "experiments", LONG_ROLLOUT).json()["warnings"] == plan["notes"][:1]
    assert WARNING in browser.post("/launch/", {"yaml": write_yaml(LONG_ROLLOUT)}, follow=True).text


@pytest.mark.parametrize("route", ["plans", "experiments"])
def test_a_setting_without_effect_is_refused(host, browser, route):
    answer = post(browser, route, INEFFECTIVE)
    assert answer.status_code == 422
    assert [problem["field"] for problem in answer.json()["problems"]] == ["hyperparameters.n_steps"]
    assert not Experiment.objects.exists()


def test_a_stored_experiment_with_such_a_setting_goes_on_runs_again_and_gets_more_seeds(host, launch, admin, browser):
    run = launch(hyperparameters={"gamma": 0})
    document = run.experiment.document
    document["hyperparameters"]["n_steps"] = 3
    Experiment.objects.update(document=document)
    host.finish(run, eval_mean=10)
    run = type(run).objects.get(pk=run.pk)

    assert browser.get(run.get_absolute_url()).status_code == 200
    assert services.run_again(run, admin).spec.settings.n_steps == 3
    services.add_seeds({run.experiment: 1}, admin)
    services.resume([run], admin, 2000)
    assert run.experiment.runs.filter(state="queued").count() == 2


def test_the_import_page_and_the_api_name_the_zoo_entry_and_what_they_left_out(host, browser):
    text = (ZOO_FILES / "ppo.yml").read_bytes() + b"  verbose: 1\n"
    answer = browser.post("/api/v1/zoo-specs?env=Snake-v0&algorithm=ppo", text, content_type="application/yaml")
    assert answer.json()["steps"] == 5_000_000
    entry, left_out = json.loads(answer["Triga-Notes"])
    assert "this is 'snake-v0'" in entry
    assert left_out.endswith("left out: verbose.")

    page = browser.post("/import/", {"kind": "zoo", "env": "Snake-v0", "file": SimpleUploadedFile("ppo.yml", text)})
    assert [str(message) for message in page.context["messages"]] == [entry, left_out]
    assert left_out in page.text
    fields = {"kind": "zoo", "env": "Snake-v0", "entry": "default", "file": SimpleUploadedFile("ppo.yml", text)}
    assert "steps: 1000000" in browser.post("/import/", fields).context["yaml"]


def test_a_zoo_entry_opens_in_the_launch_page(browser, host):
    def send(env):
        file = SimpleUploadedFile("ppo.yml", b"CartPole-v1: {n_timesteps: 1e5, policy_kwargs: 'dict(net_arch=[7])'}")
        return browser.post("/import/", {"kind": "zoo", "env": env, "file": file})

    assert "net_arch: [7]" in send("CartPole-v1").context["yaml"]
    assert "no entry for" in send("Other-v0").text

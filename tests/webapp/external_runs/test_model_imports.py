"""Importing a Stable-Baselines3 model, and what can be done with its run."""

import json

import pytest
from django.core.files.storage import default_storage
from django.core.files.uploadedfile import SimpleUploadedFile
from gymnasium import spaces

from tests.interop.sb3.policies import make_policy, model_file
from tests.webapp.conftest import content_of
from triga.core import protocol
from triga.core.protocol import RecordAnswer
from triga.interop.sb3 import embedded_files
from triga.interop.sb3.archive import read_archive, write_archive
from triga.interop.sb3.exporting import to_sb3
from triga.webapp.experiments.files import recordings
from triga.webapp.experiments.models import Recording, Run

NORMALISED = model_file(normalize=True)
STATISTICS = embedded_files.read(NORMALISED).vec_normalize
WITHOUT_STATISTICS = write_archive(read_archive(NORMALISED))


def send(browser, model=WITHOUT_STATISTICS, statistics=STATISTICS, **query):
    files = {"model": SimpleUploadedFile("best_model.zip", model)}
    if statistics is not None:
        files["vec_normalize"] = SimpleUploadedFile("vecnormalize.pkl", statistics)
    return browser.post("/api/v1/model-imports", files, query_params=query)


def test_a_model_becomes_a_run_that_is_filmed_exported_and_started_from(browser, host, launch):
    answer = send(browser, env="cartpole-v1").json()
    run = answer["id"]
    assert (answer["name"], answer["status"], answer["steps"]) == ("best_model", "finished", 40)
    assert "recorded as CartPole-v1" in answer["notes"][0]

    [video] = browser.get(f"/api/v1/runs/{run}/videos?record=true").json()
    [(name, _, request)] = host.commands()
    assert (video["policy"], name, request["spec"]["env"]) == ("policy.safetensors", protocol.RECORD, "CartPole-v1")

    model = browser.get(f"/api/v1/runs/{run}/sb3")
    exported, original = (read_archive(content).params["policy"] for content in (content_of(model), NORMALISED))
    assert all((exported[name] == array).all() for name, array in original.items())
    assert "VecNormalize" in json.loads(model["Triga-Notes"])[0]
    assert content_of(browser.get(model["Link"].partition(">")[0][1:])) == STATISTICS
    assert b"void triga_act(" in content_of(browser.get(f"/api/v1/runs/{run}/c"))

    page = browser.get(f"/runs/{run}/").text
    assert all(f"/api/v1/runs/{run}/{route}?name=policy" in page for route in ("onnx", "c", "sb3", "vec-normalize"))
    spec = Run.objects.get(pk=run).experiment.document
    del spec["hyperparameters"]["action_masks"]  # The fake host has only probed with the default.
    assert launch(**spec | {"init_from": run}).experiment.starting_weights.step == 40


def test_the_worker_that_films_it_also_evaluates_it(browser, host):
    run = send(browser, env="CartPole-v1").json()["id"]
    [(_, recording, request)] = host.commands()
    assert request["evaluates"]
    assert "It is being evaluated" in browser.get(f"/runs/{run}/").text
    recordings.store_outcome(Recording.objects.get().host, recording, RecordAnswer(eval_mean=31.5, problem="No video."))
    assert browser.get(f"/api/v1/runs/{run}").json()["eval_mean"] == 31.5
    assert "The mean return of 10 episodes of CartPole-v1" in browser.get(f"/runs/{run}/").text
    assert "31.5" in browser.get(f"/compare/?experiment={Run.objects.get().experiment_id}", follow=True).text


def test_the_pages_that_list_or_compare_runs_take_it(browser, host):
    experiment = send(browser).json()["experiment"]
    for path in ("/experiments/", f"/experiments/{experiment}/", f"/compare/?experiment={experiment}"):
        assert "best_model" in browser.get(path, follow=True).text
    assert browser.get(f"/launch/?clone={experiment}").status_code == 200
    assert (
        browser.patch(f"/api/v1/experiments/{experiment}", {"algorithm": "sac"}, "application/json").status_code == 409
    )


def test_the_same_import_again_gives_the_same_run(browser):
    first, again, other = (send(browser, env=env).json() for env in ("", "", "CartPole-v1"))
    assert first["id"] == again["id"] != other["id"]
    assert "imported this model before" in again["notes"][-1]
    assert "does not name its environment" in browser.get(f"/api/v1/runs/{first['id']}/videos").json()[0]["problem"]


def test_a_model_without_a_normaliser_has_no_vec_normalize_file(browser):
    run = send(browser, statistics=None, unnormalised="true").json()["id"]
    assert "Link" not in browser.get(f"/api/v1/runs/{run}/sb3")
    assert browser.get(f"/api/v1/runs/{run}/vec-normalize").status_code == 404
    assert "no best policy" in browser.get(f"/api/v1/runs/{run}/sb3?name=best").json()["detail"]


@pytest.mark.parametrize(
    ("arguments", "field", "cause"),
    [
        ({"statistics": None}, "vec_normalize", "would act wrongly"),
        ({"statistics": b"text"}, "vec_normalize", "not a pickle"),
        ({"unnormalised": "true"}, "vec_normalize", "Either"),
        ({"model": b"text"}, "model", "not a zip"),
        ({"wrappers": "5"}, "wrappers", "Must be a list"),
        ({"name": "x" * 121}, "name", "120"),
    ],
)
def test_a_refusal_names_its_field_and_stores_nothing(browser, arguments, field, cause):
    before = default_storage.listdir("")
    [problem] = send(browser, **arguments).json()["problems"]
    assert problem["field"] == field
    assert cause in problem["message"]
    assert not Run.objects.exists()
    assert default_storage.listdir("") == before


def test_the_page_imports_a_model(browser):
    form = {"kind": "model", "name": "mine", "model": SimpleUploadedFile("a.zip", NORMALISED)}
    assert browser.post("/import/", form).url == Run.objects.get(experiment__name="mine").get_absolute_url()
    assert "Choose the zip" in browser.post("/import/", {"kind": "model"}).text


def test_a_recurrent_model_becomes_a_run_that_is_exported_and_started_from(browser, host, launch):
    policy = make_policy("ppo_lstm", spaces.Box(-5, 5, (4,)), spaces.Discrete(2), lstm_hidden_size=6, batch_size=4)
    model = to_sb3(policy).model
    run = send(browser, model, None, env="CartPole-v1").json()["id"]
    assert b"void triga_act_recurrent(" in content_of(browser.get(f"/api/v1/runs/{run}/c"))
    assert b"next_state" in content_of(browser.get(f"/api/v1/runs/{run}/onnx"))
    exported = read_archive(content_of(browser.get(f"/api/v1/runs/{run}/sb3"))).params["policy"]
    assert (exported["lstm_critic.weight_hh_l0"] == policy.arrays["online.critic_rnn.weight_hh_l0"]).all()
    spec = Run.objects.get(pk=run).experiment.document
    del spec["hyperparameters"]["action_masks"]  # The fake host has only probed with the default.
    assert launch(**spec | {"init_from": run}).experiment.starting_weights.step == 40

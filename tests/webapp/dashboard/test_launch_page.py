"""The launch page, as a form and as YAML."""

import html
import re

import pytest

from triga.core.protocol import ProbeRequest
from triga.core.spec import parse_spec
from triga.kernels.algorithms.registry import BUILT_IN_ALGORITHMS
from triga.webapp.accounts.models import Project
from triga.webapp.dashboard.launch_form import LaunchForm
from triga.webapp.experiments.launching import probes
from triga.webapp.experiments.launching.presets import presets
from triga.webapp.experiments.models import Experiment
from triga.workers.daemon.runners import probing

TYPED = {"env": "CartPole-v1", "algorithm": "dqn", "steps": "5e4"}


def values(response):
    return {path: field.value for path, field in response.context["form"].fields.items() if field.value}


def yaml_in(response):
    return html.unescape(re.search(r"<textarea[^>]*>\n(.*)</textarea>", response.text, re.DOTALL)[1])


def test_a_preset_launches_at_one_click(browser, host):
    response = browser.post("/launch/", {"preset": "cartpole-dqn"}, follow=True)
    assert response.context["run"].experiment.spec.settings.n_steps == 5


@pytest.mark.parametrize("name", presets())
def test_every_preset_survives_the_form(name):
    document = presets()[name]
    form = LaunchForm.from_document(document)
    assert parse_spec(form.document()) == parse_spec(document)
    assert form.fields.keys() == LaunchForm(form.algorithm).fields.keys()


def test_presets_show_the_titles_of_their_algorithms(browser, host):
    assert {"Recurrent PPO", "CrossQ", "TQC"} <= set(re.findall(r"<b>(.*?)</b>", browser.get("/launch/").text))


def test_her_is_refused_for_an_environment_without_goals_that_was_probed_before(browser, host, monkeypatch):
    def answer_here(key, command, probe, request):
        return probes.record_answer(host.record, probe, probing.probe(ProbeRequest.model_validate(request), []))

    monkeypatch.setattr(probes.broker, "send", answer_here)
    refused = browser.post("/launch/", TYPED | {"hyperparameters.replay_buffer_class": "HerReplayBuffer"})
    assert not Experiment.objects.exists()
    assert "achieved_goal" in refused.context["form"].fields["hyperparameters.replay_buffer_class"].problem


@pytest.mark.parametrize("algorithm", BUILT_IN_ALGORITHMS)
def test_every_field_has_help(algorithm):
    assert all(field.schema["description"] for field in LaunchForm(algorithm).fields.values())


def test_another_algorithm_brings_its_own_defaults_and_loses_nothing_that_was_typed(browser, host):
    selects = {"hyperparameters.activation_fn": "relu", "hyperparameters.double_q": "false"}  # always sent
    typed = {"algorithm": "ppo", "hyperparameters.gamma": "0.9", "hyperparameters.tau": "0.5"}
    shown = values(browser.post("/launch/", TYPED | selects | typed | {"shown": "dqn", "show": "settings"}))
    assert shown == TYPED | typed
    refused = browser.post("/launch/", shown | {"shown": "ppo"})
    assert "not of ppo" in refused.context["form"].fields["hyperparameters.tau"].problem
    browser.post("/launch/", shown | {"hyperparameters.tau": "", "hyperparameters.net_arch": "{pi: [8], vf: [9]}"})
    settings = Experiment.objects.get().spec.settings
    assert (settings.activation_fn, settings.gamma, settings.net_arch) == ("tanh", 0.9, {"pi": [8], "vf": [9]})


def test_typed_values_read_as_meant(browser, host):
    typed = {
        "name": "no: 1e3",
        "seeds": "3, 4",
        "hyperparameters.net_arch": "32",
        "hyperparameters.learning_rate": " 1e-3",
    }
    browser.post("/launch/", TYPED | typed | {"placement": "lab1/cpu", "hyperparameters.double_q": "true"})
    spec = Experiment.objects.get().spec
    assert (spec.name, spec.steps, spec.seeds, spec.placement) == ("no: 1e3", 50_000, [3, 4], "lab1/cpu")
    assert (spec.settings.net_arch, spec.settings.learning_rate, spec.settings.double_q) == ([32], 1e-3, True)


@pytest.mark.parametrize(
    ("path", "typed", "message"),
    [
        ("hyperparameters.gamma", "1.5", "less than or equal to 1"),
        ("steps", "50,000", "without commas"),
        ("env_kwargs", '{a: "<b>', "not valid YAML"),
        ("env", "Cartpole-v1", "Did you mean 'CartPole-v1'?"),
        ("env", "os:CartPole-v1", "--env-module"),
        ("init_from", "/etc/passwd", "must be a run's number"),
        ("init_from", "7", "There is no run 7"),
        ("placement", "lab1/gpu0", "Did you mean 'lab1/cpu'?"),
    ],
)
def test_a_refused_form_keeps_what_was_typed_and_marks_the_field(browser, host, path, typed, message):
    posted = TYPED | {"name": '"><script>', "seeds": "1,2", path: typed}
    response = browser.post("/launch/", posted)
    assert response.status_code == 422
    assert values(response) == posted
    assert message in response.context["form"].fields[path].problem
    assert "<script>" not in response.text
    assert not Experiment.objects.exists()


def test_an_algorithm_that_does_not_fit_is_refused_with_a_suggestion(browser, host):
    response = browser.post("/launch/", TYPED | {"env": "Pendulum-v1"})
    assert "Try sac" in response.context["form"].fields["algorithm"].problem


def test_an_environment_on_an_offline_host_says_so(browser, host):
    host.send_heartbeat(leaving=True)
    assert "Only lab1 has CartPole-v1, and is offline" in browser.post("/launch/", TYPED).text


def test_refused_yaml_stays_as_typed(browser, host):
    text = "\n# mine\nenv: CartPole-v1\nalgorithm: dqn\nstpes: 5 # </textarea>\n"
    for button in ({}, {"show": "form"}):
        response = browser.post("/launch/", {"yaml": text, **button})
        assert yaml_in(response) == text
        assert "Did you mean" in response.text


def test_the_form_the_yaml_view_and_a_clone_are_the_same_spec(browser, launch):
    original = launch(
        name="2024",
        seeds=[5, 6],
        placement={"learner": "lab1/cpu"},
        native_env=False,
        evaluation={"every": 0},
        hyperparameters={"learning_rate": [[0, 1], [0.5, 0]], "net_arch": [], "double_q": True, "learning_starts": 0},
    ).experiment
    cloned = values(browser.get("/launch/", {"clone": original.pk}))
    text = yaml_in(browser.post("/launch/", cloned | {"show": "yaml"}))
    browser.post("/launch/", values(browser.post("/launch/", {"yaml": text, "show": "form"})))
    assert [experiment.document for experiment in Experiment.objects.all()] == [original.document] * 2


def switched(browser, typed, old, new):
    """What the form holds after another algorithm is chosen."""
    response = browser.post("/launch/", typed | {"algorithm": new, "shown": old, "show": "settings"})
    hidden = re.findall(r'type="hidden" name="((?:set_aside|chosen)[^"]+)"(?: value="([^"]*)")?', response.text)
    return values(response) | dict(hidden)


def test_a_typed_value_stays_although_it_was_the_old_algorithms_default(browser, host):
    typed = {"hyperparameters.learning_rate": "0.0003", "hyperparameters.gae_lambda": "0.95"}
    browser.post("/launch/", switched(browser, TYPED | typed, "ppo", "a2c") | {"shown": "a2c"})
    settings = Experiment.objects.get().spec.settings
    assert (settings.learning_rate, settings.gae_lambda) == (0.0003, 0.95)


def test_a_choice_stays_after_an_algorithm_whose_default_it_is(browser, host):
    path = "hyperparameters.normalize_advantage"
    there = switched(browser, TYPED | {path: "false"}, "ppo", "a2c")
    assert switched(browser, there, "a2c", "ppo")[path] == "false"


@pytest.mark.parametrize(("name", "other"), [("n_steps", "ppo"), ("target_update_interval", "sac")])
def test_a_setting_that_means_something_else_is_set_aside_and_comes_back(browser, host, name, other):
    path = f"hyperparameters.{name}"
    there = switched(browser, TYPED | {path: "5"}, "dqn", other)
    assert path not in there
    back = switched(browser, there | {path: "64"}, other, "dqn")
    assert back[path] == "5"
    assert switched(browser, back, "dqn", other)[path] == "64"


@pytest.mark.parametrize("start", ["clone", "preset", "clone of a preset", "yaml"])
def test_a_name_that_nobody_typed_follows_the_spec(browser, launch, start):
    if start == "yaml":
        form = browser.post("/launch/", {"yaml": "{env: CartPole-v1, algorithm: ppo, steps: 4096}", "show": "form"})
    elif start == "preset":
        form = browser.get("/launch/", {"preset": "cartpole-ppo"})
    else:
        name = "" if start == "clone" else "cartpole-ppo"
        form = browser.get("/launch/", {"clone": launch(algorithm="ppo", steps=4096, name=name).experiment_id})
    browser.post("/launch/", values(form) | {"env": "Pendulum-v1"})
    assert Experiment.objects.first().name == "Pendulum-v1-ppo"


def test_another_projects_tab_keeps_the_spec_and_a_projects_list_launches_into_it(browser, launch):
    Project.objects.create(name="vision")
    cloned = launch(name="mine").experiment_id
    tab = f"?clone={cloned}&project=vision"
    assert html.escape(tab) in browser.get("/launch/", {"clone": cloned}).text
    typed = TYPED | {"seeds": "half typed ["}
    response = browser.post(f"/launch/{tab}", typed | {"show": "unchanged"})
    assert (values(response), response.context["project"].name) == (typed, "vision")
    listed = browser.get("/experiments/", {"project": "default"}).text
    assert all(f'href="/{page}/?project=default"' in listed for page in ("launch", "import"))


def test_what_was_typed_comes_back_if_the_cloned_experiment_is_gone(browser, host):
    response = browser.post("/launch/?clone=999", TYPED)
    assert (response.status_code, values(response), response.context["query"]) == (404, TYPED, "project=default")

"""Searching, sorting, tags, notes, the archive and bulk actions."""

import pytest

from tests.webapp.conftest import state_of
from triga.core.errors import BadInput
from triga.webapp.accounts.models import Role
from triga.webapp.experiments import labelling, search
from triga.webapp.experiments.models import Experiment, Run


@pytest.fixture
def runs(launch, admin):
    settings = {
        "alpha": {"gamma": 0.9, "learning_rate": 1e-3, "double_q": True},
        "beta 100%": {"gamma": 0.99, "learning_rate": "lin_1e-2", "net_arch": [8]},
        "old": {"gamma": 0.95},
    }
    made = {name: launch(name=name, hyperparameters=values) for name, values in settings.items()}
    made["ppo"] = launch(name="ppo", algorithm="ppo", env="Pendulum-v1", steps=20_000, hyperparameters={"gamma": 0.5})
    Run.objects.filter(pk=made["alpha"].pk).update(eval_mean=9, state="finished")
    Run.objects.filter(pk=made["ppo"].pk).update(eval_mean=100, state="finished")
    labelling.change(made["alpha"].experiment, admin, tags=["paper", "v2"], notes="Figure 3")
    labelling.change(made["old"].experiment, admin, archived=True)
    return made


def names(query="", order=""):
    return [run.experiment.name.split()[0] for run in search.find(Run.objects.all(), query, order)]


def test_words_and_conditions_find_runs(runs):
    expected = {
        "": "ppo beta alpha",
        "pendulum": "ppo",
        "figure": "alpha",
        "%": "beta",
        'name="beta 100%"': "beta",
        "gamma > 0.6 gamma<=0.9": "alpha",
        "learning_rate>5e-4": "alpha",
        "learning_rate=lin_0.01": "beta",
        "double_q=true": "alpha",
        "double_q!=true": "ppo beta",
        "net_arch=[8]": "beta",
        "steps>=2e4 algorithm=PPO": "ppo",
        "evaluation.episodes=10 final<50": "alpha",
        "tag=Paper state=finished": "alpha",
        "tag!=paper": "ppo beta",
        "archived=true": "old",
        "archived=any gamma>0.9": "old beta",
        "regex=x": "",
    }
    assert {query: " ".join(names(query)) for query in expected} == expected


def test_runs_sort_by_any_setting_or_result_with_the_unknown_last(runs):
    assert names(order="gamma") == ["ppo", "alpha", "beta"]
    assert names(order="-final") == ["ppo", "alpha", "beta"]
    assert names(order="final") == ["alpha", "ppo", "beta"]
    assert names(order="-steps") == ["ppo", "beta", "alpha"]


@pytest.mark.parametrize(
    ("query", "order", "reason"),
    [
        ("final>high", "", "needs a number"),
        ('"open', "", "not closed"),
        ("state>a", "", "takes ="),
        ("", "a'b", "sort"),
    ],
)
def test_a_search_that_cannot_be_read_says_why(query, order, reason, browser):
    with pytest.raises(BadInput, match=reason):
        names(query, order)
    assert 'class="notice error"' in browser.get("/experiments/", {"q": query, "sort": order}).text


def test_the_page_and_the_api_show_the_same_runs_and_the_setting_sorted_by(runs, browser):
    page = browser.get("/experiments/", {"q": "dqn", "sort": "-gamma"})
    assert [(run.experiment.name, value) for run, _, value in page.context["rows"]] == [
        ("beta 100%", "0.99"),
        ("alpha", "0.9"),
    ]
    listed = browser.get("/api/v1/runs", {"q": "dqn", "sort": "-gamma"}).json()["items"]
    assert [run["name"] for run in listed] == ["beta 100%", "alpha"]
    assert "No run matches" in browser.get("/experiments/", {"q": "nothing"}).text


def test_bulk_actions_change_all_that_are_ticked_or_none(runs, browser, person):
    def do(action, *chosen, by=browser, **more):
        return by.post(
            "/experiments/change/?q=dqn", {"action": action, "run": [runs[name].pk for name in chosen], **more}
        )

    assert do("tag", "alpha", "ppo", tags="a, b").url == "/experiments/?q=dqn"
    do("untag", "alpha", tags="v2 a")
    do("tag", "alpha", tags="<b>")
    assert (names("tag=b"), Experiment.objects.get(name="alpha").tag_names) == (["ppo", "alpha"], ["b", "paper"])
    do("pause", "beta 100%", "old")
    do("resume", "old", "alpha")
    assert [state_of(runs[name])[0] for name in ("beta 100%", "old", "alpha")] == ["paused", "queued", "finished"]
    do("delete", "alpha", "old")
    assert do("archive", "alpha", by=person("vi", "default", Role.VIEWER).browser).status_code == 403
    do("archive", "alpha", by=person("other", "elsewhere", Role.ADMIN).browser)
    assert names() == ["ppo", "beta", "alpha"]
    do("restore", "old")
    do("delete", "alpha", "ppo")
    assert names() == ["old", "beta"]


def test_notes_stay_text(runs, browser):
    route, notes = f"/api/v1/experiments/{runs['alpha'].experiment_id}", '</textarea><script>"x"'
    assert browser.patch(route, {"notes": notes}, "application/json").json()["tags"] == ["paper", "v2"]
    assert all(notes not in browser.get(page).text for page in ("/experiments/", runs["alpha"].get_absolute_url()))
    shown = {"shown_notes": notes, "shown_tags": "paper v2"}
    browser.post(f"/runs/{runs['alpha'].pk}/label/", shown | {"notes": "a\r\nb", "tags": "one", "archived": "on"})
    assert [browser.get(route).json()[key] for key in ("notes", "tags", "archived")] == ["a\nb", ["one"], True]

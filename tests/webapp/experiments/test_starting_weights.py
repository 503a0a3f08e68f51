"""An experiment keeps the weights that `init_from` named at its launch."""

import hashlib

import pytest
from django.core.files.storage import default_storage

from tests import harness
from tests.webapp.conftest import content_of
from triga.core.documents import read_yaml
from triga.core.protocol import Ended
from triga.webapp.experiments import services
from triga.webapp.experiments.models import Experiment, Run, StartingWeights


@pytest.fixture
def source(host, launch):
    run = launch()
    host.finish(run, 77, b"at launch")
    return run


def weights_sent_to(host, browser, run):
    attempt = host.start_run(run)
    found = content_of(browser.get(f"/api/v1/worker/attempts/{attempt.pk}/initial-weights", headers=host.headers))
    host.report(attempt.pk, 2, Ended(state="finished", steps=1000))
    return found


@pytest.mark.parametrize("is_deleted", [False, True])
def test_seeds_repeats_and_clones_start_from_the_same_weights(browser, host, launch, admin, source, is_deleted):
    first = launch(init_from=source.pk)
    services.pause([first], admin)
    services.resume([source], admin, 2000)
    host.finish(source, 500, b"trained further")
    if is_deleted:
        services.delete([source], admin)
    services.resume([first], admin)
    found = [weights_sent_to(host, browser, first)]

    clone = {"env": "CartPole-v1", "algorithm": "dqn", "steps": "1000", "init_from": str(source.pk)}
    for route, body in (
        (f"/runs/{first.pk}/again/", {}),
        (f"/runs/{first.pk}/add-seeds/", {"count": 1}),
        (f"/launch/?clone={first.experiment_id}", clone),
    ):
        browser.post(route, body)
        found.append(weights_sent_to(host, browser, Run.objects.get(state="queued")))
    assert found == [b"at launch"] * 4
    described = browser.get(f"/api/v1/experiments/{first.experiment_id}").json()
    assert described["starting_weights_digest"] == hashlib.sha256(b"at launch").hexdigest()


def test_a_new_launch_takes_the_weights_of_today(browser, host, launch, admin, source):
    weights_sent_to(host, browser, launch(init_from=source.pk))
    services.resume([source], admin, 2000)
    host.finish(source, 500, b"trained further")
    assert weights_sent_to(host, browser, launch(init_from=source.pk)) == b"trained further"


def test_the_file_goes_with_the_last_that_needs_it(browser, host, launch, admin, source):
    follower = launch(init_from=source.pk)
    weights_sent_to(host, browser, follower)
    file = StartingWeights.objects.get().file.name
    services.delete([source], admin)
    assert default_storage.exists(file)
    services.delete([follower], admin)
    assert not default_storage.exists(file)
    assert not StartingWeights.objects.exists()


def test_no_seed_is_added_where_the_weights_were_not_kept(browser, launch, source):
    follower = launch(init_from=source.pk)
    Experiment.objects.update(starting_weights=None)
    refused = browser.post(f"/api/v1/experiments/{follower.experiment_id}/seeds")
    assert (refused.status_code, "does not have the weights" in refused.json()["detail"]) == (409, True)


def test_what_continues_a_run_of_release_0_1_0_keeps_its_networks(host, launch, admin):
    """The absence of cnn_output_dim is what makes `cnn: auto` flatten the images that the release flattened."""
    released = read_yaml((harness.ROOT / "tests/releases/images-0.1.0/ppo/spec.yaml").read_bytes())["hyperparameters"]
    source = launch(algorithm="ppo")
    host.finish(source, 77, b"weights")
    Experiment.objects.update(document=source.experiment.document | {"hyperparameters": released})
    experiments = [
        services.run_again(Run.objects.get(pk=source.pk), admin),
        launch(algorithm="ppo", init_from=source.pk).experiment,
        launch(algorithm="ppo").experiment,
    ]
    assert ["cnn_output_dim" in found.document["hyperparameters"] for found in experiments] == [False, False, True]

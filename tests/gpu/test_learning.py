import pytest

from tests.workers.training.test_images import SETTINGS


@pytest.mark.parametrize("algorithm", SETTINGS)
def test_each_algorithm_learns_from_images(train, algorithm):
    assert train("Spot-v0", algorithm=algorithm, **SETTINGS[algorithm]).ended.eval_mean >= 9


@pytest.mark.parametrize("algorithm", ["sac", "td3"])
def test_a_wide_network_learns_and_resumes(train, algorithm):
    settings = {"net_arch": [256, 256], "learning_rate": 1e-3, "spec": {"log_every": 1000}}
    settings |= {"noise_type": "normal", "noise_std": 0.1} if algorithm == "td3" else {}
    first = train("Pendulum-v1", 12_000, algorithm, stop_at=3000, **settings)
    assert first.ended.state == "stopped"
    assert train("Pendulum-v1", 12_000, algorithm, folder=first.folder, **settings).ended.eval_mean > -500

import pytest

import triga

SPEC = {
    "algorithm": "a2c",
    "steps": 60,
    "backend": "torch",
    "log_every": 20,
    "evaluation": {"every": 20, "episodes": 1, "videos": 0},
    "hyperparameters": {"net_arch": [4], "n_steps": 10},
}


def spec_with(n_envs=1, **changes):
    return SPEC | {"hyperparameters": SPEC["hyperparameters"] | {"n_envs": n_envs}} | changes


def curves(training):
    return training.metrics.drop(columns="time/fps").to_json()


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def refusal(*arguments, **keywords):
    with pytest.raises(triga.BadInput) as raised:
        triga.train(*arguments, **keywords)
    return raised.value

import signal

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


@pytest.fixture(autouse=True)
def _with_ctrl_c():
    """A shell's background job ignores SIGINT, and so would the tests."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


def refusal(*arguments, **keywords):
    with pytest.raises(triga.BadInput) as raised:
        triga.train(*arguments, **keywords)
    return raised.value

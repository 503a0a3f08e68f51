"""What needs no new compilation."""

import importlib
import os
import re

import pytest

from tests import harness
from tests.kernels import cases
from tests.kernels.compiler import agents
from triga.kernels.algorithms.dqn.settings import DqnSettings
from triga.kernels.compiler.cache import cache_path, compile_agent
from triga.workers.backends.pytorch import create_torch_agent

CHANGES = {"learning_rate": "lin_0.01", "gamma": 0.5, "tau": 0.3, "target_update_interval": 7, "buffer_size": 70}


@pytest.fixture
def qrdqn_configs(monkeypatch):
    """Returns two configs of the example plug-in, with equal shapes."""
    monkeypatch.syspath_prepend(harness.ROOT / "examples/plugin")
    settings_class = importlib.import_module("triga_example.qrdqn").QrDqnSettings
    shared = {"n_quantiles": 5, "net_arch": [], "batch_size": 9, "buffer_size": 50}
    first, second = settings_class(**shared, kappa=1.0), settings_class(**shared | CHANGES, kappa=2.0)
    return agents.config_for(first, seed=1), agents.config_for(second, seed=2)


def test_a_plugins_settings_do_not_change_its_source(qrdqn_configs):
    first, second = map(compile_agent, qrdqn_configs)
    assert first.source == second.source
    assert first.constants != second.constants
    assert re.search(r"// triga_example/qrdqn.py:\d+: errors = huber_loss", first.source)


@pytest.mark.long
def test_kernels_with_one_source_follow_their_own_settings(qrdqn_configs, cpu):
    for config in qrdqn_configs:
        kernel, reference = agents.kernel_on("avx512", config, cpu), create_torch_agent(config, "cpu")
        agents.assert_same_gradients(*(agent.gradients(0, cases.batch(config), 0) for agent in (kernel, reference)))


def test_a_built_in_is_cached_by_its_shapes():
    def path(**settings):
        return cache_path(agents.config_for(DqnSettings(**settings)))

    assert path(**CHANGES, max_grad_norm=1, batch_size=5) == path()
    assert len({path(), path(net_arch=[64, 63]), path(double_q=True), path(activation_fn="tanh")}) == 4


def test_a_built_ins_second_run_loads_no_torch(cpu, tmp_path):
    def train(folder, **variables):
        settings = ["--set", "steps=1200", "--set", "backend=opencl", "--set", "evaluation={episodes: 1}"]
        spec = harness.ROOT / "examples/cartpole.yaml"
        result = harness.triga("train", spec, *settings, "--out", tmp_path / folder, **variables)
        assert result.returncode == 0, result.stderr

    train("first")
    (tmp_path / "torch.py").write_text(f"open({str(tmp_path / 'loaded')!r}, 'w')\nraise ImportError")
    train("second", PYTHONPATH=os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")])))
    assert not (tmp_path / "loaded").exists()

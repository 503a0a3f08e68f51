"""A plug-in's policy exports from the run's page and from the command, with a real pool."""

import numpy as np
import pytest

import triga
from tests import harness
from tests.browsing import faultless
from tests.interop.exports import assert_same_actions, c_actions, onnx_actions
from triga.core import checkpoints
from triga.interop.c_export import to_c
from triga.interop.onnx_export import to_onnx

pytestmark = pytest.mark.long

LINKS = {"safetensors": "safetensors", "onnx": "ONNX", "c": "a C header"}


def test_the_page_and_the_command_give_the_same_files(cpu, tmp_path, tmp_path_factory, plugin_folder, monkeypatch):
    with harness.Pool(tmp_path_factory.mktemp("pool"), PYTHONPATH=str(plugin_folder)) as pool:
        settings = {"n_quantiles": 4, "features_extractor": "fourier", "learning_starts": 100}
        run = pool.launch(env="CartPole-v1", algorithm="qrdqn", steps=200, backend="torch", hyperparameters=settings)
        assert pool.wait_until_ended(run)["status"] == "finished"
        with harness.chromium() as browser, faultless(browser.new_page()) as page:
            pool.sign_in(page)
            page.goto(f"{pool.url}/runs/{run}/")
            for name, title in LINKS.items():
                with page.expect_download() as download:
                    page.get_by_role("link", name=f"Final policy as {title}").click()
                download.value.save_as(tmp_path / f"page.{name}")
        server = {"TRIGA_URL": pool.url, "TRIGA_TOKEN": pool.token}
        harness.triga("export", run, "--format", "c", "--out", "remote.h", cwd=tmp_path, **server)

    path = tmp_path / "page.safetensors"
    file = checkpoints.load(path)
    harness.triga("export", path, "--format", "c", "--out", "stored.h", cwd=tmp_path)
    harness.triga("export", path, "--format", "c", "--out", "traced.h", cwd=tmp_path, PYTHONPATH=str(plugin_folder))
    for name in ("page.c", "remote.h", "stored.h", "traced.h"):
        assert (tmp_path / name).read_bytes() == to_c(file)
    assert (tmp_path / "page.onnx").read_bytes() == to_onnx(file)

    monkeypatch.syspath_prepend(plugin_folder)
    samples = [(observation, None) for observation in np.float32(np.random.default_rng(0).normal(0, 3, (100, 4)))]
    expected = triga.load(path).predict(np.array([observation for observation, _ in samples]))
    assert_same_actions(c_actions(file, samples, tmp_path), expected)
    assert_same_actions(onnx_actions(file, samples), expected)

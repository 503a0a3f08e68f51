import pytest

from tests.workers.plugins.installing import install_test_plugins


@pytest.fixture
def _test_plugins(tmp_path_factory, monkeypatch):
    monkeypatch.syspath_prepend(install_test_plugins(tmp_path_factory.mktemp("plugin")))


@pytest.fixture
def backend():
    return "auto"

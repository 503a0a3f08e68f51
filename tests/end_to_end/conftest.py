import pytest

from tests import harness


@pytest.fixture(scope="module")
def pool(cpu, tmp_path_factory):
    with harness.Pool(tmp_path_factory.mktemp("pool")) as pool:
        yield pool
    assert "Traceback" not in pool.output()

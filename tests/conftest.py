import contextlib
import os
import subprocess
import sys
import tempfile

import django
import pytest
from hypothesis import settings

from tests import harness, servers
from triga.webapp.common.installation import Installation
from triga.workers.backends.fpga import emulator
from triga.workers.daemon.devices import discovery

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")

# Django is set up on import, because the conftest files below this one import models.
for name in harness.SERVER_VARIABLES & os.environ.keys():  # Tests never use a developer's database or bucket.
    del os.environ[name]
_stack = contextlib.ExitStack()
if os.environ.get("TRIGA_TEST_DATABASE") == "postgresql":
    os.environ["DATABASE_URL"] = _stack.enter_context(servers.PostgreSQL()).url()
_data_dir = _stack.enter_context(tempfile.TemporaryDirectory(prefix="triga-tests-"))
Installation(_data_dir, redis_port=harness.free_port()).export()
os.environ["TRIGA_FPGA_DIR"] = f"{_data_dir}/fpga"
django.setup()
# A parallel worker that inherited it would load the settings before this file, and share this database and Redis.
del os.environ["DJANGO_SETTINGS_MODULE"]


WITH_REAL_PROCESSES = (
    "tests/end_to_end/",
    "tests/deploying/",
    "tests/cli/server/test_up.py",
    "tests/cli/test_packaging.py",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith(WITH_REAL_PROCESSES) and not item.get_closest_marker("long"):
            item.add_marker(pytest.mark.processes)


def pytest_unconfigure():
    _stack.close()


@pytest.fixture(scope="session", autouse=True)
def _sb3_log_folder(tmp_path_factory):
    """Without this variable, each `learn` of Stable-Baselines3 leaves a folder in the system's temporary folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SB3_LOGDIR", str(tmp_path_factory.mktemp("sb3-logs")))
        yield


@pytest.fixture(scope="session")
def postgresql():
    with servers.PostgreSQL() as server:
        yield server


@pytest.fixture(scope="session")
def cpu():
    """Returns the CPU with a working OpenCL driver, which is installed if need be."""
    if not emulator.unavailable_reason():  # A process lists its drivers only once, so the emulator must come first.
        emulator.enable("")
    device = discovery.find_devices(threads=3)[0]
    assert "opencl" in device.addresses, device.problems
    return device


@pytest.fixture(scope="session")
def bitstream_folder(tmp_path_factory):
    """Returns a folder with the bitstream that `triga fpga build` makes for the emulator. Copy it before any use."""
    reason = emulator.unavailable_reason()
    if reason:
        pytest.skip(reason)
    folder = tmp_path_factory.mktemp("bitstreams")
    built = harness.triga("fpga", "build", "--emulator", TRIGA_FPGA_DIR=str(folder))
    assert built.returncode == 0, built.stderr
    return folder


@pytest.fixture(scope="session")
def plugin_folder(tmp_path_factory):
    """Installs the example plug-in in a folder, so that a process finds it only with that folder on its path."""
    folder = tmp_path_factory.mktemp("plugin")
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-build-isolation", "--target", folder]
    subprocess.run([*install, harness.ROOT / "examples/plugin"], check=True)
    return folder


@pytest.fixture(params=["opencl", "torch"])
def backend(request):
    return request.param

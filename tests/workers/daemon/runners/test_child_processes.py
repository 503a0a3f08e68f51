"""What an environment's own processes cost, and that they end with its run."""

import os
import subprocess
import sys

import psutil
import pytest

from tests import harness
from triga.core.protocol import Log, ProbeRequest
from triga.core.spec import parse_spec
from triga.kernels.opencl import precompile
from triga.workers.backends import opencl_kernels
from triga.workers.daemon.runners.handle import Runner, RunnerDied
from triga.workers.daemon.runners.process_tree import ProcessTree

MODULE = harness.ROOT / "tests/hanging.py"
MB = 10**6
FORKS = """
import multiprocessing, time
table = b"x" * 300_000_000
pool = multiprocessing.get_context("fork").Pool(6)
print("forked")
time.sleep(3600)
"""


def probe(env, **env_kwargs):
    return ProbeRequest(spec=parse_spec({"env": env, "algorithm": "dqn", "steps": 10, "env_kwargs": env_kwargs}))


def probe_until_printed(runner, line):
    assert Log(line=line) in runner.request(probe("CartPole-v1"))


def wait_until_gone(pid_file):
    pid = int(pid_file.read_text())
    try:
        harness.wait_for(
            lambda: pid not in [process.pid for process in psutil.process_iter() if harness.alive(process)], 10
        )
    except AssertionError:
        psutil.Process(pid).kill()
        raise


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_pages_that_forks_share_count_once(tmp_path):
    module = tmp_path / "forks.py"
    module.write_text(FORKS)
    runner = Runner("", [str(module)])
    try:
        probe_until_printed(runner, "forked")
        assert runner.memory() // (300 * MB) == 1
    finally:
        runner.kill()


def test_a_daemon_ends_with_the_runner_that_started_it(tmp_path):
    *_, answer = Runner("", [str(MODULE)]).request(probe("Hanging-v0", pid_file=str(tmp_path / "pid")))
    assert answer.problems == []
    wait_until_gone(tmp_path / "pid")


def test_a_runner_that_would_be_used_again_keeps_no_child_of_its_last_request(tmp_path):
    runner = Runner("", [], {"PYTHONPATH": os.pathsep.join([str(MODULE.parent), *sys.path])})
    try:
        list(runner.request(probe("hanging:Hanging-v0")))
        assert runner.reusable
        list(runner.request(probe("hanging:Hanging-v0", pid_file=str(tmp_path / "pid"))))
        wait_until_gone(tmp_path / "pid")
    finally:
        runner.kill()


def runner_with_daemon(folder, next_statement):
    source = f"import hanging, os, time; hanging.start_daemon({str(folder / 'pid')!r}); {next_statement}"
    module = folder / "mine.py"
    module.write_text(source)
    return Runner("", [str(MODULE), str(module)])


def test_a_daemon_ends_when_its_runner_crashes(tmp_path):
    with pytest.raises(RunnerDied, match="status 9"):
        list(runner_with_daemon(tmp_path, "os._exit(9)").request(probe("CartPole-v1")))
    wait_until_gone(tmp_path / "pid")


def test_a_daemon_ends_when_the_worker_dies(tmp_path):
    runner = runner_with_daemon(tmp_path, "print('waiting'); time.sleep(3600)")
    runner._kill_processes = lambda: None  # A dead worker does nothing, and its pipe closes.
    probe_until_printed(runner, "waiting")
    runner.process.stdin.close()
    wait_until_gone(tmp_path / "pid")


def test_a_runner_that_hangs_with_the_gil_ends_when_the_worker_dies(tmp_path):
    runner = runner_with_daemon(tmp_path, "print('waiting'); hanging.wait_for_the_simulator(holds_gil=True)")
    runner._kill_processes = lambda: None
    probe_until_printed(runner, "waiting")
    runner._guard.stdin.close()  # The runner's own input stays open, as if it could not read it.
    try:
        runner.process.wait(30)
    finally:
        runner.process.kill()
    wait_until_gone(tmp_path / "pid")


def test_a_subprocess_that_compiles_does_not_count_as_the_runs_memory(tmp_path):
    script = "import sys; table = b'x' * 100_000_000; print(flush=True); sys.stdin.read()"
    for arguments, counted in (([], 1), (["-m", precompile.__name__], 0), (["-m", opencl_kernels.__name__], 0)):
        command = [sys.executable, "-c", script, *arguments]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            assert ProcessTree(process.pid, tmp_path).memory() // (100 * MB) == counted

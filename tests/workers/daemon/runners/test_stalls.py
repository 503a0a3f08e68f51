"""Noticing a call to an environment that does not return, and no other wait."""

import json
import math
import subprocess
import sys
import time

import psutil
import pytest

from tests import harness
from tests.marks import long
from triga.core.protocol import Job, Stall
from triga.core.spec import parse_spec
from triga.workers.daemon.runners import stalls
from triga.workers.daemon.runners.handle import Runner, RunnerDied
from triga.workers.envs import current_call

MODULE = harness.ROOT / "tests/hanging.py"

# Each line of input makes it enter step() or leave it.
CALLER = """
import ctypes, sys
from triga.workers.envs.current_call import tracked

class Environment:
    @tracked
    def __init__(self): pass

    @tracked
    def step(self, holds_gil):
        print(flush=True)
        if holds_gil:
            print(ctypes.PyDLL(None).poll((ctypes.c_int * 2)(0, 1), 1, -1), flush=True)
        input()

env = Environment()
print(flush=True)
while True:
    env.step(input() == "gil")
    print(flush=True)
"""


class Caller:
    """A process with an environment, and a monitor of it whose clock the test moves."""

    def __init__(self, folder, limit):
        variables = harness.clean_environment(**{current_call.FOLDER_VARIABLE: str(folder)})
        self.process = subprocess.Popen([sys.executable, "-c", CALLER], stdin=-1, stdout=-1, text=True, env=variables)
        self.process.stdout.readline()
        self.now = 0.0
        self.monitor = stalls.StallMonitor(folder, limit, lambda: self.now)

    def send_line(self, line=""):
        print(line, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        self.monitor.poll()
        return answer

    def wait(self, seconds, at_a_time=1):
        for _ in range(seconds // at_a_time):
            self.now += at_a_time
            stall = self.monitor.poll()
        return stall


@pytest.fixture
def caller(tmp_path):
    made = []

    def make(limit=None):
        made.append(Caller(tmp_path, limit))
        return made[-1]

    yield make
    for started in made:
        started.process.kill()
        started.process.communicate()


def test_only_time_inside_one_call_counts(caller):
    env = caller()
    assert env.wait(1000) is None  # It compiles, saves a checkpoint or waits for a peer.
    for _ in range(30):  # a long evaluation
        env.send_line()
        assert env.wait(9) is None
        env.send_line()
    env.send_line()
    assert env.wait(29) is None
    stall = env.wait(1)
    assert (stall.method, stall.is_overdue, stall.stack.strip().endswith("in step")) == ("step", False, True)
    assert not env.wait(569).is_overdue
    assert env.wait(1).reason.startswith("The environment's step() did not return in 10 min.")


def test_the_default_limit_grows_with_an_environment_that_has_proved_slow(caller):
    env = caller()
    env.send_line()
    env.wait(200)
    env.send_line()
    env.send_line()
    assert env.wait(599) is None
    assert env.wait(1).limit == 2000


@pytest.mark.parametrize(("setting", "limit"), [(40, 40), (0, math.inf)])
def test_the_limit_is_a_setting(caller, setting, limit):
    env = caller(setting)
    env.send_line()
    assert env.wait(30).limit == limit


def test_sleep_and_suspension_do_not_count(caller):
    env = caller()
    env.send_line()
    assert env.wait(36_000, at_a_time=36_000) is None
    process = psutil.Process(env.process.pid)
    process.suspend()
    harness.wait_for(lambda: process.status() == psutil.STATUS_STOPPED)
    assert env.wait(1000) is None


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can send a signal to another process's thread")
def test_native_code_that_holds_the_gil_shows_its_stack_and_is_not_interrupted(caller, monkeypatch):
    monkeypatch.setattr(stalls, "_STACK_WAIT_SECONDS", 1)
    env = caller()
    harness.wait_for(lambda: any(next(env.monitor._folder.glob("*.call")).read_bytes()[8:]))  # Its thread has begun.
    env.send_line("gil")
    time.sleep(0.2)
    assert env.wait(30).stack.strip().endswith("in step")
    assert env.send_line() == "1\n"  # poll() would return -1 after a signal.


def train_in_runner(cpu, folder, env_kwargs, **more):
    """Returns the answers of a runner that trains on the hanging environment. The last is the run's ending."""
    document = {"env": "Hanging-v0", "algorithm": "dqn", "steps": 100, "evaluation": {"every": 0, "episodes": 1}}
    spec = parse_spec(document | {"env_kwargs": env_kwargs, "resources": {"stall_seconds": 2}} | more)
    runner, answers = Runner("", [str(MODULE)]), []
    try:
        answers.extend(runner.request(Job(spec=spec, seed=1, device=cpu, folder=folder)))
    except RunnerDied as death:
        answers.append(death.to_event())
    finally:
        runner.kill()
    return answers


@pytest.mark.parametrize(
    ("env_kwargs", "more"),
    [
        ({"hangs_in": "step"}, {}),
        long({"hangs_in": "step", "holds_gil": True}, {}),
        long({"hangs_in": "reset"}, {}),
        long({"hangs_in": "step", "after": 105}, {}),  # in the final evaluation
        long({"hangs_in": "step", "holds_gil": True}, {"env_processes": 1}),
    ],
)
def test_a_runner_reports_a_hang_and_then_fails_its_run(cpu, tmp_path, env_kwargs, more):
    *events, ended = train_in_runner(cpu, tmp_path, env_kwargs, **more)
    assert (ended.state, ended.cause) == ("failed", "stalled")
    assert ended.reason.startswith(f"The environment's {env_kwargs['hangs_in']}() did not return in 2.0 s.")
    assert "wait_for_the_simulator" in ended.traceback
    assert any(isinstance(event, Stall) and "wait_for_the_simulator" in event.stack for event in events)


@pytest.mark.long
@pytest.mark.parametrize("env_kwargs", [{"delay": 0.05}, {"hangs_in": "close"}])
def test_a_slow_environment_and_one_that_only_fails_to_close_both_finish(cpu, tmp_path, env_kwargs):
    assert train_in_runner(cpu, tmp_path, env_kwargs)[-1].state == "finished"


def train(folder, **more):
    spec = {"env": "Hanging-v0", "algorithm": "dqn", "steps": 200, "resources": {"stall_seconds": 2}, **more}
    (folder / "spec.yaml").write_text(json.dumps(spec))
    return harness.triga("train", "spec.yaml", "--env-module", MODULE, "--json", "--out", "out", cwd=folder)


@pytest.mark.parametrize(
    "more",
    [
        {},
        long({"env_processes": 1}),
        long({"seeds": [1, 2]}),
        long({"placement": {"actor": {"device": "cpu", "count": 2}}}),
    ],
)
def test_triga_train_fails_a_run_that_hangs_and_leaves_no_process(cpu, tmp_path, more):
    env_kwargs = {"hangs_in": "step", "pid_file": str(tmp_path / "pid")}
    result = train(tmp_path, env_kwargs=env_kwargs, evaluation={"every": 0}, **more)
    assert result.returncode == 1, result.stderr
    assert {(run["status"], run["cause"]) for run in harness.last_json(result)["runs"]} == {("failed", "stalled")}
    assert "wait_for_the_simulator" in result.stderr
    daemon = int((tmp_path / "pid").read_text())
    harness.wait_for(lambda: daemon not in [process.pid for process in psutil.process_iter() if harness.alive(process)])


@pytest.mark.long
def test_triga_train_is_killed_where_the_hang_cannot_be_interrupted(cpu, tmp_path):
    result = train(tmp_path, env_kwargs={"hangs_in": "step", "holds_gil": True})
    assert result.returncode != 0
    assert "wait_for_the_simulator" in result.stderr
    assert "cannot be interrupted" in result.stderr


def test_a_limit_is_reported_as_it_was_given():
    assert "did not return in 90 s." in stalls.StalledCall(pid=1, number=6, seconds=91, limit=90, stack="").reason

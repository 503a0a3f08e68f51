"""A real `triga up` and a real browser, for tests and benchmarks."""

import contextlib
import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import psutil
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).parent.parent
TRIGA = [sys.executable, "-P", "-m", "triga"]
PASSWORD = "correct horse battery"
ENDED = ("finished", "stopped", "failed", "lost")
_SET_BY_ADMINISTRATORS = (
    "DATA_DIR LISTEN PORT REDIS_PORT REDIS_LISTEN REDIS_HOST WEB_HOST WEB_PROCESSES PUBLIC_URL TRUSTED_PROXIES "
    "ARTIFACTS_URL KEEP_CHECKPOINTS_DAYS LOCAL_JOIN_TOKEN"
)
SERVER_VARIABLES = {"DATABASE_URL", *(f"TRIGA_{name}" for name in _SET_BY_ADMINISTRATORS.split())}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def free_ports(count):
    """In a row, and below those that the system hands out."""
    while True:
        first = random.SystemRandom().randrange(20_000, 30_000)
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            return [
                stack.enter_context(socket.create_server(("127.0.0.1", first + at))).getsockname()[1]
                for at in range(count)
            ]


def wait_for(condition, seconds=60, what=None):
    """The first true result. The limit only turns a hang into a failure."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, what() if what else f"gave up after {seconds} s"
        time.sleep(0.05)
    return result


def clean_environment(**variables):
    """As in a user's shell, without what this process has set for itself."""
    own = {"DJANGO_SETTINGS_MODULE", "OCL_ICD_VENDORS", "POCL_DEVICES", "POCL_CPU_MAX_CU_COUNT", *SERVER_VARIABLES}
    return {name: value for name, value in os.environ.items() if name not in own} | variables


def triga(*arguments, command=TRIGA, cwd=None, **variables):
    command = [*command, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=clean_environment(**variables))


def last_json(result):
    assert result.stdout, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Background:
    """A command that runs until it is interrupted, with its output in a file."""

    def __init__(self, log, *arguments, command=TRIGA, **variables):
        self._log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [*command, *map(str, arguments)],
                stdout=output,
                stderr=output,
                cwd=log.parent,
                env=clean_environment(**variables),
            )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.stop()

    def output(self):
        return self._log.read_text()

    def wait_for_output(self, pattern):
        def seen():
            running = self.process.poll() is None
            found = re.search(pattern, self.output())
            assert found or running, self.output()
            return found

        return wait_for(seen, 280, self.output)

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def stop(self, number=signal.SIGINT):
        self.process.send_signal(number)
        return self.process.wait(90)


class Pool(Background):
    def __init__(self, folder, *flags, command=TRIGA, port=None, address="127.0.0.1", **variables):
        self.data_dir, self._command, self.variables = folder / "data", command, variables
        self.port = port or free_port()
        self.url = f"http://{address}:{self.port}"
        arguments = ["up", "--port", self.port, "--data-dir", self.data_dir, "--listen", address, *flags]
        began = time.monotonic()
        super().__init__(folder / "up.log", *arguments, command=command, **variables)
        try:
            self.link = self.wait_for_output(r"\n +(https?://\S+)\n")[1]
        except BaseException:
            self.stop()
            raise
        self.seconds_to_start = time.monotonic() - began
        self.token = self.run("token", "create").stdout.splitlines()[-1]
        self.api = httpx.Client(
            base_url=f"{self.url}/api/v1/", headers={"Authorization": f"Bearer {self.token}"}, timeout=90
        )

    def run(self, *arguments):
        """A command, as its administrator would give it."""
        return triga(*arguments, "--data-dir", self.data_dir, command=self._command, **self.variables)

    def get(self, route, **parameters):
        return self.api.get(route, params=parameters).raise_for_status().json()

    def post(self, route, **body):
        return self.api.post(route, json=body).raise_for_status()

    def join(self, folder, *flags, url=None, **variables):
        """Another worker, once its host is online. Its `host` is that host's name."""
        folder.mkdir(exist_ok=True)
        line = ["--join", url or self.url, "--token", self.post("invitations").json()["token"], *flags]
        worker = Background(folder / "worker.log", "worker", *line, XDG_DATA_HOME=str(folder), **variables)
        try:
            worker.host = worker.wait_for_output(r"(\S+) is in the pool")[1]
            wait_for(lambda: self.hosts()[worker.host]["online"])
        except BaseException:
            worker.stop()
            raise
        return worker

    def hosts(self):
        return {host["name"]: host for host in self.get("hosts", limit=1000)["items"]}

    def launch(self, **spec):
        """The first run's id."""
        response = self.api.post("experiments", json={"env": "CartPole-v1", "algorithm": "dqn", "steps": 2000, **spec})
        assert response.status_code == 201, response.text
        return response.json()["runs"][0]["id"]

    def wait_until(self, run, test, seconds=120):
        def reached():
            with contextlib.suppress(httpx.TransportError):
                return (found := self.get(f"runs/{run}")) and test(found) and found

        return wait_for(reached, seconds, lambda: f"{self.get(f'runs/{run}')}\n{self.output()}")

    def wait_until_ended(self, run, seconds=120):
        return self.wait_until(run, lambda found: found["status"] in ENDED, seconds)

    def service(self, name):
        def matches(child):
            with contextlib.suppress(psutil.Error):
                return "-server" in child.name() if name == "redis" else name in child.cmdline()

        return wait_for(lambda: next(filter(matches, psutil.Process(self.process.pid).children()), None))

    def wait_for_videos(self, run):
        def are_recorded():
            time.sleep(0.2)
            return {each["status"] for each in self.get(f"runs/{run}/videos")} == {"ready"}

        wait_for(are_recorded, 200)

    def sign_in(self, page):
        """By the one-time link the first time."""
        if page.goto(self.link).status == 200 and "/welcome/" in page.url:
            page.fill("[name=password1]", PASSWORD)
            page.fill("[name=password2]", PASSWORD)
        else:
            page.goto(f"{self.url}/sign-in/")
            page.fill("[name=username]", "admin")
            page.fill("[name=password]", PASSWORD)
        page.click("main button")
        page.wait_for_selector("text=Sign out")


@contextlib.contextmanager
def chromium():
    """The one that TRIGA_CHROMIUM names, or one on PATH, or Playwright's own."""
    path = os.environ.get("TRIGA_CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-quic", "--disable-gpu"])
        yield browser
        browser.close()

"""Starts a real `triga up` and a real browser, for tests and benchmarks."""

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
    """Returns consecutive free ports, below the range that the system hands out."""
    while True:
        first = random.SystemRandom().randrange(20_000, 30_000)
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            ports = list(range(first, first + count))
            for port in ports:
                stack.enter_context(socket.create_server(("127.0.0.1", port)))
            return ports


def wait_for(condition, seconds=60, what=None):
    """Returns the condition's first true result. After `seconds` it fails, with the message that `what` returns."""
    deadline = time.monotonic() + seconds
    while True:
        result = condition()
        if result:
            return result
        assert time.monotonic() < deadline, what() if what else f"gave up after {seconds} s"
        time.sleep(0.05)


def clean_environment(**variables):
    """Returns the variables of a user's shell, without those that this process has set for itself."""
    own = {"DJANGO_SETTINGS_MODULE", "OCL_ICD_VENDORS", "POCL_DEVICES", "POCL_CPU_MAX_CU_COUNT", *SERVER_VARIABLES}
    return {name: value for name, value in os.environ.items() if name not in own} | variables


def triga(*arguments, command=TRIGA, cwd=None, **variables):
    command = [*command, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=clean_environment(**variables))


def last_json(result):
    assert result.stdout, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def cookie_header(browser):
    return {"Cookie": "; ".join(f"{name}={value}" for name, value in browser.cookies.items())}


def alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Background:
    """Runs a command until it is interrupted, with its output in a file."""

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
        def find_match():
            is_running = self.process.poll() is None
            match = re.search(pattern, self.output())
            assert match or is_running, self.output()
            return match

        return wait_for(find_match, 280, self.output)

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def stop(self, signal_number=signal.SIGINT):
        self.process.send_signal(signal_number)
        return self.process.wait(90)


class Pool(Background):
    """Runs `triga up`, and calls its API as the administrator."""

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
        """Runs a command on the server's data folder, as its administrator would."""
        return triga(*arguments, "--data-dir", self.data_dir, command=self._command, **self.variables)

    def get(self, route, **parameters):
        return self.api.get(route, params=parameters).raise_for_status().json()

    def post(self, route, **body):
        return self.api.post(route, json=body).raise_for_status()

    def join(self, folder, *flags, url=None, **variables):
        """Starts another worker, and returns it once it is online, with its host's name as `host`."""
        folder.mkdir(exist_ok=True)
        arguments = ["--join", url or self.url, "--token", self.post("invitations").json()["token"], *flags]
        worker = Background(folder / "worker.log", "worker", *arguments, XDG_DATA_HOME=str(folder), **variables)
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
        """Launches an experiment, and returns the id of its first run."""
        response = self.api.post("experiments", json={"env": "CartPole-v1", "algorithm": "dqn", "steps": 2000, **spec})
        assert response.status_code == 201, response.text
        return response.json()["runs"][0]["id"]

    def wait_until(self, run_id, condition, seconds=120):
        """Returns the run's JSON once it meets the condition. The server may be down meanwhile."""

        def fetch_if_met():
            try:
                run = self.get(f"runs/{run_id}")
                return run if condition(run) else None
            except httpx.TransportError:
                return None

        return wait_for(fetch_if_met, seconds, lambda: f"{self.get(f'runs/{run_id}')}\n{self.output()}")

    def wait_until_ended(self, run_id, seconds=120):
        return self.wait_until(run_id, lambda run: run["status"] in ENDED, seconds)

    def service(self, name):
        def matches(child):
            with contextlib.suppress(psutil.Error):
                return "-server" in child.name() if name == "redis" else name in child.cmdline()

        return wait_for(lambda: next(filter(matches, psutil.Process(self.process.pid).children()), None))

    def wait_for_videos(self, run):
        def are_recorded():
            time.sleep(0.2)
            return {video["status"] for video in self.get(f"runs/{run}/videos")} == {"ready"}

        wait_for(are_recorded, 200)

    def sign_in(self, page):
        """Signs the administrator in. The first time, that is by the one-time link."""
        if page.goto(self.link).status == 200 and "/welcome/" in page.url:
            page.fill("[name=password1]", PASSWORD)
            page.fill("[name=password2]", PASSWORD)
        else:
            page.goto(f"{self.url}/sign-in/")
            page.fill("[name=username]", "admin")
            page.fill("[name=password]", PASSWORD)
        page.click("main button")
        page.wait_for_selector("text=Sign out")

    def sign_in_over_http(self, browser):
        """Uses the one-time link with an httpx client, which then has the administrator's session."""
        csrf_token = browser.get(self.link).cookies["triga_csrf"]
        form = {"csrfmiddlewaretoken": csrf_token, "username": "admin", "password1": PASSWORD, "password2": PASSWORD}
        browser.post(self.link, data=form)


@contextlib.contextmanager
def chromium():
    """Launches the Chromium that TRIGA_CHROMIUM names, or else one on PATH, or else Playwright's own."""
    path = os.environ.get("TRIGA_CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-quic", "--disable-gpu"])
        yield browser
        browser.close()

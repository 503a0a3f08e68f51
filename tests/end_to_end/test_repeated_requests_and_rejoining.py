"""Tests requests that a browser or a client sends again, and a revoked worker that rejoins."""

import httpx
import pytest

from tests import harness

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def pool(cpu, tmp_path_factory):
    with harness.Pool(tmp_path_factory.mktemp("pool"), "--cores", "1") as pool:
        yield pool


@pytest.fixture(scope="module")
def page(pool):
    with harness.chromium() as browser:
        page = browser.new_page()
        page.set_default_timeout(120_000)
        pool.sign_in(page)
        yield page


def count_experiments(pool):
    return pool.get("experiments")["count"]


def test_a_client_that_hung_up_gets_the_first_answer_when_it_asks_again(pool):
    spec = {"env": "Acrobot-v1", "algorithm": "dqn", "steps": 10}  # No worker has probed this environment yet.
    before = count_experiments(pool)
    request = {"json": spec, "headers": {"Idempotency-Key": "hung-up"}}
    with pytest.raises(httpx.ReadTimeout):
        pool.api.post("experiments", timeout=httpx.Timeout(30, read=0.02), **request)
    assert pool.api.post("experiments", **request).status_code == 201
    assert count_experiments(pool) == before + 1


def test_a_reload_makes_no_second_token_and_a_changed_form_launches_after_going_back(pool, page):
    page.goto(f"{pool.url}/account/")
    page.fill("#new-token [name=name]", "laptop")
    page.click("text=New token")
    page.wait_for_selector("#token")
    page.reload()
    page.wait_for_selector("text=had already been sent")
    assert [token["name"] for token in pool.get("me/tokens")] == ["", "laptop"]

    before = count_experiments(pool)
    page.goto(f"{pool.url}/launch/")
    for steps, launched in (("10", 1), ("10", 1), ("20", 2)):
        page.fill("#spec [name=steps]", steps)
        page.press("#spec [name=steps]", "Enter")
        page.wait_for_url(lambda url: "/launch/" not in url)
        assert count_experiments(pool) == before + launched
        page.go_back()


def test_a_revoked_worker_rejoins_as_itself_and_takes_the_run_that_waited_for_it(pool, page, tmp_path):
    with pool.join(tmp_path, "--cores", "1") as worker:
        name = worker.host
        device = next(item["id"] for item in pool.get("devices")["items"] if item["name"] == f"{name}/cpu")
        pool.api.patch(f"devices/{device}", json={"labels": ["fast"], "enabled": False}).raise_for_status()
        waiting, repinned = (pool.launch(steps=10, placement=f"{name}/cpu") for _ in range(2))
        pool.post(f"hosts/{pool.hosts()[name]['id']}/revoke")
        assert worker.process.wait(120) == 2
    pool.wait_until(waiting, lambda run: f"{name} has been revoked" in run["reason"])

    page.goto(f"{pool.url}/runs/{repinned}/")
    page.fill("[name=new]", "auto")
    page.click("text=Change pin")
    assert pool.wait_until_ended(repinned, 280)["status"] == "finished"

    with pool.join(tmp_path, "--cores", "1") as worker:
        assert (worker.host, pool.get(f"devices/{device}")["labels"]) == (name, ["fast"])
        pool.api.patch(f"devices/{device}", json={"enabled": True}).raise_for_status()
        assert pool.wait_until_ended(waiting, 280)["device"] == f"{name}/cpu"

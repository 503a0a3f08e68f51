"""Tests the FPGA emulator in a real pool. `make learning` has the runs that learn."""

import pytest
from playwright.sync_api import expect

from tests import harness
from tests.browsing import faultless
from triga.client import Client
from triga.workers.backends.fpga import emulator

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(bool(emulator.unavailable_reason()), reason=emulator.unavailable_reason()),
]
SHORT = {"steps": 600, "evaluation": {"every": 0}}


@pytest.fixture(scope="module")
def pool(cpu, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pool")
    with harness.Pool(folder, "--fpga-emulator", TRIGA_FPGA_DIR=str(folder / "fpga")) as pool:
        yield pool
    assert "Traceback" not in pool.output()


def test_runs_take_turns_on_the_board_and_every_page_says_that_it_is_an_emulator(pool):
    with harness.chromium() as browser, faultless(browser.new_page()) as page:
        pool.sign_in(page)
        page.goto(f"{pool.url}/launch/")
        page.get_by_role("button", name="YAML").click()
        page.fill("[name=yaml]", "{env: CartPole-v1, algorithm: a3c, steps: 800, seeds: [1, 2], backend: fpga}")
        page.dispatch_event("[name=yaml]", "change")
        expect(page.locator("#prediction")).to_contain_text("FPGA emulator", timeout=90_000)
        page.click("#spec button.primary")
        page.wait_for_url("**/experiments/1/")
        cpu_run = pool.launch(**SHORT)
        runs = [pool.wait_until_ended(number) for number in (1, 2, cpu_run)]
        assert [(run["status"], run["backend"], run["emulated"]) for run in runs] == [
            *[("finished", "fpga", True)] * 2,
            ("finished", "opencl", False),
        ]
        assert runs[0]["ended"] <= runs[1]["started"]
        for address in ("runs/1/", "experiments/1/", "experiments/", "compare/?experiment=1&experiment=2", "devices/"):
            page.goto(f"{pool.url}/{address}")
            expect(page.locator("main")).to_contain_text("FPGA emulator")
        expect(page.locator(".bitstreams .loaded")).to_have_text(runs[0]["versions"]["bitstream"], timeout=30_000)


@pytest.mark.parametrize(("role", "other"), [("replay", "learner"), ("learner", "replay")])
def test_a_single_role_runs_on_the_board(pool, role, other):
    placement = {role: "emulator", other: "cpu"}
    run = pool.wait_until_ended(pool.launch(**SHORT, placement=placement, hyperparameters={"prioritized_replay": True}))
    assert (run["status"], run["updates"], run["emulated"]) == ("finished", 125, True), run
    assert {entry["name"] for entry in run["pulse"]["roles"] if entry["backend"] == "fpga"} == {role}


def test_a_spec_that_fits_no_bitstream_is_refused_at_launch(pool):
    for spec, message in (({"hyperparameters": {"batch_size": 2000}}, "`batch`"), ({"algorithm": "ppo"}, "not ppo")):
        document = {"env": "CartPole-v1", "algorithm": "dqn", "steps": 100, "backend": "fpga", **spec}
        response = pool.api.post("experiments", json=document)
        assert response.status_code == 422, response.text
        assert message in response.text


@pytest.mark.parametrize("algorithm", ["dqn", "a3c"])
def test_the_composer_measures_a_board(pool, algorithm):
    client = Client(pool.url, pool.token)
    document = {"env": "CartPole-v1", "algorithm": algorithm, "steps": 10**5, "backend": "fpga"}

    def measured_plan():
        plan = client.plan(document, "")
        return None if plan["is_measuring"] else plan

    client.plan(document, "", True)
    plan = harness.wait_for(measured_plan, 200)
    assert plan["notes"] == []
    assert plan["placements"][0]["is_measured"] is True
    assert plan["placements"][0]["is_emulated"] is True

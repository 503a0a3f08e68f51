import pytest

from tests import harness


@pytest.mark.long
def test_plan_measures_this_host_and_refuses_a_pin_that_it_cannot_meet():
    spec = harness.ROOT / "benchmarks/workloads/dqn-small.yaml"
    placements = harness.last_json(harness.triga("plan", spec, "--set", "steps=1e8", "--json"))["placements"]
    assert all(
        placement["is_measured"] and placement["steps_per_second"] > 0 and placement["bottleneck"]
        for placement in placements
    )
    assert {placement["roles"][0]["backend"] for placement in placements} == {"opencl", "torch"}
    diagram = harness.triga("plan", spec, "--estimate", "--set", "placement={actor: {count: 2}}").stdout
    assert all(text in diagram for text in ("actor \N{MULTIPLICATION SIGN}2", "the bottleneck", "estimated"))
    refused = harness.triga("plan", spec, "--set", "placement={learner: gpu7}")
    assert (refused.returncode, "There is no device gpu7" in refused.stderr) == (2, True)

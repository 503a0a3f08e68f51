import pytest

from tests.webapp.scheduling.factories import GB, PROJECTS, host
from triga.core.spec import parse_spec
from triga.webapp.scheduling.fair_share.scheduler import schedule_fair_share
from triga.webapp.scheduling.feasibility import FeasibilityChecker, MemoryFootprint, estimate_memory
from triga.webapp.scheduling.jobs import PendingJob, SchedulerInput

POOL = [host(1, backends=["torch"], gpus=1, labels=["big"]), host(2)]


def parsed(spec):
    return parse_spec({"env": "CartPole-v1", "algorithm": "dqn", "steps": 1} | spec)


def find_devices(spec, code_project=None, pool=POOL):
    checker = FeasibilityChecker(pool)
    checker.find_devices(parsed({}))  # Its cached answer for another spec must not matter.
    return checker.find_devices(parsed(spec), code_project)


def request_for(spec, replay=0, pool=POOL):
    return find_devices(spec, pool=pool).build_request(parsed(spec), MemoryFootprint(replay))


@pytest.mark.parametrize(
    ("spec", "chosen"),
    [
        ({}, 20),
        ({"placement": "lab1/cpu"}, 10),
        ({"placement": ["big"]}, 11),
        ({"placement": {"learner": "gpu0"}}, 11),
        ({"resources": {"gpu": 0.5}}, 11),
    ],
)
def test_a_run_goes_where_it_is_pinned_or_else_to_the_kernel_on_a_cpu(spec, chosen):
    assert schedule_fair_share(SchedulerInput(POOL, PROJECTS, [], [PendingJob(1, 0, request_for(spec))])).start[
        1
    ].devices == (chosen,)


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"placement": "lab1/gpu1"}, "There is no device lab1/gpu1. Did you mean 'lab1/gpu0'?"),
        ({"placement": ["small"]}, "No device carries the labels small"),
        ({"placement": {"actor": "lab1/cpu", "learner": "lab2/cpu"}}, "No one device that has its environment"),
        ({"placement": "lab1/cpu", "backend": "opencl"}, "No device that could take this run supports opencl"),
        ({"placement": "lab2/cpu", "resources": {"gpu": 1}}, "No GPU could take this run"),
        ({"placement": "lab2/cpu", "hyperparameters": {"precision": "tf32"}}, "No GPU could take this run"),
    ],
)
def test_a_run_that_no_device_suits_says_why(spec, reason):
    assert find_devices(spec).message.startswith(reason)


def test_code_goes_only_where_its_project_is_allowed():
    assert "--allow-code vision" in find_devices({}, code_project="vision").message


def test_memory_is_what_was_asked_or_else_an_estimate_that_covers_the_replay():
    assert request_for({"resources": {"memory": "2 GiB", "cores": 0.5}}).resources[:2] == (500, 2**31)
    assert 5 * GB < request_for({}, replay=5 * GB).resources.memory < 64 * GB
    assert request_for({}, replay=40 * GB).resources.memory == 64 * GB
    assert request_for({}, replay=70 * GB).resources.memory == 70 * GB


def test_an_estimate_shrinks_to_a_small_host_that_is_online_unless_that_would_be_too_tight():
    pool = [host(1, memory=1), host(2, unavailable_reason="offline")]
    assert request_for({}, pool=pool).resources.memory == GB
    assert request_for({}, replay=GB // 2, pool=pool).resources.memory == 2.5 * GB


def test_a_device_on_which_nothing_works_is_said_to_be_so():
    assert "has a back end that works" in find_devices({}, pool=[host(1, backends=[])]).message


@pytest.mark.parametrize(("algorithm", "copies"), [("dqn", 2), ("ppo", 4)])
def test_an_estimate_has_two_copies_of_a_replay_and_four_of_a_rollout(algorithm, copies):
    spec = parsed({"algorithm": algorithm})
    assert spec.is_off_policy != spec.algorithm_entry.traits.is_on_policy
    assert estimate_memory(spec, MemoryFootprint(GB), "cpu") == (1.5 + copies) * GB


def test_the_replay_of_her_is_reserved_on_the_host_and_not_on_the_gpu():
    on_gpu = {"resources": {"gpu": 0.5}}
    with_her = on_gpu | {"hyperparameters": {"replay_buffer_class": "HerReplayBuffer"}}
    plain, her = (request_for(spec, replay=5 * GB).resources for spec in (on_gpu, with_her))
    assert (plain.accelerator_memory, her.accelerator_memory) == (6 * GB, 1 * GB)
    assert her.memory == plain.memory

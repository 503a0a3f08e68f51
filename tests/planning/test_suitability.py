import pytest

from tests.planning.pools import GB, PROJECTS, host
from triga.webapp.planning.scheduler import fair_share
from triga.webapp.planning.suitability import Finder, Footprint
from triga.webapp.planning.views import Situation, Waiting
from triga.workers.spec import parse_spec

POOL = [host(1, backends=["torch"], gpus=1, labels=["big"]), host(2)]


def parsed(spec):
    return parse_spec({"env": "CartPole-v1", "algorithm": "dqn", "steps": 1} | spec)


def options(spec, code_project=None, pool=POOL):
    finder = Finder(pool)
    finder.seats(parsed({}))  # what it remembers of another spec must not matter
    return finder.seats(parsed(spec), code_project)


def ask(spec, replay=0, pool=POOL):
    return options(spec, pool=pool).ask(parsed(spec), Footprint(replay))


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
    assert fair_share(Situation(POOL, PROJECTS, [], [Waiting(1, 0, ask(spec))])).start[1].devices == (chosen,)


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
    assert options(spec).message.startswith(reason)


def test_code_goes_only_where_its_project_is_allowed():
    assert "--allow-code vision" in options({}, code_project="vision").message


def test_memory_is_what_was_asked_or_else_an_estimate_that_covers_the_replay():
    assert ask({"resources": {"memory": "2 GiB", "cores": 0.5}}).demand[:2] == (500, 2**31)
    assert 5 * GB < ask({}, replay=5 * GB).demand.memory < 64 * GB
    assert ask({}, replay=40 * GB).demand.memory == 64 * GB
    assert ask({}, replay=70 * GB).demand.memory == 70 * GB


def test_an_estimate_shrinks_to_a_small_host_that_is_online_unless_that_would_be_too_tight():
    pool = [host(1, memory=1), host(2, obstacle="offline")]
    assert ask({}, pool=pool).demand.memory == GB
    assert ask({}, replay=GB // 2, pool=pool).demand.memory == 2.5 * GB


def test_a_device_on_which_nothing_works_is_said_to_be_so():
    assert "has a back end that works" in options({}, pool=[host(1, backends=[])]).message

"""FPGA boards in the scheduler and the composer."""

import pytest

from tests.marks import long
from tests.webapp.scheduling import factories
from tests.webapp.scheduling.factories import PROJECTS, board, profiled_device, workload
from triga.core.board_inventory import Bitstream, BoardInventory
from triga.core.errors import BadInput
from triga.kernels.fpga.design import BitstreamRequirement, Maxima
from triga.webapp.scheduling.fair_share.bitstream_affinity import AFFINITY_FACTOR
from triga.webapp.scheduling.fair_share.scheduler import schedule_fair_share
from triga.webapp.scheduling.fair_share.simulator import SimulatedJob, simulate
from triga.webapp.scheduling.feasibility import FeasibilityChecker
from triga.webapp.scheduling.jobs import PendingJob, SchedulerInput
from triga.webapp.scheduling.placement.composer import compose
from triga.webapp.scheduling.placement.types import ProfiledPool


def starts(hosts, *wanted, seconds=10**6):
    """Each of `wanted` is a bitstream's name, or a pair of that and a priority."""
    pairs = [entry if isinstance(entry, tuple) else (entry, 0) for entry in wanted]
    pending = [
        PendingJob(run, 0, factories.board_request(hosts, name), priority, wait_seconds=seconds)
        for run, (name, priority) in enumerate(pairs)
    ]
    return {
        run: grant.host
        for run, grant in schedule_fair_share(SchedulerInput(hosts, PROJECTS, [], pending)).start.items()
    }


def test_a_run_gets_the_board_with_its_bitstream_or_else_the_one_whose_bitstream_is_least_wanted():
    old = {"loaded_seconds": 10**6}
    hosts = factories.with_boards(board("sac", **old), board("dqn", **old), board())
    assert starts(hosts, "dqn") == {0: 1}
    assert starts(hosts, "a3c", "sac", "dqn") == {0: 2, 1: 0, 2: 1}
    assert len(starts(hosts, *["dqn"] * 5)) == 3  # one run on a board, and none idles


def test_the_order_yields_to_a_board_only_within_its_affinity_period_and_never_against_priority():
    assert list(starts(factories.with_boards(board("dqn", loaded_seconds=599)), "sac", "dqn")) == [1]
    assert list(starts(factories.with_boards(board("dqn", loaded_seconds=601)), "sac", "dqn")) == [0]
    assert list(starts(factories.with_boards(board("dqn", loaded_seconds=61, reprogram_seconds=3)), "sac", "dqn")) == [
        0
    ]
    assert list(starts(factories.with_boards(board("dqn")), ("sac", 1), "dqn")) == [0]


def test_a_new_run_waits_a_little_for_a_ready_board_but_takes_a_blank_one():
    hosts = factories.with_boards(board("dqn"), board("sac"))
    assert (starts(hosts, "dqn", "dqn", seconds=119), starts(hosts, "dqn", "dqn", seconds=120)) == (
        {0: 0},
        {0: 0, 1: 1},
    )
    assert len(starts(factories.with_boards(board("dqn"), board()), "dqn", "dqn", seconds=0)) == 2


def test_an_endless_queue_for_one_bitstream_starves_no_other():
    hosts = factories.with_boards(board())
    names = ["dqn", "sac", *["dqn"] * 100]
    trace = [
        SimulatedJob(PendingJob(run, 0, factories.board_request(hosts, name)), 0, 50, name)
        for run, name in enumerate(names)
    ]
    span = next(
        span for span in simulate(schedule_fair_share, hosts, PROJECTS, trace).spans if span.allocation.run == 1
    )
    assert AFFINITY_FACTOR * 30 <= span.start <= AFFINITY_FACTOR * 30 + 50
    assert span.end - span.start == 30 + 50


@pytest.mark.parametrize("seed", [0, long(1), long(2)])
def test_affinity_halves_reprogramming(seed):
    mixes = (factories.mix_for_boards(seed, 200, 3, 0.95, has_affinity) for has_affinity in (False, True))
    without, with_affinity = (simulate(schedule_fair_share, hosts, PROJECTS, trace) for hosts, trace in mixes)
    assert len(with_affinity.finished) == 200
    assert 3 <= with_affinity.reprogrammings <= without.reprogrammings / 2


def test_a_spec_is_told_which_limit_it_passes_and_a_larger_bitstream_serves_it():
    small = Bitstream(name="small", services=("dqn",), maxima=Maxima(64, 4, 32))
    inventory = BoardInventory(board="a10", bitstreams=(small,))
    for changes, limit in (
        ({"net_arch": [65]}, "`inputs`), and this needs 80"),
        ({"batch_size": 33}, "`batch`), and this needs 33"),
    ):
        job = workload(backend="fpga", hyperparameters=changes)
        assert (
            limit
            in FeasibilityChecker(factories.with_boards(inventory))
            .find_devices(job.spec, None, job.shapes.fpga_requirements)
            .message
        )
        feasible = FeasibilityChecker(factories.with_boards(inventory, board())).find_devices(
            job.spec, None, job.shapes.fpga_requirements
        )
        assert (feasible.hosts, feasible.bitstreams) == ({1}, {"dqn"})
    assert "`outputs`" in inventory.refusal_reason(BitstreamRequirement(("dqn",), outputs=5))
    assert "without replay" in inventory.refusal_reason(
        workload(hyperparameters={"prioritized_replay": True}).shapes.fpga_requirements
    )
    assert "not ppo" in inventory.refusal_reason(workload(algorithm="ppo").shapes.fpga_requirements)


def roles(devices, **spec):
    placement = compose(workload(**spec), ProfiledPool(devices)).placements[0]
    return {placed.role: placed.device for placed in placement.roles}, placement


def fpga(name, inventory):
    return profiled_device(name, learn=1e-6, backend="fpga", board=inventory)._replace(cores=4)


def test_auto_takes_a_faster_board_but_never_the_emulator():
    cpu, real = profiled_device("a/cpu", learn=1e-2), fpga("a/fpga0", board())
    emulator = fpga("a/emulator", board(board="emulator"))
    assert roles([cpu, real])[0]["learner"] == "a/fpga0"
    placements = compose(workload(), ProfiledPool([cpu, emulator]), shown=100).placements
    assert {placed.device for option in placements for placed in option.roles} == {"a/cpu"}
    hosts = factories.with_boards(board(board="emulator"))
    assert FeasibilityChecker(hosts).find_devices(workload().spec).kind == "cpu"
    assert FeasibilityChecker(hosts).find_devices(workload(backend="fpga").spec).kind == "fpga"
    assert FeasibilityChecker([*hosts, factories.with_boards(board(), board())[1]]).find_devices(
        workload(backend="fpga").spec
    ).hosts == {1}
    for role, other in (("replay", "learner"), ("learner", "replay")):
        where, placement = roles([cpu, emulator], placement={role: {"backend": "fpga"}, other: "cpu"})
        assert (where, placement.is_emulated) == ({role: "a/emulator", other: "a/cpu", "actor": "a/cpu"}, True)


def test_the_composer_counts_reprogramming_and_puts_one_role_on_a_board():
    cpu, blank = profiled_device("a/cpu", learn=1e-2), fpga("a/fpga0", board())
    ready = blank._replace(device=blank.device._replace(id=-1, name="a/fpga1", board=board("dqn")))
    (_, slow), (where, quick) = (roles(devices, backend="fpga") for devices in ([cpu, blank], [cpu, blank, ready]))
    assert (where["learner"], slow.seconds - quick.seconds) == ("a/fpga1", pytest.approx(30))
    both = {"learner": {"backend": "fpga"}, "replay": {"backend": "fpga", "count": 1}, "actor": "cpu"}
    assert roles([cpu, blank, ready], placement=both)[0] == {
        "learner": "a/fpga1",
        "replay": "a/fpga0",
        "actor": "a/cpu",
    }
    with pytest.raises(BadInput, match="One process holds a board"):
        roles([cpu, blank], placement=both)


def test_an_actor_on_a_board_has_no_spare_and_a_real_board_goes_before_the_emulator():
    cpu, real = profiled_device("a/cpu", learn=1e-2), fpga("a/fpga0", board())
    emulator = fpga("a/emulator", board("dqn", board="emulator"))
    _, placement = roles([profiled_device("a/cpu"), emulator], placement={"actor": "emulator"})
    assert [placed.role for placed in placement.roles if placed.is_emulated] == ["actor"]
    assert roles([cpu, emulator, real], backend="fpga")[0]["learner"] == "a/fpga0"
    assert (
        roles([cpu, emulator, real], placement={"learner": "emulator", "replay": "cpu"})[0]["learner"] == "a/emulator"
    )
    with pytest.raises(BadInput, match="pinned to cpu, which is not an FPGA"):
        roles([cpu, emulator], backend="fpga", placement={"learner": "cpu", "replay": "emulator"})


def test_affinity_never_lets_a_run_pass_a_more_urgent_one_of_its_project():
    hosts = factories.with_boards(board("dqn"))
    pending = [
        PendingJob(0, 0, factories.board_request(hosts, "dqn")),
        PendingJob(1, 0, factories.request_for(hosts, cores=4), priority=9),
    ]
    assert list(schedule_fair_share(SchedulerInput(hosts, PROJECTS, [], pending)).start) == [1]
    assert set(starts(factories.with_boards(board("dqn"), board("sac")), ("dqn", 5), ("dqn", 5), "a3c", seconds=0)) == {
        0,
        1,
    }

"""Seeded programs from the table of operations, compiled and compared with torch."""

import shutil
import subprocess
import sys

import pytest

from tests import harness
from tests.kernels import cases
from tests.kernels.compiler import agents, further_operations, operations
from tests.kernels.compiler.programs import Statement, compare_with_torch, draw_program, program_config
from tests.marks import long

# No batch fills its last vector. The devices have 1 and 128 lanes, threads, and work-groups that run in stages.
QUICK = [(0, "avx512", 37), (1, "threads", 53), (2, "wide-128-lanes", 45)]
QUICK_UNDER_OCLGRIND = (3, 2)  # a program, and its work-groups of 32 lanes
DEVICES = [*cases.DEVICES, *cases.GROUPS]
BATCH_SIZES = (5, 37, 64, 150, 301)
SLOW = [(number, DEVICES[number % len(DEVICES)], BATCH_SIZES[number % len(BATCH_SIZES)]) for number in range(3, 32)]


@pytest.mark.parametrize(("number", "device", "batch_size"), [*QUICK, *(long(*case) for case in SLOW)])
def test_values_and_gradients_match_torch(cpu, number, device, batch_size):
    config = program_config(draw_program(number), batch_size, seed=number)
    compare_with_torch(agents.kernel_on(device, config, cpu), config)


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="Oclgrind is not installed")
@pytest.mark.parametrize(
    ("number", "groups"), [QUICK_UNDER_OCLGRIND, *(long(number, 1 + number % 2) for number in range(4, 8))]
)
def test_oclgrind_gives_the_same_and_finds_no_race_and_no_access_out_of_bounds(number, groups):
    python = [sys.executable, "-m", "tests.kernels.compiler.under_oclgrind", str(number), str(groups)]
    command = ["oclgrind", "--data-races", "--num-threads", "1", *python]
    environment = harness.clean_environment(PYOPENCL_NO_CACHE="1")
    result = subprocess.run(command, capture_output=True, text=True, cwd=harness.ROOT, env=environment)
    assert (result.returncode, result.stdout, result.stderr[-3000:]) == (0, "ran on Oclgrind\n", "")


@pytest.mark.long
@pytest.mark.parametrize("part", range(3))
def test_further_operations_match_torch(cpu, part):
    statements = [Statement(0, [(name, 1)], 2) for name in list(further_operations.FUNCTIONS)[part::3]]
    config = program_config(statements, batch_size=37, seed=part)
    compare_with_torch(agents.kernel_on("avx512", config, cpu), config)


def test_the_quick_programs_have_every_operation():
    statements = [statement for number, *_ in (*QUICK, QUICK_UNDER_OCLGRIND) for statement in draw_program(number)]
    assert {name for statement in statements for name, _ in statement.operations} == set(operations.NAMES)

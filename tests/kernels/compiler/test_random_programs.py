"""Seeded programs from the table of operations, compiled and compared with torch."""

from dataclasses import replace

import pytest

from tests.kernels import cases
from tests.kernels.compiler import agents, operations
from tests.kernels.compiler.programs import ProgramSettings, draw_program
from tests.marks import long
from triga.workers.backends.pytorch import create_torch_agent

# No batch fills its last vector. The devices have 1, 32 and 128 lanes, threads, and work-groups that run in stages.
QUICK = [(0, "avx512", 37), (1, "32-lanes", 83), (2, "threads", 53), (3, "wide-128-lanes", 45)]
DEVICES = [*cases.DEVICES, *cases.GROUPS]
BATCH_SIZES = (5, 37, 64, 150, 301)
SLOW = [(number, DEVICES[number % len(DEVICES)], BATCH_SIZES[number % len(BATCH_SIZES)]) for number in range(4, 32)]


def program_config(number, batch_size):
    settings = ProgramSettings(number=number, batch_size=batch_size, buffer_size=batch_size, learning_rate=1e-5)
    return replace(agents.config_for(settings, seed=number), external_batches=True)


def compare_with_torch(kernel, config):
    reference = create_torch_agent(config, "cpu")
    for scale in (1, 0.5):  # The second batch also shows that nothing is left over from the first.
        batch = cases.batch(config, scale)
        actual, expected = kernel.gradients(0, batch, 0.5), reference.gradients(0, batch, 0.5)
        agents.assert_same_statistics(kernel, reference)
        agents.assert_same_gradients(actual, expected)
    actual, expected = ({"errors": agents.errors_of_an_update(agent, config)} for agent in (kernel, reference))
    cases.assert_close(actual, expected)


@pytest.mark.parametrize(("number", "device", "batch_size"), [*QUICK, *(long(*case) for case in SLOW)])
def test_values_and_gradients_match_torch(cpu, number, device, batch_size):
    config = program_config(number, batch_size)
    compare_with_torch(agents.kernel_on(device, config, cpu), config)


def test_the_quick_programs_have_every_operation():
    statements = [statement for number, _, _ in QUICK for statement in draw_program(number)]
    assert {name for statement in statements for name, _ in statement.operations} == set(operations.NAMES)

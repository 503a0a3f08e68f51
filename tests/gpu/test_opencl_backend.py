from dataclasses import replace

import pytest

from tests.kernels import cases
from tests.kernels.compiler.test_papers import CONFIGS
from tests.kernels.gradients import ExpectedGradients
from tests.workers.training.drivers.test_batched import check_batched_runs_match_solo_runs
from triga.kernels.compiler.check import check_kernel
from triga.kernels.networks import CnnShape, ImageShape
from triga.kernels.opencl.cnn import CnnKernels
from triga.kernels.opencl.runtime import Runtime, list_devices
from triga.workers.backends.pytorch import create_torch_agent
from triga.workers.backends.selection import BACKENDS


@pytest.mark.parametrize("algorithm", cases.ALGORITHMS)
@pytest.mark.parametrize("wide", [{}, {"actor_layers": (256, 256), "critic_layers": (256, 256), "batch_size": 256}])
def test_gradients_match_torch(address_for, algorithm, wide):
    config = replace(cases.random_case(algorithm, 1).config, **wide, **({"capacity": 768} if wide else {}))
    config = replace(config, capacity=config.batch_size, envs=1) if algorithm == "a2c" else config
    kernel, reference = (
        BACKENDS["opencl"].create_agent(config, address_for("opencl")),
        create_torch_agent(config, "cpu"),
    )
    for phase in range(len(config.phases)):
        expected = ExpectedGradients(reference, phase, cases.batch(config), 0.5)
        expected.check(kernel.gradients(phase, cases.batch(config), 0.5), tolerance=2e-5)


@pytest.mark.parametrize("name", CONFIGS)
def test_a_plugins_kernel_matches_torch(address_for, name):
    config = CONFIGS[name]()
    check_kernel(BACKENDS["opencl"].create_agent(config, address_for("opencl")), config)


def test_convolution_matches_torch(address_for):
    cnn, runtime = CnnShape("nature", ImageShape(4, 84, 84, 1)), Runtime(list_devices()[address_for("opencl")])
    cases.check_convolution(CnnKernels(cnn, runtime, 32), cnn, 32, tolerance=2e-5)


def test_batched_runs_train_as_they_do_alone(gpu, address_for, tmp_path):
    address_for("opencl")
    check_batched_runs_match_solo_runs(gpu, tmp_path, "ppo", count=300)
